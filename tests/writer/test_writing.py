import errno
import gc
import io
import os
import signal
from pathlib import Path

import pytest
from support import run_python

import bale

NAMES = ["x.tfrecord", "x.tfrecord.gz", "x.bale", "x.bale.zst", "x.litdata"]


def records(*numbers):
    return [{"id": number} for number in numbers]


def ids(source):
    return [record["id"] for record in bale.open(source, schema={"id": int})]


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("train.tfrecord", "train-00000-of-00002.tfrecord"),
        ("v1.2.tfrecord.gz", "v1.2-00000-of-00002.tfrecord.gz"),
        ("train", "train-00000-of-00002"),
    ],
)
def test_shard_names(name, first):
    bale.write(name, records(1, 2, 3, 4), shard_size=2, format="tfrecord")
    assert sorted(os.listdir()) == [first, first.replace("00000", "00001")]
    assert ids(name) == [1, 2, 3, 4]


def test_shards_by_bytes_stay_under_the_size_unless_one_record_is_larger():
    bale.write("x.tfrecord", [bytes(size) for size in (484, 484, 484, 5000, 1)], raw=True, shard_size="1kB")
    assert [file.stat().st_size for file in sorted(Path().iterdir())] == [1000, 500, 5016, 17]


def test_arguments_win_over_the_name():
    bale.write("a.tfrecord.gz", records(1), compression="none")
    bale.write("b.tfrecord", records(1), compression="gzip")
    assert [Path(name).read_bytes()[:2] == b"\x1f\x8b" for name in ("a.tfrecord.gz", "b.tfrecord")] == [False, True]


@pytest.mark.parametrize(
    ("dest", "options"),
    [
        ("x.dat", {}),
        ("x.tfrecord.zst", {}),
        ("x@3.tfrecord", {}),
        ("x.tfrecord", {"shard_size": 0}),
        ("x.tfrecord", {"shard_size": "big"}),
        ("x.tfrecord", {"metadata": {"a": 1}}),
        (io.BytesIO(), {}),
        (io.BytesIO(), {"format": "tfrecord", "shard_size": 2}),
    ],
)
def test_wrong_arguments_create_nothing(dest, options):
    with pytest.raises(ValueError, match=r"."):
        bale.Writer(dest, **options)
    assert os.listdir() == []


@pytest.mark.parametrize("old", [None, 1, 2])
@pytest.mark.parametrize("new", [None, 1, 2])
def test_overwrite_is_needed_and_removes_stale_shards(old, new):
    bale.write("x.tfrecord", records(1, 2, 3), shard_size=old)
    with pytest.raises(FileExistsError):
        bale.Writer("x.tfrecord", shard_size=new)
    with bale.Writer("x.tfrecord", shard_size=new, overwrite=True) as writer:
        writer.write_batch({"id": [4, 5, 6]})
        writer.flush()
        assert ids("x.tfrecord") == [1, 2, 3]
    assert ids(".") == [4, 5, 6]


def test_a_failure_leaves_the_old_data_and_nothing_else():
    def failing():
        yield from records(4, 5)
        raise KeyError

    bale.write("x.tfrecord", records(1))
    with pytest.raises(KeyError):
        bale.write("x.tfrecord", failing(), overwrite=True, shard_size=1)
    assert (os.listdir(), ids("x.tfrecord")) == (["x.tfrecord"], [1])


def test_a_second_writer_is_refused():
    with bale.Writer("x.tfrecord") as writer:
        writer.write({"id": 1})
        with pytest.raises(FileExistsError, match="another writer"):
            bale.Writer("x.tfrecord", overwrite=True)
    assert ids("x.tfrecord") == [1]
    with pytest.raises(ValueError, match="closed"):
        writer.write({"id": 2})


def test_a_writer_that_is_never_closed_warns():
    def forget():
        bale.Writer("x.tfrecord").write({"id": 1})
        gc.collect()

    with pytest.warns(RuntimeWarning, match="never closed"):
        forget()
    assert os.listdir() == []


def test_a_link_is_written_through():
    bale.write("real/x.tfrecord", records(1))
    os.symlink("real/x.tfrecord", "link.tfrecord")
    bale.write("link.tfrecord", records(2), overwrite=True)
    assert ids("real/x.tfrecord") == [2]


def test_columns_must_agree_in_length():
    with bale.Writer("x.tfrecord") as writer, pytest.raises(ValueError, match="a has 2 rows and b/c has 1"):
        writer.write_batch({"a": [1, 2], "b": {"c": [1]}})


