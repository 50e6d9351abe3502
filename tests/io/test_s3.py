"""Commits on S3, and the ways in which buckets differ."""

import json
import os
import subprocess
import sys
import uuid

import boto3
import pytest
from moto.server import ThreadedMotoServer
from servers import serving
from support import run_python

import bale
from bale.io.stores import s3 as s3_module

# The S3 client and server leave their sockets to the garbage collector, and use deprecated calls.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::pytest.PytestUnraisableExceptionWarning")

ROWS = [{"id": i} for i in range(4)]


class Bucket:
    """A new bucket with versioning."""

    def __init__(self, endpoint):
        login = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "region_name": "us-east-1"}
        self.client, self.name = boto3.client("s3", endpoint_url=endpoint, **login), uuid.uuid4().hex
        self.url, self.options = f"s3://{self.name}", {"key": "test", "secret": "test", "endpoint_url": endpoint}
        self.client.create_bucket(Bucket=self.name)
        self.client.put_bucket_versioning(Bucket=self.name, VersioningConfiguration={"Status": "Enabled"})

    def put(self, key, data):
        self.client.put_object(Bucket=self.name, Key=key, Body=data)

    def read(self, name):
        return list(bale.open(f"{self.url}/{name}", storage_options=self.options))

    def versions(self):
        listing = self.client.list_object_versions(Bucket=self.name)
        return listing.get("Versions", []) + listing.get("DeleteMarkers", [])

    def keys(self):
        return sorted(version["Key"] for version in self.versions())

    def uploads(self):
        return [upload["Key"] for upload in self.client.list_multipart_uploads(Bucket=self.name).get("Uploads", [])]


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def bucket(endpoint):
    return Bucket(endpoint)


def test_a_single_file_is_uploaded_to_its_name_and_appears_at_the_commit(bucket):
    bale.write(f"{bucket.url}/a.bale", [], storage_options=bucket.options)
    with bale.Writer(f"{bucket.url}/a.bale", overwrite=True, storage_options=bucket.options) as writer:
        for _ in range(20):
            writer.write(os.urandom(1 << 20))
        assert (bucket.uploads(), bucket.read("a.bale")) == (["a.bale"], [])
    assert (len(bucket.read("a.bale")), bucket.keys(), bucket.uploads()) == (20, ["a.bale"] * 2, [])


@pytest.mark.parametrize(
    ("name", "shard_size", "count"), [("a.jsonl", None, 1), ("a.parquet", None, 1), ("a.bale", 2, 2), ("a.mds", 2, 3)]
)
def test_an_archive_class_in_a_versioned_bucket_holds_one_copy(bucket, name, shard_size, count):
    options = bucket.options | {"s3_additional_kwargs": {"StorageClass": "GLACIER"}}
    bale.write(f"{bucket.url}/{name}", ROWS, shard_size=shard_size, storage_options=options)
    assert [version.get("StorageClass") for version in bucket.versions()] == ["GLACIER"] * count


def test_a_large_staged_shard_is_copied_in_few_enough_parts(bucket, monkeypatch):
    monkeypatch.setattr(s3_module, "_COPY_PART_SIZE", 1 << 20)
    monkeypatch.setattr(s3_module, "MAX_PARTS", 2)
    records = [os.urandom(1 << 20) for _ in range(11)]
    bale.write(f"{bucket.url}/a.bale", records, shard_size=20, storage_options=bucket.options)
    assert bucket.read("a.bale") == records
    assert [version["ETag"][-3:] for version in bucket.versions()] == ['-2"']


@pytest.mark.parametrize("first_size", [1, 20])
@pytest.mark.parametrize("closing", [(0, 1), (1, 0)])
def test_the_later_of_two_writers_wins(bucket, closing, first_size):
    writers = []
    for records in ([os.urandom(1 << 20) for _ in range(first_size)], [b"later"]):
        writers.append(bale.Writer(f"{bucket.url}/a.bale", storage_options=bucket.options))
        for record in records:
            writers[-1].write(record)
    for number in closing:
        if number:
            writers[number].close()
        else:
            with pytest.raises(FileExistsError, match="another writer"):
                writers[number].close()
    assert (bucket.read("a.bale"), bucket.keys(), bucket.uploads()) == ([b"later"], ["a.bale"], [])


