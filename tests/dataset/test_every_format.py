"""What `Dataset` and `Writer` promise, checked on every format."""

import io
import multiprocessing
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from media_samples import picture_file
from support import assert_same, floats, pipe_of, read_until_error

import bale

FILES = ["data.tfrecord", "data.tfrecord.gz", "data.tfrecord.zlib", "data.bale", "data.bale.zst", "data.bale.lz4"]
FILES += ["data.jsonl", "data.jsonl.zst", "data.parquet", "data.arrow", "data.arrows"]
FILES += ["data.protobuf", "data.pickle.lz4", "data.protobuf-array.bz2", "data.pickle-array.lzma"]
FILES += ["data.tar", "data.tgz", "data.array_record", "data.arrayrecord.zst"]
NAMES = [*FILES, "data.litdata", "data.litdata.zst", "data.mds", "data.mds.zst"]
# These are names that DocArray has.
SCHEMA = {"granularity": int, "text": str, "embedding": bale.Field("float32", (2,))}
RECORDS = [{"granularity": i + 1, "text": f"récord {i}", "embedding": floats(i, 0.5)} for i in range(50)]
FIELDS = list(SCHEMA)


def opened(source, **options):
    return bale.open(source, **{"schema": SCHEMA, "fields": FIELDS, **options})


def write(dest, records, **options):
    return bale.write(dest, records, **options)


@pytest.fixture(params=[(name, size) for name in NAMES for size in (None, 7)], ids=str)
def path(request):
    name, shard_size = request.param
    assert write(name, RECORDS, shard_size=shard_size) == len(RECORDS)
    return name


def test_iteration_length_and_indexing_agree(path):
    dataset = opened(path)
    assert_same(dataset[np.int32(17)], RECORDS[17])
    assert_same(dataset[-1], RECORDS[-1])
    assert len(dataset) == 50
    assert_same(list(dataset), RECORDS)
    assert_same([dataset[i] for i in range(50)], RECORDS)
    for index in (50, -51, 2**70):
        with pytest.raises(IndexError):
            dataset[index]
    with pytest.raises(TypeError):
        dataset["text"]


def test_take_keeps_order_and_repeats(path):
    dataset = opened(path)
    assert_same(dataset.take([40, 2, -1, 2, 13]), [RECORDS[i] for i in (40, 2, -1, 2, 13)])
    assert dataset.take([]) == []
    with pytest.raises(IndexError):
        dataset.take([1, 50])


@pytest.mark.parametrize(
    "cut", [np.s_[:9], np.s_[10:20], np.s_[45:99], np.s_[60:], np.s_[3::4], np.s_[::-3], np.s_[-9:-2], np.s_[1::20]]
)
def test_slices_behave_like_a_lists(path, cut):
    expected = RECORDS[cut]
    assert_same([record for record in opened(path)[cut]], expected)  # noqa: C416 (list() would ask for the length)
    view = opened(path)[cut]
    assert len(view) == len(expected)
    assert_same(list(view[1::2]), expected[1::2])
    assert_same(view.take(range(len(view))), expected)
    assert_same(list(view.batches(4)), [bale.collate(expected[i : i + 4]) for i in range(0, len(expected), 4)])
    with pytest.raises(IndexError):
        view[len(expected)]


def test_batches_cross_shards(path):
    assert_same(list(opened(path).batches(16)), [bale.collate(RECORDS[i : i + 16]) for i in range(0, 50, 16)])
    assert len(list(opened(path).batches(16, drop_last=True))) == 3


def test_map_is_lazy_and_batches(path):
    seen = []
    doubled = (
        opened(path).map(lambda record: seen.append(1) or record["granularity"]).map(lambda number: 2 * number - 2)
    )
    assert (len(doubled), seen) == (50, [])
    assert (doubled[3], doubled.take([5, 1]), list(doubled[:2])) == (6, [10, 2], [0, 2])
    assert_same(list(doubled.batches(25)), [np.arange(0, 50, 2), np.arange(50, 100, 2)])