@pytest.mark.parametrize("name", NAMES)
def test_a_full_disk_leaves_nothing_even_if_the_error_is_swallowed(name):
    code = f"""
        import os, resource, signal, bale
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
        try:
            with bale.Writer({name!r}) as writer:
                try:
                    while True:
                        writer.write({{"blob": os.urandom(100_000)}})
                except OSError as error:
                    print(error.errno)
        except ValueError as error:
            print(error)
    """
    number, message = run_python(code).stdout.splitlines()
    assert (int(number), os.listdir()) == (errno.EFBIG, [])
    assert "earlier write failed" in message


def kill_writer(name, shard_size, *, flushes):
    code = f"""
        import os, signal, bale
        writer = bale.Writer({name!r}, shard_size={shard_size})
        writer.write_batch({{"id": list(range(5))}})
        if {flushes}:
            writer.flush()
        os.kill(os.getpid(), signal.SIGKILL)
    """
    assert run_python(code, check=False).returncode == -signal.SIGKILL
    with pytest.raises(FileNotFoundError, match="bale repair"):
        bale.open(name)


@pytest.mark.parametrize("shard_size", [None, 2])
def test_a_killed_writer_does_not_block_the_next(shard_size):
    kill_writer("x.tfrecord", shard_size, flushes=False)
    bale.write("x.tfrecord", records(9))
    assert (os.listdir(), ids("x.tfrecord")) == (["x.tfrecord"], [9])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("shard_size", [None, 2])
@pytest.mark.parametrize("elsewhere", [False, True])
def test_flushed_records_survive_and_repair_finds_them(name, shard_size, elsewhere):
    kill_writer(name, shard_size, flushes=True)
    with pytest.raises(FileExistsError, match="bale repair"):
        bale.Writer(name, overwrite=True)
    dest = f"saved-{name}" if elsewhere else None
    assert bale.repair(name, dest).records == 5
    assert ids(dest or name) == [0, 1, 2, 3, 4]
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize(("old", "new"), [(None, 1), (1, None), (1, 1), (2, 1)])
def test_a_crash_at_any_step_of_a_commit_leaves_old_or_new_or_a_way_to_recover(old, new):
    code = """
        import os, sys, bale
        steps = int(sys.argv[1])
        def exit_after_steps(event, arguments):
            global steps
            if event in ("os.rename", "os.remove"):
                steps -= 1
                if steps < 0:
                    os._exit(9)
        sys.addaudithook(exit_after_steps)
        bale.write("x.tfrecord", [{"id": i} for i in (4, 5, 6)], shard_size=eval(sys.argv[2]), overwrite=True)
    """
    for steps in range(20):
        bale.write("x.tfrecord", records(1, 2, 3), shard_size=old, overwrite=True)
        if run_python(code, steps, new, check=False).returncode == 0:
            break
        try:
            found = ids("x.tfrecord")
        except (bale.CorruptError, bale.FormatError, FileNotFoundError) as error:
            found = str(error)
        assert found in ([1, 2, 3], [4, 5, 6]) or "bale repair" in found
        if Path(".x.tfrecord.partial/plan").exists():
            assert bale.repair("x.tfrecord").ok
            assert ids(".") == [4, 5, 6]
    assert steps > 2
    assert ids(".") == [4, 5, 6]


@pytest.mark.parametrize("name", ["data.tfrecord", "data.bale"])
@pytest.mark.parametrize("shard_size", [None, 1, 64, "1KB", "700KB"])
def test_batches_end_shards_where_single_records_do(name, shard_size):
    blobs = [bytes(i * 997 % 20_000) for i in range(200)]
    os.mkdir("each")
    os.mkdir("batch")
    bale.write(f"each/{name}", [{"blob": blob} for blob in blobs], shard_size=shard_size)
    with bale.Writer(f"batch/{name}", shard_size=shard_size) as writer:
        writer.write_batch({"blob": blobs[:150]})
        writer.write_batch({"blob": blobs[150:]})
    each, batch = ({path.name: path.read_bytes() for path in Path(folder).iterdir()} for folder in ("each", "batch"))
    assert each == batch


def test_a_local_name_that_begins_with_http_is_repaired():
    kill_writer("http_logs.bale", None, flushes=True)
    assert bale.repair("http_logs.bale").records == 5
    assert ids("http_logs.bale") == [0, 1, 2, 3, 4]
