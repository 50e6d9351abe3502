import gzip
import io
import os
import pickle
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from media_samples import picture_file
from support import GOLDEN, assert_same, flipped, floats, read_until_error

import bale

RECORDS = [{"__key__": f"{i:03}", "cls": i, "txt": f"row {i}"} for i in range(20)]
# A record has two members, each with a header and a block of data.
RECORD_SIZE = 2048


def archive(members, format=tarfile.PAX_FORMAT):
    """Return a tar archive of `(name, content)` pairs. A content of None makes a symbolic link."""
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w", format=format) as file:
        for name, content in members:
            info = tarfile.TarInfo(name)
            info.type, info.size = (tarfile.SYMTYPE, 0) if content is None else (tarfile.REGTYPE, len(content))
            file.addfile(info, io.BytesIO(content or b""))
    return data.getvalue()


def write_archive(members, name="a.tar", **options):
    Path(name).write_bytes(archive(members, **options))
    return name


def test_reads_an_archive_written_by_webdataset():
    dataset = bale.open(GOLDEN / "webdataset/kinds.tar.gz")
    record = dataset[1]
    assert_same(list(dataset.batches(2)), [bale.collate(list(dataset))])
    assert [record.pop(name).shape for name in ("jpg", "seg.png")] == [(3, 4, 3)] * 2
    assert record.pop("pth")["weights"].tolist() == [[1, 4], [2, 5], [3, 6]]
    expected = {"__key__": f"part.one/{'long' * 30}é1", "txt": "récord 1", "cls": 1, "bin": b"\1", "cbor": [1, 0.5]}
    expected |= {"json": {"tags": ["a", None], "$bytes": 1}, "only.json": {"$bytes": "YQ=="}, "mp": {"n": 1, "b": b"x"}}
    expected |= {"npy": np.int16([[1, 4], [2, 5], [3, 6]]), "npz": {"a": floats(1)}, "notes.txt.gz": "packed"}
    assert_same(record, expected | {"ten": [np.float32([[1, 1]]), np.uint8([])], "pyd": {"pair": (1, np.ones(2))}})


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_names_in_each_kind_of_tar(format):
    key = f"./{'a.b' * 40}/{'é' * 40}"
    assert list(bale.open(write_archive([(f"{key}.CLS", b"7\n")], format=format))) == [{"__key__": key, "cls": 7}]


def test_macos_metadata_files_do_not_split_a_record():
    names = ["._d", "d/._1.cls", "d/1.cls", "d/._1.id", "d/1.id", "d/.DS_Store", "__MACOSX/d/._1.id", "d/2.cls"]
    dataset = bale.open(write_archive([(name, b"5") for name in names]))
    assert (
        list(dataset) == dataset.take([0, 1]) == [{"__key__": "d/1", "cls": 5, "id": 5}, {"__key__": "d/2", "cls": 5}]
    )


@pytest.mark.parametrize("member", [("link.cls", None), ("README", b"text")])
def test_skipped_members_get_a_warning(member):
    with pytest.warns(bale.DataWarning, match=f"left out .* '{member[0]}'"):
        assert list(bale.open(write_archive([("1.cls", b"1"), member]))) == [{"__key__": "1", "cls": 1}]


def test_concatenated_archives_are_read_whole():
    Path("a.tar").write_bytes(archive([("1.cls", b"1")]) + archive([("2.cls", b"2")]))
    with pytest.warns(bale.DataWarning, match="another archive"):
        assert [record["cls"] for record in bale.open("a.tar")] == [1, 2]


@pytest.mark.parametrize("count", [2, 3000])
def test_non_adjacent_members_of_one_key_are_refused(count):
    captions, labels = ([(f"{i}.{field}", b"1") for i in range(count)] for field in ("txt", "cls"))
    Path("joined.tar").write_bytes(archive(captions) + archive(labels))
    Path("a.tar.gz").write_bytes(gzip.compress(archive(captions + labels)))
    for read in (len, lambda dataset: dataset[0], lambda dataset: list(dataset.batches(9))):
        with pytest.raises(bale.FormatError, match=r"a\.tar.*'0\.cls' is not adjacent.*sorted by name"):
            read(bale.open(write_archive(captions + labels)))
    with pytest.raises(bale.FormatError, match="is not adjacent"):
        list(iter(bale.open("a.tar.gz")))
    with (
        pytest.raises(bale.FormatError, match="is not adjacent"),
        pytest.warns(bale.DataWarning, match="another archive"),
    ):
        list(iter(bale.open("joined.tar")))


