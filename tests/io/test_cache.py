import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from servers import serving, web_server
from support import run_python

import bale

RECORDS = [{"id": i, "blob": i.to_bytes(2) * 500} for i in range(1000)]


def test_the_cache_avoids_downloads_and_stays_within_its_size():
    bale.write("x.bale", RECORDS, shard_size=250)
    with web_server(".") as server:
        for _ in range(2):
            server.requests.clear()
            assert list(bale.open(f"{server.url}/x@4.bale", cache_dir="large")) == RECORDS
        assert len(server.requests) == 4
        assert list(bale.open(f"{server.url}/x@4.bale", cache_dir="small", cache_size="600kB")) == RECORDS
    assert 0 < sum(path.stat().st_size for path in Path("small").iterdir()) <= 600_000


def test_a_query_selects_the_bytes_but_a_signature_does_not():
    for number in (1, 2):
        bale.write(f"{number}.bale", [RECORDS[number]] * 100)
        os.utime(f"{number}.bale", (1, 1))
    with serving(lambda request: request.send_file(Path(request.query["n"][0] + ".bale"))) as server:
        for signature in ("a", "b"):
            server.forget()
            urls = [f"{server.url}/get?n={n}&X-Amz-Date={signature}&X-Amz-Signature={signature}" for n in (1, 2)]
            assert list(bale.open(urls, cache_dir="cache")) == [RECORDS[1]] * 100 + [RECORDS[2]] * 100
        assert len(server.requests) == 2


def test_a_copy_is_not_trusted_without_a_version():
    with web_server(".", has_tags=False) as server:
        for records in (RECORDS, RECORDS[::-1]):
            bale.write("x.tfrecord", [{"blob": record["blob"]} for record in records], overwrite=True)
            found = bale.open(f"{server.url}/x.tfrecord", cache_dir="cache", schema={"blob": bytes})
            assert [record["blob"] for record in found] == [record["blob"] for record in records]


def test_a_cache_smaller_than_the_data_does_not_multiply_downloads():
    bale.write("data/x.bale", RECORDS * 10, shard_size=250)
    size = sum(path.stat().st_size for path in Path("data").iterdir())
    with web_server("data") as server:
        dataset = bale.open(f"{server.url}/x@40.bale", cache_dir="cache", cache_size=size // 2)
        for max_share in (1.15, 0.6):
            assert sum(len(batch["id"]) for batch in bale.Loader(dataset, 32, shuffle=True)) == 10_000
            assert server.sent < max_share * size
            server.forget()


def test_processes_that_share_a_cache_download_each_shard_once():
    bale.write("x.bale", RECORDS * 8)
    code = """
        import os, sys, bale
        del os.link
        assert sum(1 for _ in bale.open(sys.argv[1], cache_dir="cache")) == 8000
    """
    os.mkdir("cache")
    os.chmod("cache", 0o777)
    with web_server(".", delay=0.2) as server, ThreadPoolExecutor() as pool:
        list(pool.map(run_python, [code] * 3, [f"{server.url}/x.bale"] * 3))
    assert server.sent < 1.1 * os.path.getsize("x.bale")
    assert {path.stat().st_mode & 0o777 for path in Path("cache").glob("*.lock")} == {0o666}


def size_of(folder):
    # Path.iterdir would call os.scandir, whose calls a test counts.
    return sum(Path(folder, name).stat().st_size for name in os.listdir(folder))


@pytest.mark.parametrize("cache_size", [10**9, 100_000], ids=["roomy", "full"])
@pytest.mark.parametrize("is_remote", [False, True])
def test_filling_the_cache_lists_a_bounded_number_of_files_for_each_shard(is_remote, cache_size, monkeypatch):
    count, listed, scandir = 150, [], os.scandir

    def counting_scandir(path):
        if Path(path).name == "cache":
            listed.append(len(os.listdir(path)))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", counting_scandir)
    suffix = "bale" if is_remote else "tfrecord.gz"
    with web_server(".") as server:
        # In a full cache, the second dataset has to evict the first.
        for stem in ("a", "b"):
            bale.write(f"{stem}.{suffix}", RECORDS[:count], shard_size=1)
            name = f"{stem}@{count}.{suffix}"
            dataset = bale.open(f"{server.url}/{name}" if is_remote else name, cache_dir="cache", cache_size=cache_size)
            assert len(dataset.take(range(count))) == count
            assert 90_000 < size_of("cache") <= cache_size
    assert 0 < sum(listed) < 15 * 2 * count


@pytest.mark.parametrize("is_remote", [False, True])
def test_processes_that_share_a_cache_keep_it_within_its_size_together(is_remote):
    code = """
        import fcntl, os, sys, bale
        dataset = bale.open(sys.argv[1], cache_dir="cache", cache_size=150_000, schema={"id": int})
        for position in range(60):
            assert dataset.take([position])[0]["id"] == position
            with open("cache/.lock") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                kept = [name for name in os.listdir("cache") if not name.endswith(".draft")]
                assert sum(os.path.getsize(f"cache/{name}") for name in kept) <= 150_000
    """
    suffix = "bale" if is_remote else "tfrecord.gz"
    for stem in "abc":
        bale.write(f"{stem}.{suffix}", RECORDS[:60], shard_size=1)
    with web_server(".") as server, ThreadPoolExecutor() as pool:
        prefix = f"{server.url}/" if is_remote else ""
        list(pool.map(run_python, [code] * 3, [f"{prefix}{stem}@60.{suffix}" for stem in "abc"]))
    assert 140_000 < size_of("cache") <= 150_000


def test_the_copy_that_was_used_longest_ago_is_evicted_first():
    for name in "abcd":
        bale.write(f"{name}.bale", RECORDS[:100])

    def is_downloaded(name):
        for path in Path("cache").glob("*"):  # Let a minute pass.
            os.utime(path, (0, path.stat().st_mtime - 60))
        server.forget()
        assert list(bale.open(f"{server.url}/{name}.bale", cache_dir="cache", cache_size=350_000)) == RECORDS[:100]
        return server.sent > 100_000

    with web_server(".") as server:
        assert [name for name in "abcadacb" if is_downloaded(name)] == list("abcdb")


@pytest.mark.parametrize("mishap", ["deleted copy", "failed download"])
def test_space_that_has_become_free_is_used_again(mishap):
    bale.write("small.bale", RECORDS[:40], shard_size=1)
    for name in ("lost", "new"):
        bale.write(f"{name}.bale", RECORDS * 2)
    options = {"cache_dir": "cache", "cache_size": "3MB"}
    with web_server(".") as server:
        small, lost, new = (f"{server.url}/{name}.bale" for name in ("small@40", "lost", "new"))
        list(bale.open(small, **options))
        dataset = bale.open(lost, **options)
        if mishap == "deleted copy":
            list(dataset)
            max(Path("cache").iterdir(), key=os.path.getsize).unlink()
        else:
            os.remove("lost.bale")
            with pytest.raises(FileNotFoundError):
                list(dataset)
        list(bale.open(new, **options))
    assert len(list(Path("cache").glob("*.remote"))) == 41


def test_the_running_total_is_not_written_through_a_hard_link():
    bale.write("a.jsonl.gz", [{"id": 1}])
    Path("other").write_text("unrelated")
    os.mkdir("cache")
    os.link("other", "cache/.lock")
    assert bale.open("a.jsonl.gz", cache_dir="cache").take([0]) == [{"id": 1}]
    assert Path("other").read_text() == "unrelated"
