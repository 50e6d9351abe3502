import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from servers import serving, web_server
from support import run_python

import bale

RECORDS = [{"id": i, "blob": i.to_bytes(2) * 500} for i in range(1000)]


def test_the_cache_spares_downloads_and_stays_within_its_size():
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
        for most in (1.15, 0.6):
            assert sum(len(batch["id"]) for batch in bale.Loader(dataset, 32, shuffle=True)) == 10_000
            assert server.sent < most * size
            server.forget()


def test_processes_download_a_shard_once_between_them():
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