def test_non_adjacent_members_are_found_among_more_keys_than_are_remembered():
    def header(name):
        return tarfile.TarInfo(name).tobuf(tarfile.USTAR_FORMAT)

    with gzip.open("a.tar.gz", "wb", 1) as file:
        file.writelines(header(f"{i}.txt") for i in range(140_000))
        file.writelines([*(header(f"{i}.bin") for i in range(100)), bytes(1024)])
    with pytest.raises(bale.FormatError, match="is not adjacent"):
        len(bale.open("a.tar.gz"))


def test_whole_records_may_share_a_key():
    members = [("1.cls", b"1"), ("1.txt", b"a"), ("2.bin", b""), ("1.txt", b"b"), ("1.cls", b"2")]
    assert [record.get("cls") for record in bale.open(write_archive(members))] == [1, None, 2]
    records = [{"__key__": "1", "cls": 1}, {"__key__": "2", "cls": 2}, {"__key__": "1", "txt": "a"}]
    bale.write("b.tar", records)
    assert list(bale.open("b.tar")) == records


def test_a_bad_member_is_named_and_can_be_left_out():
    path = write_archive([("1.cls", b"1"), ("2.cls", b"two"), ("2.txt", b"a")])
    for read in (list, lambda dataset: list(dataset.batches(2)), lambda dataset: dataset[1]):
        with pytest.raises(bale.CorruptError, match="not the integer") as caught:
            read(bale.open(path))
        assert (caught.value.path, caught.value.record, caught.value.field) == (path, 1, "cls")
    assert bale.open(path, fields=["txt"])[1] == {"txt": "a"}
    with pytest.raises(bale.CorruptError, match="two members"):
        list(bale.open(write_archive([("1.cls", b"1"), ("1.CLS", b"2")])))


def compressed_member(extension, size):
    """Return a small member that decompresses to about `size` bytes."""
    if extension == "gz":
        return gzip.compress(bytes(size))
    file = io.BytesIO()
    if extension == "npz":
        np.savez_compressed(file, a=np.zeros(size, np.uint8))
    elif extension == "npz.gz":
        return gzip.compress(compressed_member("npz", size))
    else:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as torch_file:
            torch_file.writestr("archive/data.pkl", pickle.dumps(bytes(size)))
    return file.getvalue()


@pytest.mark.parametrize("extensions", [("gz", "gz"), ("npz", "npz"), ("pth", "pth"), ("gz", "npz.gz"), ("pth", "gz")])
@pytest.mark.parametrize(
    "read", [list, lambda dataset: list(dataset.batches(3)), lambda dataset: dataset[2]], ids=["scan", "batch", "index"]
)
def test_max_record_size_covers_all_members_after_decompression(extensions, read):
    first, second = f"a.{extensions[0]}", f"b.{extensions[1]}"
    a, b = (compressed_member(extension, 60_000) for extension in extensions)
    small = compressed_member(extensions[1], 10)
    members = [(f"0.{first}", a), (f"0.{second}", small), (f"1.{first}", a), (f"1.{second}", small)]
    path = write_archive([*members, (f"2.{first}", a), (f"2.{second}", b)])
    with pytest.raises(bale.LimitError, match="max_record_size=100000") as caught:
        read(bale.open(path, max_record_size=100_000))
    assert (caught.value.path, caught.value.record, caught.value.field) == (path, 2, second)
    # The limit is for each record, and fields that are left out are not decompressed.
    assert read(bale.open(path, max_record_size=130_000))
    assert read(bale.open(path, max_record_size=100_000, fields=[first]))


def test_max_record_size_counts_uncompressed_members_too():
    path = write_archive([("0.a.gz", compressed_member("gz", 60_000)), ("0.bin", bytes(60_000))])
    with pytest.raises(bale.LimitError):
        list(bale.open(path, max_record_size=100_000))


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_no_code_runs():
    np.save(array := io.BytesIO(), np.array([RunsCode()]))
    for member in [
        ("1.pyd", pickle.dumps(RunsCode())),
        ("1.npy", array.getvalue()),
        ("1.pth", pickle.dumps(RunsCode())),
    ]:
        with pytest.raises(bale.UnsafeError):
            list(bale.open(write_archive([member])))
    with pytest.raises(bale.UnsafeError, match="pipe:"):
        bale.open("pipe:mkdir ran")
    assert not os.path.exists("ran")


