import functools
import os
import pickle
import socket
import zipfile
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import s3fs
from fsspec.implementations.memory import MemoryFileSystem
from gcp_storage_emulator.server import create_server
from moto.server import ThreadedMotoServer
from servers import Hub, serving, web_server
from support import run_python

import bale
from bale.io.stores.uploads import part_size

# The S3 client and server leave their sockets to the garbage collector, and use deprecated calls.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::pytest.PytestUnraisableExceptionWarning")

RECORDS = [{"id": i, "blob": i.to_bytes(2) * 500} for i in range(1000)]
SCHEMA = {"id": int, "blob": bytes}


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    options = {"key": "test", "secret": "test", "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}"}
    client = s3fs.S3FileSystem(**options, use_listings_cache=False)
    client.mkdir("bucket")
    yield client, {"storage_options": options}
    server.stop()


@pytest.mark.parametrize("name", ["a.tfrecord.gz", "b.bale", "c.litdata", "d.parquet", "e.protobuf", "f.jsonl"])
def test_every_format_on_s3(s3, name):
    client, options = s3
    records, url = [{"id": str(i), "text": "é"} for i in range(50)], f"s3://bucket/{name}/{name}"
    bale.write(url, records[:9], shard_size=3, **options)
    bale.write(name, records, shard_size=25)
    bale.convert(name, url, shard_size=25, overwrite=True, **options)
    dataset = pickle.loads(pickle.dumps(bale.open(url, schema={"id": str, "text": str}, **options)))
    assert (list(dataset), dataset.take([49, 3])) == (records, [records[49], records[3]])
    assert len(client.find(f"bucket/{name}")) == 2 + name.endswith("litdata")


def test_a_failed_upload_leaves_nothing(s3):
    client, options = s3

    def failing():
        yield from [bytes(1 << 20)] * 45
        raise KeyError

    with pytest.raises(KeyError):
        bale.write("s3://bucket/failed/x.bale", failing(), shard_size=25, **options)
    assert client.find("bucket/failed") == client.list_multipart_uploads("bucket") == []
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


def test_a_large_shard_is_uploaded_in_parts_that_can_reach_the_limits_of_s3(s3):
    client, options = s3
    records = [os.urandom(1 << 20) for _ in range(40)]
    bale.write("s3://bucket/large.bale", records, **options)
    assert list(bale.open("s3://bucket/large.bale", **options)) == records
    sizes = [part_size(number) for number in range(1, 10_001)]
    assert 5 << 20 <= min(sizes) <= max(sizes) <= 5 << 30
    assert sum(sizes) >= 5 << 40
    assert client.list_multipart_uploads("bucket") == []


def test_the_root_of_a_bucket_and_folder_markers(s3):
    client, options = s3
    client.mkdir("root")
    bale.write("s3://root/x.bale", RECORDS, shard_size=400, **options)
    client.pipe_file("root/old_$folder$", b"")
    assert list(bale.open("s3://root", **options)) == list(bale.open("s3://root/x-*", **options)) == RECORDS


def test_a_listing_provides_the_sizes_and_a_random_read_is_one_request():
    bale.write("bucket/x.bale", RECORDS, shard_size=50)
    with web_server(".") as server:
        methods, answer = [], server.answer
        server.answer = lambda request: (methods.append(request.command), answer(request))
        dataset = bale.open("s3://bucket/x-*", storage_options={"anon": True, "endpoint_url": server.url})
        assert dataset[20] == RECORDS[20]
        assert methods.count("HEAD") <= 1
        methods.clear()
        assert (dataset[30], methods) == (RECORDS[30], ["GET"])


def test_google_cloud_storage():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket")
    server.start()
    code = """
        import sys, bale
        options = {"storage_options": {"token": "anon", "endpoint_url": sys.argv[1], "project": "test"}}
        records = [{"id": i, "blob": bytes(i)} for i in range(900)]
        bale.write("gs://bucket/data/x.bale", records, shard_size=300, **options)
        dataset = bale.open("gs://bucket/data", **options)
        assert list(dataset) == records and dataset[450] == records[450]
        # The emulator serves the latest bytes for any generation, so the new shards need different names.
        bale.write("gs://bucket/data/x.bale", records[::-1], shard_size=450, overwrite=True, **options)
        assert list(bale.open("gs://bucket/data/x.bale", **options)) == records[::-1]
        try:
            list(dataset)
        except bale.CorruptError as error:
            print(error)
    """
    try:
        # With this on, gcsfs asks Google's own servers what kind of bucket it is.
        environment = os.environ | {"GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false"}
        assert "changed" in run_python(code, f"http://127.0.0.1:{port}", env=environment).stdout
    finally:
        server.stop()


def test_chains_and_quoted_file_urls():
    bale.write("a b.bale", RECORDS)
    with zipfile.ZipFile("all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write("a b.bale", "inner/a.bale")
    for url in ("zip://inner/a.bale::all.zip", "zip://inner/*.bale::all.zip", Path("a b.bale").absolute().as_uri()):
        dataset = pickle.loads(pickle.dumps(bale.open(url)))
        assert (list(dataset), dataset[500]) == (RECORDS, RECORDS[500])


def test_a_commit_retries_failed_lookups_and_waits_for_a_delayed_copy():
    class Late(MemoryFileSystem):
        protocol, failures = "late", 0
        pending = None

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.replace("late://", "memory://"))

        def info(self, path, **options):
            if Late.failures and "shard" in path:
                Late.failures -= 1
                raise ConnectionResetError
            if Late.pending and Late.pending[0] == self._strip_protocol(path):
                Late.pending[1] -= 1
                if not Late.pending[1]:
                    copy, Late.pending = Late.pending[2], None
                    copy()
            return super().info(path, **options)

        def cp_file(self, source, target, **options):
            # The copy appears only when its target has been asked for three times.
            Late.pending = [self._strip_protocol(target), 3, functools.partial(super().cp_file, source, target)]

    fsspec.register_implementation("late", Late, clobber=True)
    for number in (1, 2):
        with bale.Writer("late://folder/x.bale", overwrite=True) as writer:
            writer.write({"id": number})
            Late.failures = 2
        assert list(bale.open("memory://folder/x.bale")) == [{"id": number}]


def repository(folder, first):
    for name in ("en/train", "en/test", "de/train"):
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        rows = [{"id": first + i, "name": name, "blob": os.urandom(2000)} for i in range(2000 if first else 5)]
        pq.write_table(pa.Table.from_pylist(rows), f"{folder}/{name}.parquet", row_group_size=100)
    configs = "".join(f"- config_name: {name}\n  data_dir: {name}\n" for name in ("en", "de"))
    Path(folder, "README.md").write_text(f"---\nconfigs:\n{configs}---\n")
    return folder


def test_a_hub_repository_is_pinned_to_a_commit_and_the_cache_follows_it():
    hub = Hub("hf_secret")
    hub.commit(repository("first", 0))
    with serving(hub) as server:

        def opened(**options):
            access = {"endpoint": server.url, "token": "hf_secret"}
            return bale.open("hf://datasets/owner/name", config="en", split="test", storage_options=access, **options)

        old = opened(fields=["id", "name"])
        assert opened(cache_dir="cache")[0]["id"] == 0
        hub.commit(repository("second", 7))
        assert list(old) == [{"id": i, "name": "en/test"} for i in range(5)]
        server.forget()
        assert [record["id"] for record in opened()[:10]] == list(range(7, 17))
        assert server.sent < 1e6 < os.path.getsize("second/en/test.parquet") / 3
        assert opened(cache_dir="cache")[0]["id"] == 7
