"""NVFlare's own XGBoost data converter gives the same results on bale's classes as on its own."""

import pickle

import numpy as np
import pytest
from nvflare.app_opt.xgboost.histogram_based_v2.sec import dam as theirs
from nvflare.app_opt.xgboost.histogram_based_v2.sec import processor_data_converter
from nvflare.app_opt.xgboost.histogram_based_v2.sec.data_converter import FeatureAggregationResult

from bale import PrecisionWarning
from bale import dam as ours


def message(data_set_id, *entries, module=theirs):
    encoder = module.DamEncoder(data_set_id)
    for entry in entries:
        (encoder.add_float_array if isinstance(entry[0], float) else encoder.add_int_array)(entry)
    return encoder.finish()


def one_round_of_training():
    converter = processor_data_converter.ProcessorDataConverter()
    cuts, slots = [0, 2, 5], [0, 2, 1, 4, -1, 3]
    return [
        converter.decode_gh_pairs(message(1, [0.5, 1.25, -2.0, 0.125, 3.0, 4.0]), None),
        converter.decode_aggregation_context(message(3, cuts, [0, 1], slots, [0], [0, 1, 2]) + bytes(100), None),
        converter.decode_aggregation_context(message(2, cuts, [1, 2], [0], [1, 2]) + b"stale" * 9, None),
        converter.encode_aggregation_result(
            {1: [FeatureAggregationResult(0, [(1, 2), (3, 4)]), FeatureAggregationResult(1, [(5, 6)] * 3)]}, None
        ),
        converter.decode_histograms(message(5, [0.5, 1.5]), None),
        converter.encode_histograms_result([0.25, 7.0], None),
        converter.decode_gh_pairs(np.random.default_rng(0).bytes(100), None),
        converter.decode_gh_pairs(message(1, [1.0]).replace(b"NVDADAM1", b"NVDADAML"), None),
        converter.decode_gh_pairs(b"short", None),
    ]


def test_the_converter_cannot_tell_the_difference(monkeypatch):
    expected = one_round_of_training()
    monkeypatch.setattr(processor_data_converter, "DamEncoder", ours.DamEncoder)
    monkeypatch.setattr(processor_data_converter, "DamDecoder", ours.DamDecoder)
    assert pickle.dumps(one_round_of_training()) == pickle.dumps(expected)
    assert None not in expected[:6]


@pytest.mark.parametrize(
    "entry", [range(5), [True, False], np.arange(3, dtype=np.int32), [float("nan"), 1], [-(2**63)]], ids=str
)
def test_the_same_bytes(entry):
    assert message(9, entry, module=ours) == message(9, entry)


@pytest.mark.parametrize("name", ["DamEncoder", "DamDecoder"])
def test_every_method_is_there(name):
    assert {method for method in vars(getattr(theirs, name)) if method[0] != "_"} <= set(dir(getattr(ours, name)))


def test_every_constant_is_there():
    constants = {name: value for name, value in vars(theirs).items() if name.isupper()}
    assert {name: getattr(ours, name) for name in constants} == constants


def test_bare_writes_among_arrays_give_the_same_bytes():
    def mixed(module):
        encoder = module.DamEncoder(3)
        encoder.write_int64(-7)
        encoder.add_int_array([1, 2])
        encoder.write_str("é")
        encoder.add_float_array([0.5])
        encoder.write_float(2.5)
        return encoder.finish()

    assert mixed(ours) == mixed(theirs)


@pytest.mark.parametrize("entry", [[0.5, 2**53 + 1], [10**30, -(2**64) - 1], np.array([2**63 - 1])], ids=str)
def test_large_integers_in_a_float_array_are_rounded_alike(entry):
    def encoded(module):
        encoder = module.DamEncoder(1)
        encoder.add_float_array(entry)
        return encoder.finish()

    with pytest.warns(PrecisionWarning):
        assert encoded(ours) == encoded(theirs)
