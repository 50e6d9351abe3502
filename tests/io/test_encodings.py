"""Objects that are stored with a Content-Encoding, and file names that look like escapes in a URL."""

import gzip
import json
import os
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from media_samples import picture_file
from servers import serving, web_server
from support import run_python

import bale

LINES = [f"line {number}" for number in range(30_000)]


def gcs_with(objects):
    """Serve gzip-encoded objects as GCS does: it states their stored size, and ignores ranges."""

    def answer(request):
        name = request.name.partition("/o/")[2]
        if name not in objects:
            return request.reply(404, b'{"error": {"code": 404, "message": "Not Found"}}')
        packed = gzip.compress(objects[name], mtime=0)
        if request.query.get("alt") == ["media"]:
            request.server.requests.append(name)
            return request.reply(200, packed, Content_Encoding="gzip")
        info = {"bucket": "b", "name": name, "size": str(len(packed)), "generation": "1", "contentEncoding": "gzip"}
        return request.reply(200, json.dumps(info).encode())

    return serving(answer)


def test_gcs_objects_with_a_content_encoding_are_read_whole():
    bale.write("a.parquet", [{"text": line} for line in LINES])
    objects = {"a.txt": "\n".join(LINES).encode(), "a.parquet": Path("a.parquet").read_bytes(), "tiny.txt": b"a\n"}
    code = """
        import pickle, sys, bale
        options = {"storage_options": {"token": "anon", "endpoint_url": sys.argv[1]}}
        records = [{"text": f"line {number}"} for number in range(30_000)]
        assert list(iter(bale.open("gs://b/tiny.txt", **options))) == [{"text": "a"}]
        for name in ("a.txt", "a.parquet"):
            dataset = pickle.loads(pickle.dumps(bale.open(f"gs://b/{name}", cache_dir="cache", **options)))
            assert list(dataset) == records and dataset[29_000] == records[29_000]
        chained = bale.open("simplecache::gs://b/a.txt", storage_options={"gs": options["storage_options"]})
        assert list(chained) == records
    """
    with gcs_with(objects) as server:
        # With this on, gcsfs asks Google's own servers what kind of bucket it is.
        run_python(code, server.url, env=os.environ | {"GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false"})
    assert server.requests.count("tiny.txt") == 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_s3_sends_the_stored_bytes_which_are_read_as_a_compressed_file():
    Path("bucket").mkdir()
    Path("bucket/a.txt").write_bytes(gzip.compress("\n".join(LINES).encode()))
    with web_server(".") as server:
        answer = server.answer

        def encoded(request):
            begin = request.begin
            request.begin = lambda *given, **headers: begin(*given, **headers | {"Content_Encoding": "gzip"})
            answer(request)

        server.answer = encoded
        dataset = bale.open("s3://bucket/a.txt", storage_options={"anon": True, "endpoint_url": server.url})
        assert [record["text"] for record in dataset] == LINES


def test_a_store_that_ignores_ranges_is_refused():
    class Decoding(MemoryFileSystem):
        protocol, async_impl = "decoding", True

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.replace("decoding://", "memory://"))

        def cat_file(self, path, start=None, end=None):
            return gzip.decompress(super().cat_file(path))

    fsspec.register_implementation("decoding", Decoding, clobber=True)
    MemoryFileSystem().pipe_file("/encoded/a.txt", gzip.compress("\n".join(LINES).encode()))
    with pytest.raises(OSError, match=r"a\.txt: the store sent .*Content-Encoding"):
        list(bale.open("decoding://encoded/a.txt"))


@pytest.mark.parametrize("name", ["x%41.png", "100%.png", "a b?c#d.png", "in%2Fner/é.png"])
def test_a_name_in_a_manifest_on_the_web_is_taken_literally(name):
    path = Path("my files", name)
    path.parent.mkdir(parents=True)
    path.write_bytes(picture_file("png"))
    Path("my files/list.jsonl").write_text(json.dumps({"file_name": name}))
    with web_server(".") as server:
        [record] = bale.open(f"{server.url}/my%20files/list.jsonl", format="images")
    assert record["image"].data == path.read_bytes()


def test_the_escapes_in_the_url_of_a_set_of_shards_are_kept():
    bale.write("a b.jsonl", [{"n": 1}, {"n": 2}], shard_size=1)
    with web_server(".") as server:
        assert list(bale.open(f"{server.url}/a%20b@2.jsonl")) == [{"n": 1}, {"n": 2}]