@pytest.mark.parametrize("step", ["rename", "_delete"])
def test_repair_finishes_a_commit_that_died_before_or_after_completing_the_upload(bucket, step):
    url = f"{bucket.url}/a.jsonl"
    bale.write(url, ROWS[:2], shard_size=1, storage_options=bucket.options)
    code = f"""
        import os, bale
        from bale.io.stores.s3 import S3
        step = S3.{step}
        S3.{step} = lambda self, url, *rest: os._exit(0) if "/shard-" in url else step(self, url, *rest)
        bale.write({url!r}, {ROWS}, overwrite=True, storage_options={bucket.options})
    """
    run_python(code)
    assert bucket.uploads() == (["a.jsonl"] if step == "rename" else [])
    assert bale.repair(url, storage_options=bucket.options).ok
    assert (bucket.read("a.jsonl"), bucket.uploads()) == (ROWS, [])
    assert not [key for key in bucket.keys() if "partial" in key]  # noqa: SIM118


def test_repair_finishes_a_commit_of_staged_objects(bucket):
    bucket.put(".a.jsonl.partial/shard-00123456789abcdef-0", b'{"id": 0}\n')
    bucket.put(".a.jsonl.partial/plan", json.dumps([[], [["shard-00123456789abcdef-0", "a.jsonl"]]]))
    bale.repair(f"{bucket.url}/a.jsonl", storage_options=bucket.options)
    assert (bucket.read("a.jsonl"), bucket.keys()) == (ROWS[:1], ["a.jsonl"])


def test_parts_from_other_processes_are_merged_into_the_final_upload(bucket):
    bale.build(f"{bucket.url}/a.bale", lambda i: {"id": i}, range(4), workers=2, storage_options=bucket.options)
    assert (bucket.read("a.bale"), bucket.keys(), bucket.uploads()) == (ROWS, ["a.bale"], [])


@pytest.mark.parametrize("source", ["top/out.jsonl", "top/out.jsonl/", "top/out.jsonl/*"])
def test_an_empty_object_does_not_hide_the_folder_of_its_name(bucket, source):
    bucket.put("top/out.jsonl", b"")
    bucket.put("top/out.jsonl/part-0.jsonl", b'{"id": 0}\n')
    assert bucket.read(source) == ROWS[:1]


def test_commands_take_storage_options(bucket):
    def command(*arguments):
        options = bucket.options | {"secret": 12345, "anon": "false", "client_kwargs.region_name": "us-east-1"}
        flags = [f"--storage-option={key}={value}" for key, value in options.items()]
        code = "from bale.cli import main; main()"
        return subprocess.run([sys.executable, "-c", code, *arguments, *flags], capture_output=True, text=True)

    bale.write("a.bale", ROWS)
    for arguments in (["convert", "a.bale"], ["index"]):
        done = command(*arguments, f"{bucket.url}/a.tfrecord")
        assert done.returncode == 0, done.stderr
    assert bucket.keys() == ["a.tfindex", "a.tfrecord"]
    refused = command("info", "a.bale", "--storage-option", "hunter2")
    assert "KEY=VALUE" in refused.stderr
    assert "hunter2" not in refused.stderr


def test_missing_credentials_explain_how_to_read_a_public_bucket(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, "none")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with serving(lambda request: request.reply(404)) as server, pytest.raises(PermissionError, match="anon=true"):
        bale.open("s3://b/a.jsonl", storage_options={"endpoint_url": server.url})


def test_a_refusal_that_s3fs_does_not_know_is_not_retried():
    with serving(lambda request: request.reply(418)) as server, pytest.raises(OSError, match=r"^(?!.*gave up).*418"):
        bale.open("s3://b/a.jsonl", storage_options={"anon": True, "endpoint_url": server.url})


def test_a_pair_of_token_files_is_written_and_replaced(bucket):
    for count, shard_size in ((3, 2), (2, None)):
        records = [{"tokens": [number]} for number in range(count)]
        bale.write(
            f"{bucket.url}/a.idx", records, shard_size=shard_size, overwrite=True, storage_options=bucket.options
        )
        assert [{"tokens": record["tokens"].tolist()} for record in bucket.read("a")] == records
    listed = bucket.client.list_objects_v2(Bucket=bucket.name)["Contents"]
    assert ([entry["Key"] for entry in listed], bucket.uploads()) == (["a.bin", "a.idx"], [])
