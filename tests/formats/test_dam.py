import struct
from pathlib import Path

import numpy as np
import pytest
from support import GOLDEN, assert_same, flipped, ints, read_until_error

import bale
from bale.dam import DamDecoder, DamEncoder

BASIC = (GOLDEN / "dam" / "basic.dam").read_bytes()
RECORD = {"data_set_id": 7, "local": False, "entries": [ints(1, -2, 2**62), np.array([0.5, -0.0]), ints()]}


def test_the_encoder_writes_nvflares_bytes_and_copies_arrays_when_added():
    encoder, floats = DamEncoder(7), np.array([0.5, -0.0])
    encoder.add_int_array([1, -2, 2**62])
    encoder.add_float_array(floats)
    encoder.add_int_array(iter([]))
    floats[:] = 9
    assert encoder.finish() == encoder.finish() == BASIC


def test_the_decoder_gives_lists_or_views_and_allows_a_retry_after_the_wrong_type():
    decoder = DamDecoder(memoryview(BASIC + b"stale tail" * 9))
    assert (decoder.is_valid(), decoder.get_data_set_id(), decoder.size) == (True, 7, len(BASIC))
    with pytest.raises(RuntimeError, match="found int array"):
        decoder.decode_float_array()
    assert_same(decoder.decode_int_array(), [1, -2, 2**62])
    assert np.shares_memory(decoder.view_float_array(), np.frombuffer(decoder.buffer, np.uint8))
    assert (decoder.read_int64(), decoder.read_int64()) == (257, 0)
    with pytest.raises(bale.CorruptError):
        decoder.decode_int_array()


def test_buffers_the_local_signature_and_consecutive_messages():
    encoder = DamEncoder(4, local=True)
    encoder.add_buffer(b"abc")
    encoder.add_buffer_array([b"x", b"", b"yz"])
    data = encoder.finish()
    assert data == b"NVDADAML" + struct.pack("<4q8s5q8s", 96, 4, 4, 3, b"abc", 259, 3, 1, 0, 2, b"xyz")
    first, second = DamDecoder.messages(BASIC + data + bytes(50))
    assert (first.is_valid(), second.is_valid(), second.is_local()) == (True, False, True)
    assert (second.decode_buffer(), second.decode_buffer_array()) == (b"abc", [b"x", b"", b"yz"])

    local = {"data_set_id": 4, "local": True, "entries": [b"abc", [b"x", b"", b"yz"]]}
    bale.write("x.dam", [RECORD, local])
    assert Path("x.dam").read_bytes() == BASIC + data
    Path("x").write_bytes(BASIC + data + b"stale tail" * 9)
    assert_same([*bale.open("x"), bale.open("x")[1]], [RECORD, local, local])


@pytest.mark.parametrize("values", [[0.5], [2**63], np.ones((2, 2), int), ["1"]], ids=str)
def test_bad_values_fail_when_added(values):
    with pytest.raises(bale.SchemaError):
        DamEncoder(1).add_int_array(values)


@pytest.mark.parametrize("count", [10**7, 2**62, -1])
def test_a_false_count_allocates_nothing(count):
    with pytest.raises(bale.CorruptError):
        DamDecoder(b"NVDADAM1" + struct.pack("<4q", 40, 1, 257, count)).decode_int_array()


def test_foreign_and_truncated_bytes_are_not_valid():
    for data in [b"\xff" * 40, *(BASIC[:length] for length in range(len(BASIC)))]:
        assert not DamDecoder(data).is_valid()
        with pytest.raises(bale.BaleError):
            DamDecoder(data).decode_int_array()


def test_a_file_truncated_anywhere_keeps_its_whole_messages():
    for length in range(1, len(BASIC)):
        Path("x.dam").write_bytes(BASIC + BASIC[:length])
        records, error = read_until_error(bale.open("x.dam"))
        assert (len(records), type(error), error.offset) == (1, bale.CorruptError, len(BASIC))


def test_a_changed_byte_never_hides_the_next_message():
    for at in range(len(BASIC)):
        Path("x.dam").write_bytes(BASIC + flipped(BASIC, at) + BASIC)
        report = bale.verify("x.dam")
        assert report.records == 3 or not report.ok


@pytest.mark.parametrize(
    "record", [{"a": 1}, {**RECORD, "b": 1}, {**RECORD, "entries": [np.ones((2, 2))]}, {**RECORD, "data_set_id": "x"}]
)
def test_records_that_are_not_messages_are_refused(record):
    with pytest.raises(bale.SchemaError, match="record 0"):
        bale.write("x.dam", [record])
