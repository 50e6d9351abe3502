"""Encoding and decoding a million doubles, beside NVFlare's classes."""

from typing import Any

import numpy as np
from nvflare.app_opt.xgboost.histogram_based_v2.sec import dam as nvflare

import bale
from benchmarks.harness import Results, race


def round_trip(module: Any, values: Any, method: str) -> Any:
    encoder = module.DamEncoder(1)
    encoder.add_float_array(values)
    return getattr(module.DamDecoder(encoder.finish()), method)()


def main() -> None:
    array = np.random.default_rng(0).random(1_000_000)
    numbers, results = array.tolist(), Results()
    for case, values, method in (("lists", numbers, "decode"), ("arrays", array, "view")):
        jobs = {
            "bale": lambda values=values, method=method: round_trip(bale.dam, values, f"{method}_float_array"),
            "NVFlare": lambda: round_trip(nvflare, numbers, "decode_float_array"),
        }
        results.ratio("DAM, a million doubles", case, race(jobs), "NVFlare")


if __name__ == "__main__":
    main()
