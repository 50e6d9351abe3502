"""Encoding and decoding one message, beside Ray Serve's own serializer and msgspec."""

from collections.abc import Callable
from itertools import repeat
from typing import Any

import msgspec
from ray.serve._private.serialization import RPCSerializer as RaySerializer

import bale
from benchmarks import workloads
from benchmarks.harness import Results, Times, race


def round_trips(value: Any, count: int, codecs: dict[str, tuple[Callable, Callable]]) -> Times:
    def job(encode: Callable, decode: Callable) -> Callable[[], None]:
        def run() -> None:
            for item in repeat(value, count):
                decode(encode(item))

        return run

    times = race({name: job(*codec) for name, codec in codecs.items()})
    return {name: [seconds / count for seconds in own] for name, own in times.items()}


def codec_of(serializer: Any) -> tuple[Callable, Callable]:
    return serializer.dumps_request, serializer.loads_request


def main() -> None:
    results, values = Results(), workloads.messages()
    ours = {"bale": codec_of(bale.rpc.RPCSerializer())}
    pickle = {"pickle 5": codec_of(RaySerializer("pickle"))}

    spec = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode
    times = round_trips(values["small"], 20_000, {**ours, "Ray's msgpack": codec_of(RaySerializer("msgpack"))})
    results.ratio("Message", "small", times, "Ray's msgpack")
    times = round_trips(values["small"], 20_000, {"bale": (bale.dumps, bale.loads), "msgspec": spec})
    results.ratio("Message", "small", times, "msgspec")

    results.ratio("Message", "embed", round_trips(values["embed"], 5000, ours | pickle), "pickle 5")

    times = round_trips(values["batch"], 10, {**ours, **pickle, "buffers": (bale.dump_buffers, bale.loads)})
    results.ratio("Message", "batch", times, "pickle 5")
    results.ratio("Message, as buffers", "batch", times, "pickle 5", ours="buffers")


if __name__ == "__main__":
    main()
