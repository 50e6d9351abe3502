"""Outages are waited out, but mistakes and Ctrl-C are not."""

import itertools
import os
import signal
import socket
import ssl
import subprocess
import threading
from pathlib import Path

import pytest
from servers import Server, serving
from support import run_python

import bale

LINE = b'{"id": 1}\n'


def test_a_long_outage_is_waited_out_and_logged():
    replies = [(200, None), (503, None), (429, 2)]

    def answer(request):
        status, pause = replies.pop() if replies[1:] else replies[0]
        request.reply(status, LINE, Retry_After=pause)

    with serving(answer) as server:
        done = run_python(f"import bale; print(list(bale.open('{server.url}/a.jsonl?token=hunter2')))")
    assert done.stdout == "[{'id': 1}]\n"
    assert f"waiting for {server.url}/a.jsonl: HTTP 429" in done.stderr
    assert "hunter2" not in done.stderr


def test_a_server_that_never_answered_gets_only_a_few_attempts():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(OSError, match="gave up after 5 attempts"):
            bale.open(f"http://127.0.0.1:{unused.getsockname()[1]}/a.jsonl")


def test_ctrl_c_ends_the_retries_of_every_thread():
    code = """
        import os, signal, sys, bale
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits an ignored SIGINT.
        list(bale.open([f"{sys.argv[1]}/{os.getpid()}/{number}.jsonl" for number in range(8)]))
    """
    requests = itertools.count()

    def answer(request):
        request.reply(503)
        if next(requests) == 9:
            os.kill(int(request.name.split("/")[1]), signal.SIGINT)

    with serving(answer) as server:
        done = run_python(code, server.url, check=False, env=os.environ | {"BALE_RETRY_SECONDS": "inf"})
    assert "KeyboardInterrupt" in done.stderr


def test_a_weak_etag_equals_the_strong_one():
    data = LINE * 5000
    tags = iter(['W/"1"', "1"])

    def answer(request):
        start, last = map(int, request.headers["Range"][6:].split("-"))
        span = f"bytes {start}-{last}/{len(data)}"
        request.reply(206, data[start : last + 1], Content_Range=span, ETag=next(tags, '"1"'))

    with serving(answer) as server:
        assert len(list(bale.open(f"{server.url}/a.jsonl"))) == 5000


def test_a_certificate_is_refused_at_once_unless_the_ca_bundle_has_it(monkeypatch):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out ca.pem -days 1 -subj /CN=test"
    subprocess.run([*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("ca.pem", "key.pem")
    with Server(lambda request: request.reply(200, LINE, Connection="close")) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = server.url.replace("http", "https") + "/a.jsonl"
        try:
            with pytest.raises(OSError, match=r"^(?!.*gave up).*CERTIFICATE_VERIFY_FAILED"):
                bale.open(url)
            monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(Path("ca.pem").absolute()))
            assert list(bale.open(url)) == [{"id": 1}]
        finally:
            server.shutdown()