def test_every_truncation_is_detected_and_gives_no_partial_record():
    bale.write("a.tar", RECORDS[:3])
    data = Path("a.tar").read_bytes()
    for size in range(256, 3 * RECORD_SIZE + 512, 256):
        records, error = read_until_error(
            r for _ in [0] for r in bale.open(io.BytesIO(data[:size]), format="webdataset")
        )
        assert isinstance(error, bale.CorruptError), size
        assert records == RECORDS[: len(records)]


def test_a_damaged_header_costs_only_the_records_around_it():
    bale.write("a.tar", RECORDS)
    Path("a.tar").write_bytes(flipped(Path("a.tar").read_bytes(), 5 * RECORD_SIZE + 1024))
    records, error = read_until_error(bale.open("a.tar"))
    assert (records, error.record, error.offset) == (RECORDS[:5], 5, 5 * RECORD_SIZE)
    assert not bale.repair("a.tar", "saved.tar").ok
    assert list(bale.open("saved.tar")) == RECORDS[:5] + RECORDS[7:]


def test_fields_without_a_suitable_extension_round_trip():
    record = {"label": 3, "Label.x": -(2**70), "a/b%": "é", "": b"\0", "__url__": "u", "score": 0.5, "none": None}
    record |= {"txt": 5, "cls": "text", "jpg": b"no picture", "flag": True, "small": np.float16(2), "pair": (1, 2)}
    record |= {"picture": bale.Image(picture_file("PNG")), "array": np.ones((2, 0)), "nested": {"a": [np.ones(1)]}}
    bale.write("a.tar", [record] * 2)
    assert_same(list(bale.open("a.tar")), [{"__key__": f"00000000{i}", **record} for i in range(2)])
    with tarfile.open("a.tar") as file:
        assert {"000000000.label.cls", "000000000.picture.png", "000000000.array.npy"} < set(file.getnames())


@pytest.mark.parametrize(
    ("record", "field"),
    [
        ({"__key__": "a.b", "cls": 1}, "__key__"),
        ({"__key__": "../a", "cls": 1}, "__key__"),
        ({"__key__": 7, "cls": 1}, "__key__"),
        ({"__key__": "000", "cls": 1}, "__key__"),
        ({"a": 1, "A": 2}, "a"),
        ({"a": RunsCode()}, "a"),
    ],
)
def test_a_record_that_would_not_round_trip_is_refused_with_its_field(record, field):
    with bale.Writer("a.tar") as writer:
        writer.write(RECORDS[0])
        with pytest.raises(bale.BaleError) as caught:
            writer.write(record)
    assert (caught.value.field, list(bale.open("a.tar"))) == (field, RECORDS[:1])


def test_converted_records_get_unique_keys():
    bale.write("a.bale", [{"n": i} for i in range(3000)], shard_size=700)
    bale.convert("a.bale", "a.tar", workers=2, shard_size=500)
    records = list(bale.open("a.tar"))
    assert [record["n"] for record in records] == list(range(3000))
    assert len({record["__key__"] for record in records}) == 3000


@pytest.mark.parametrize("suffix", ["tar", "jsonl"])
def test_braces_name_shards_of_any_format(suffix):
    for i in range(12):
        bale.write(f"a-{i:03}.{suffix}", RECORDS[i : i + 1])
    assert list(bale.open(f"a-{{008..011}}.{suffix}")) == RECORDS[8:12]
    assert list(bale.open(f"a-00{{3,1}}.{suffix}")) == [RECORDS[3], RECORDS[1]]
    with pytest.raises(bale.CorruptError, match=r"a-012.* missing"):
        list(bale.open(f"a-{{008..012}}.{suffix}"))
    bale.write(f"{{a,b}}.{suffix}", RECORDS)
    assert len(bale.open(f"{{a,b}}.{suffix}")) == 20


def test_a_folder_of_numbered_archives_leaves_out_the_statistics_beside_them():
    for i in range(2):
        bale.write(f"set/0000{i}.tar", RECORDS[i : i + 1])
        Path(f"set/0000{i}_stats.json").write_text('{"count": 1}')
    assert list(bale.open("set")) == RECORDS[:2]
