import os
import pickle
from pathlib import Path

import pytest
import s3fs
from moto.server import ThreadedMotoServer
from servers import web_server

import bale

# The S3 client and server leave sockets to the collector, and use deprecated calls.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::pytest.PytestUnraisableExceptionWarning")

RECORDS = [{"id": i, "blob": i.to_bytes(2) * 500} for i in range(1000)]
SCHEMA = {"id": int, "blob": bytes}


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    options = {"key": "test", "secret": "test", "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}"}
    files = s3fs.S3FileSystem(**options, use_listings_cache=False)
    files.mkdir("bucket")
    yield files, {"storage_options": options}
    server.stop()


@pytest.mark.parametrize("name", ["a.tfrecord.gz", "b.bale", "c.litdata", "d.parquet", "e.protobuf", "f.jsonl"])
def test_every_format_on_s3(s3, name):
    files, options = s3
    records, url = [{"id": str(i), "text": "é"} for i in range(50)], f"s3://bucket/{name}/{name}"
    bale.write(url, records[:9], shard_size=3, **options)
    bale.write(name, records, shard_size=25)
    bale.convert(name, url, shard_size=25, overwrite=True, **options)
    dataset = pickle.loads(pickle.dumps(bale.open(url, schema={"id": str, "text": str}, **options)))
    assert (list(dataset), dataset.take([49, 3])) == (records, [records[49], records[3]])
    assert len(files.find(f"bucket/{name}")) == 2 + name.endswith("litdata")


def test_a_failed_upload_leaves_nothing(s3):
    files, options = s3

    def failing():
        yield from [bytes(1 << 20)] * 45
        raise KeyError

    with pytest.raises(KeyError):
        bale.write("s3://bucket/failed/x.bale", failing(), shard_size=25, **options)
    assert files.find("bucket/failed") == files.list_multipart_uploads("bucket") == []
    with (
        bale.Writer("s3://bucket/failed/x.bale", **options) as writer,
        pytest.raises(ValueError, match="cannot be flushed"),
    ):
        writer.flush()


def test_an_object_that_changes_is_noticed(s3):
    _, options = s3
    bale.write("s3://bucket/changing.bale", RECORDS, **options)
    dataset = bale.open("s3://bucket/changing.bale", **options)
    bale.write("s3://bucket/changing.bale", RECORDS[::-1], overwrite=True, **options)
    with pytest.raises(bale.CorruptError, match="changed"):
        list(dataset)


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize("name", ["x.tfrecord", "x.bale"])
def test_http_with_dropped_connections(name, has_ranges):
    bale.write(name, RECORDS, shard_size=1000)
    with web_server(".", has_ranges=has_ranges) as server:
        server.drops = 3
        dataset = bale.open(f"{server.url}/{name.replace('.', '@1.')}", schema=SCHEMA)
        assert (list(dataset), server.drops) == (RECORDS, 0)
        assert dataset.take([900, 2]) == [RECORDS[900], RECORDS[2]]
        with pytest.raises(FileNotFoundError):
            bale.open(f"{server.url}/missing")


def test_retries_are_bounded_and_notice_a_change():
    bale.write("x.tfrecord", RECORDS)
    with web_server(".", has_ranges=False) as server:
        server.drops = 1000
        dataset = bale.open(f"{server.url}/x.tfrecord")
        with pytest.raises(OSError, match="gave up"):
            list(iter(dataset))
        os.utime("x.tfrecord", (1, 1))
        with pytest.raises(bale.CorruptError, match="changed"):
            list(iter(dataset))


def test_take_merges_ranges_and_a_shuffled_epoch_reads_each_byte_about_once():
    bale.write("x.bale", RECORDS * 40)
    with web_server(".") as server:
        dataset = bale.open(f"{server.url}/x.bale")
        dataset[0], server.requests.clear()
        assert (dataset.take(range(0, 1000, 7)), len(server.requests)) == (RECORDS[::7], 1)
        assert sum(len(batch["id"]) for batch in bale.Loader(dataset, 500, shuffle=True)) == 40_000
        assert sum(end - start for start, end in server.requests) < 1.1 * os.path.getsize("x.bale")


def test_the_cache_spares_downloads_and_stays_within_its_size():
    bale.write("x.bale", RECORDS, shard_size=250)
    with web_server(".") as server:
        for _ in range(2):
            server.requests.clear()
            assert list(bale.open(f"{server.url}/x@4.bale", cache_dir="large")) == RECORDS
        assert len(server.requests) == 4
        assert list(bale.open(f"{server.url}/x@4.bale", cache_dir="small", cache_size="600kB")) == RECORDS
    assert 0 < sum(path.stat().st_size for path in Path("small").iterdir()) <= 600_000