def test_fields_leave_the_rest_out(path):
    dataset = opened(path, fields=["granularity"])
    assert_same(dataset[4], {"granularity": 5})
    assert_same(next(dataset.batches(2)), {"granularity": np.arange(1, 3)})


def test_torch_arrays(path):
    dataset = opened(path, arrays="torch")
    assert_same(dataset[1]["embedding"], torch.tensor([1, 0.5]))
    assert_same(next(dataset.batches(2))["granularity"], torch.tensor([1, 2]))


def test_arrays_are_writable_and_outlive_the_dataset(path):
    with opened(path) as dataset:
        first, again = dataset.take([1, 1])
        first["embedding"][:] = 9
        next(dataset.batches(5))["embedding"][:] = 9
        assert_same([again, dataset[1]], [RECORDS[1]] * 2)
    assert_same(first["embedding"], floats(9, 9))
    with pytest.raises(ValueError, match="closed"):
        dataset[1]


def test_a_pickled_dataset_works_from_another_directory(path):
    dataset = opened(path)
    dataset[20]
    pickled = pickle.dumps(dataset[10:])
    os.chdir("/")
    assert_same(pickle.loads(pickled)[10], RECORDS[20])


def test_threads_share_a_dataset(path):
    dataset, order = opened(path), np.random.default_rng(0).integers(0, 50, 400).tolist()
    with ThreadPoolExecutor(8) as pool:
        assert_same(list(pool.map(dataset.__getitem__, order)), [RECORDS[i] for i in order])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_in_the_middle_of_reading(path):
    dataset = opened(path)
    records, batches = iter(dataset), dataset.batches(10)
    next(records), next(batches), dataset[0]

    def finish():
        assert_same(list(records), RECORDS[1:])
        assert_same(list(batches), [bale.collate(RECORDS[i : i + 10]) for i in range(10, 50, 10)])
        assert_same(dataset[49], RECORDS[49])

    child = multiprocessing.get_context("fork").Process(target=finish, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    finish()


def test_reading_writes_nothing_beside_the_data_and_the_cache_notices_changes(path):
    before = {file: file.stat().st_mtime_ns for file in Path().rglob("*") if file.is_file()}
    for _ in range(2):
        assert_same(opened(path, cache_dir="cache")[30], RECORDS[30])
    assert before == {
        file: file.stat().st_mtime_ns for file in Path().rglob("*") if file.is_file() and "cache" not in file.parts
    }
    write(path, RECORDS[::-1], overwrite=True)
    assert_same(opened(path, cache_dir="cache")[30], RECORDS[19])


def test_verify_and_repair_of_a_sound_dataset(path):
    report = bale.verify(path)
    assert (report.ok, report.records, report.damage) == (True, 50, [])
    assert bale.repair(path, f"copy-{path}").records == 50
    assert_same(list(opened(f"copy-{path}")), RECORDS)


@pytest.mark.parametrize("name", NAMES)
def test_no_records(name):
    assert write(name, []) == 0
    dataset = bale.open(name)
    assert (len(dataset), list(dataset), list(dataset.batches(3)), bool(dataset)) == (0, [], [], False)


@pytest.mark.parametrize("name", NAMES)
def test_the_same_records_give_the_same_bytes_by_either_way_of_writing(name):
    write(f"one/{name}", RECORDS)
    with bale.Writer(f"two/{name}") as writer:
        writer.write_batch({key: [record[key] for record in RECORDS[:20]] for key in FIELDS})
        writer.write_batch(bale.collate(RECORDS[20:]))
    one, two = (
        [file.read_bytes() for file in sorted(Path(top).rglob("*")) if file.is_file()] for top in ("one", "two")
    )
    assert one == two


@pytest.mark.parametrize("name", NAMES)
def test_the_writer_keeps_no_reference_to_arrays(name):
    for size in (2, 100_000):
        array = np.zeros(size, np.float32)
        with bale.Writer(name, overwrite=True) as writer:
            for i in range(3):
                array[:] = i
                writer.write({"embedding": array})
            array[:] = -1
        assert [record["embedding"][-1] for record in bale.open(name)] == [0, 1, 2]


@pytest.mark.parametrize("name", FILES)
def test_file_objects_and_pipes(name):
    write(name, RECORDS)
    data = Path(name).read_bytes()
    file = io.BytesIO(b"skipped" + data)
    file.seek(7)
    assert_same(opened(file)[9], RECORDS[9])
    with pipe_of(data) as pipe:
        assert_same(list(opened(pipe).batches(50)), [bale.collate(RECORDS)])
    # Where the index is at the end, a pipe is copied to a file first.
    if name.split(".")[1] in ("parquet", "arrow", "arrows", "array_record", "arrayrecord"):
        return
    with pipe_of(data) as pipe:
        dataset = opened(pipe)
        for misuse in (len, pickle.dumps, lambda dataset: dataset[0], lambda dataset: dataset[:1]):
            with pytest.raises(TypeError, match="pipe"):
                misuse(dataset)
        assert_same(list(dataset), RECORDS)
        with pytest.raises(TypeError, match="only once"):
            list(dataset)


@pytest.mark.parametrize("name", FILES)
def test_a_file_cut_off_is_never_a_clean_end(name):
    write(name, RECORDS)
    os.truncate(name, os.path.getsize(name) - 3)
    records, error = read_until_error(record for _ in [0] for record in opened(name))
    assert_same(records, RECORDS[: len(records)])
    assert isinstance(error, bale.CorruptError)
    assert error.path == name
    assert not bale.verify(name).ok


@pytest.mark.parametrize("name", NAMES)
def test_unknown_options_are_refused(name):
    with pytest.raises(TypeError, match="no option 'shard_sise'"):
        write(name, RECORDS, shard_sise=3)
    assert os.listdir() == []
    write(name, RECORDS)
    with pytest.raises(TypeError, match="no option 'feilds'"):
        bale.open(name, feilds=["text"])


def write_dam():
    records = [{"data_set_id": i, "local": False, "entries": [np.full(2, i / 2)]} for i in range(50)]
    write("data.dam", records)
    return "data.dam", records


def write_csv():
    Path("data.csv").write_text("".join(["number,text\n", *(f"{i},row {i}\n" for i in range(50))]))
    return "data.csv", [{"number": i, "text": f"row {i}"} for i in range(50)]


def write_pictures():
    os.mkdir("data")
    pictures = [picture_file("PNG", pixels=np.full((2, 2, 3), i, np.uint8)) for i in range(50)]
    for i, picture in enumerate(pictures):
        Path(f"data/{i}.png").write_bytes(picture)
    Path("data/metadata.jsonl").write_text("".join(f'{{"file_name": "{i}.png", "number": {i}}}\n' for i in range(50)))
    return "data", [{"number": i, "image": bale.Image(picture)} for i, picture in enumerate(pictures)]


def write_npz():
    np.savez("data.npz", number=np.arange(50))
    return "data.npz", [{"number": number} for number in np.arange(50)]


def write_tokens():
    records = [{"tokens": np.arange(i, dtype=np.int32)} for i in range(50)]
    write("data.idx", records)
    return "data.idx", records


@pytest.mark.parametrize("make", [write_dam, write_csv, write_pictures, write_npz, write_tokens])
def test_formats_that_cannot_hold_those_records_keep_the_same_promises(make):
    path, records = make()
    dataset = bale.open(path, fields=list(records[0]))
    assert len(dataset) == 50
    assert_same(list(dataset), records)
    assert_same(list(dataset[40:3:-7]), records[40:3:-7])
    assert_same(dataset.take([40, 2, -1, 2]), [records[i] for i in (40, 2, -1, 2)])
    assert_same(list(dataset.batches(16)), [bale.collate(records[i : i + 16]) for i in range(0, 50, 16)])
    assert_same(pickle.loads(pickle.dumps(dataset[10:]))[10], records[20])
    with ThreadPoolExecutor(8) as pool:
        assert_same(list(pool.map(bale.open(path, fields=list(records[0])).__getitem__, range(50))), records)
    with pytest.raises(IndexError):
        dataset[50]
    assert (bale.verify(path).ok, bale.verify(path).records) == (True, 50)
