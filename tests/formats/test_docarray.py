import base64
import fractions
import io
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from docarray_samples import V1, V2
from support import GOLDEN, assert_same, delimited, flipped, pipe_of, read_until_error

import bale
from bale.docarray import from_base64, from_bytes, to_base64, to_bytes
from bale.formats.docarray.v1_reader import read_document
from bale.formats.docarray.v1_writer import DocumentWriter

NAMES = ["protobuf", "pickle", "protobuf-array", "pickle-array", "protobuf.gzip", "pickle-array.lz4"]
GOLDEN_FILES = {f"v{version}.{name}": records for version, records in ((1, V1), (2, V2)) for name in NAMES}


@pytest.mark.parametrize("name", GOLDEN_FILES)
def test_reads_docarrays_files_from_their_bytes_alone(name):
    data, records = (GOLDEN / "docarray" / name).read_bytes(), GOLDEN_FILES[name]
    for content in (data, base64.encodebytes(data).replace(b"\n", b"\r\n")):
        dataset = bale.open(io.BytesIO(content))
        assert_same([dataset.format, list(dataset), dataset[1]], ["docarray", records, records[1]])
        with pipe_of(content) as pipe:
            assert_same(list(bale.open(pipe)), records)


def test_json_is_read_as_stored():
    assert bale.open(GOLDEN / "docarray" / "v2.json-array")[0]["vector"] == [1.0, 1.0]


def test_a_docvec_gives_its_rows():
    dense = delimited(1, delimited(1, bytes([1, 2, 3, 4])), delimited(2, b"\2\2"), delimited(3, b"|u1"))
    ids = delimited(2, *(delimited(1, delimited(1, name)) for name in (b"a", b"b")))
    data = delimited(1, delimited(1, b"x"), delimited(2, dense)) + delimited(4, delimited(1, b"id"), ids)
    assert_same(from_bytes(data), [{"x": np.uint8([1, 2]), "id": "a"}, {"x": np.uint8([3, 4]), "id": "b"}])


@pytest.mark.parametrize("codec", [None, "lz4", "bz2", "lzma", "zlib", "gzip"])
@pytest.mark.parametrize("protocol", NAMES[:4])
def test_round_trip(protocol, codec):
    assert_same(from_base64(to_base64(iter(V1), protocol, codec)), V1)
    assert from_bytes(to_bytes([], protocol, codec)) == []
    if protocol.startswith("protobuf"):
        assert_same(from_bytes(to_bytes(V2, protocol, codec, version=2)), V2)


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("a.bin", b"\x80"),
        ("a.lz4.protobuf-array", b"\x04\x22"),
        ("a.protobuf.gz", b"\1"),
        ("a.pickle-array.zlib", b"\x80"),
    ],
)
def test_the_file_name_selects_protocol_and_compression_as_in_docarray(name, start):
    bale.write(name, V1, format="docarray")
    assert Path(name).read_bytes().startswith(start)


def test_other_fields_become_tags():
    assert from_bytes(to_bytes([{"id": 7, "text": "a", "label": 3, "tags": {"x": None}}])) == [
        {"text": "a", "tags": {"x": None, "id": 7, "label": 3}}
    ]


@pytest.mark.parametrize(
    ("record", "version", "field"),
    [
        ({"tensor": np.ones(1), "mask": np.ones(1)}, 1, "mask"),
        ({"tags": {"a": [float("nan")]}}, 1, "tags/a"),
        ({"big": 2**53 + 1}, 1, "big"),
        ({"text": "a", "blob": b"b"}, 1, "blob"),
        ({"a": 1, "tags": {"a": 2}}, 1, "a"),
        ({"meta": {"n": 2**31}}, 2, "meta/n"),
    ],
)
def test_an_unsupported_value_is_refused_with_its_field(record, version, field):
    with pytest.raises(bale.SchemaError) as caught:
        to_bytes([{}, record], "protobuf", version=version)
    assert (caught.value.record, caught.value.field) == (1, field)


def test_objects_in_pickles_need_allow_pickle():
    records = [{"tags": {"half": fractions.Fraction(1, 2)}}]
    data = to_bytes(records, allow_pickle=True)
    with pytest.raises(bale.UnsafeError, match=r"fractions\.Fraction"):
        from_bytes(data)
    assert from_bytes(data, allow_pickle=True) == records
    with pytest.raises(bale.UnsafeError, match="mkdir"):
        from_bytes(pickle.dumps(None, 2)[:2] + b"cos\nmkdir\n(Vharm\ntR.")
    assert os.listdir() == []


@pytest.mark.parametrize(
    "name", ["v1.protobuf", "v1.pickle", "v2.protobuf.gzip", "v1.pickle-array", "v2.protobuf-array"]
)
def test_a_file_truncated_or_changed_anywhere(name):
    data, expected, clean_cuts = (GOLDEN / "docarray" / name).read_bytes(), GOLDEN_FILES[name], 0
    for at in range(1, len(data)):
        Path(name).write_bytes(data[:at])
        records, error = read_until_error(bale.open(name, format="docarray"))
        assert_same(records, expected[: len(records)])
        clean_cuts += error is None
        assert bale.verify(name, format="docarray").records == len(records)
        Path(name).write_bytes(flipped(data, at))
        read_until_error(bale.open(name, format="docarray"))
    assert clean_cuts == name.endswith("protobuf-array")


def test_bytes_after_the_end_of_a_stream():
    data = to_bytes(V1, "protobuf")
    assert_same(from_bytes(data + data), V1 * 2)
    for tail in (b"junk", bytes(40)):
        Path("a.protobuf").write_bytes(data + tail)
        assert "bytes after the last document" in str(bale.repair("a.protobuf", "b.protobuf", overwrite=True).damage[0])
        assert_same(list(bale.open("b.protobuf")), V1)


@pytest.mark.parametrize("name", GOLDEN_FILES)
def test_a_repaired_copy_keeps_its_docarray_version(name):
    bale.repair(GOLDEN / "docarray" / name, "copy.protobuf")
    assert_same(list(bale.open("copy.protobuf")), GOLDEN_FILES[name])


def test_progress_shows_records_and_bytes(capsys):
    from_bytes(to_bytes(V1, "protobuf", progress=True), progress=True)
    shown = capsys.readouterr().err
    assert "writing: 2 records" in shown
    assert "reading: 2 records" in shown


@pytest.mark.large
def test_a_protobuf_array_past_2_gb():
    bale.write("a.protobuf-array", ({"id": str(i), "blob": bytes(10**7)} for i in range(230)))
    dataset = bale.open("a.protobuf-array")
    assert (len(dataset), dataset[-1]["id"]) == (230, "229")
    os.remove("a.protobuf-array")


def test_the_core_writes_and_reads_tags_of_any_type_as_python_does():
    tags = {"n": -3, "on": np.True_, "none": None, "x": np.float32(0.5), "é": [1, ("a", {"b": [False]})], "empty": {}}
    record = {"id": "a", "tags": tags, "label": np.int8(3), "uri": None}
    payload = bale._core.write_plain_document(record)
    assert payload == DocumentWriter("numpy").write(record)
    assert_same(bale._core.read_plain_document(payload, 0, len(payload)), read_document(payload, False))
    for refused in (2**53 + 1, float("nan"), b"bytes", {1: 2}, np.ones(2)):
        with pytest.raises(bale.SchemaError):
            to_bytes([{"tags": {"a": [refused]}}], "protobuf")
