import gzip
import os
import time
from pathlib import Path

import pytest
from servers import serving, web_server

import bale

RECORDS = [{"id": i, "blob": i.to_bytes(2) * 500} for i in range(1000)]
SCHEMA = {"id": int, "blob": bytes}
LINES = b"".join(b'{"id": %d}\n' % i for i in range(30_000))


def ids(dataset):
    return [record["id"] for record in dataset]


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


def test_retries_are_bounded_and_notice_a_change(monkeypatch):
    monkeypatch.setenv("BALE_RETRY_SECONDS", "0.3")
    bale.write("x.tfrecord", RECORDS)
    with web_server(".", has_ranges=False) as server:
        server.drops = 1000
        dataset = bale.open(f"{server.url}/x.tfrecord")
        with pytest.raises(OSError, match="gave up"):
            list(iter(dataset))
        os.utime("x.tfrecord", (1, 1))
        with pytest.raises(bale.CorruptError, match="changed"):
            list(iter(dataset))


def test_connections_are_reused_and_paths_need_not_be_ascii():
    bale.write("größe 1.bale", RECORDS)
    ports = set()
    with serving(lambda r: (ports.add(r.client_address), r.send_file(Path(r.name[1:])))) as server:
        for name in ("größe 1.bale", "gr%C3%B6%C3%9Fe%201.bale"):
            dataset = bale.open(f"{server.url}/{name}")
            assert [dataset[i] for i in range(0, 1000, 25)] == RECORDS[::25]
    assert len(ports) == 1


def test_only_transient_errors_are_retried_and_retry_after_is_obeyed():
    times = []

    def answer(request):
        times.append(time.monotonic())
        if request.name == "/bad.jsonl":
            return request.reply(400)
        return request.reply(200, b'{"id": 1}\n') if times[1:] else request.reply(503, Retry_After=1)

    with serving(answer) as server:
        assert ids(bale.open(f"{server.url}/x.jsonl")) == [1]
        assert times[1] - times[0] >= 1
        times.clear()
        with pytest.raises(OSError, match=r"bad\.jsonl: HTTP 400"):
            bale.open(f"{server.url}/bad.jsonl")
    assert len(times) == 1


@pytest.mark.parametrize("is_in_url", [False, True])
def test_a_login_follows_redirects_only_within_its_origin(is_in_url):
    seen = {}

    def answer(request):
        seen[request.name] = request.headers["Authorization"]
        target = {"/a.jsonl": "/b.jsonl", "/b.jsonl": f"{other.url}/c.jsonl"}.get(request.name)
        return request.reply(302, Location=target) if target else request.reply(200, b'{"id": 1}\n')

    login = "Basic bWU6cEBzcw=="
    with serving(answer) as server, serving(answer) as other:
        url = server.url.replace("//", "//me:p%40ss@" if is_in_url else "//")
        options = {} if is_in_url else {"headers": {"Authorization": login}}
        assert ids(bale.open(f"{url}/a.jsonl", storage_options=options)) == [1]
    assert seen == {"/a.jsonl": login, "/b.jsonl": login, "/c.jsonl": None}


def test_secrets_stay_out_of_errors_reprs_and_files():
    Path("x.jsonl").write_bytes(LINES + b"{")
    with web_server(".") as server:
        url = server.url.replace("//", "//me:hunter2@") + "/{}.jsonl?token=hunter2"
        dataset = bale.open(url.format("x"), cache_dir="cache")
        with pytest.raises(bale.CorruptError) as damaged:
            list(dataset)
        with pytest.raises(FileNotFoundError) as missing:
            bale.open(url.format("y"))
        texts = [repr(dataset), str(damaged.value), str(missing.value)]
    texts += [f"{path} {path.read_bytes()}" for path in Path("cache").iterdir()]
    assert not [text[:200] for text in texts if "hunter2" in text]


@pytest.mark.parametrize(("shift", "cause"), [(1, "and not from"), (-1, "does not describe")])
def test_a_wrong_content_range_is_refused(shift, cause):
    def answer(request):
        start, last = map(int, request.headers["Range"][6:].split("-"))
        content_range = f"bytes {start + bool(start)}-{last + (shift if start else 0)}/{len(LINES)}"
        request.reply(206, LINES[start : last + 1], Content_Range=content_range)

    with serving(answer) as server, pytest.raises(OSError, match=cause):
        list(bale.open(f"{server.url}/x.jsonl"))


@pytest.mark.parametrize("name", ["x.jsonl", "x.jsonl.gz"])
def test_a_chunked_response_with_a_content_encoding_resumes_after_a_break(name):
    body, calls = gzip.compress(LINES), []

    def answer(request):
        calls.append(request.begin(200, None, ETag='"1"', Transfer_Encoding="chunked", Content_Encoding="gzip"))
        wire, request.close_connection = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body), True
        request.wfile.write(wire[: 40_000 if len(calls) <= 4 else None])

    with serving(answer) as server:
        dataset = bale.open(f"{server.url}/{name}")
        assert (ids(dataset), dataset[29_999]) == (list(range(30_000)), {"id": 29_999})
