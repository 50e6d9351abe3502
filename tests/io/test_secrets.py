"""Passwords, tokens and private records do not leak into messages, output files or the cache."""

import os
import stat
from pathlib import Path

import pytest
from servers import web_server
from support import run_bale

import bale


def test_no_command_prints_the_secrets_of_a_url():
    bale.write("a.jsonl", [{"id": 1}])
    bale.write("b.jsonl", [{"id": 2}])
    with web_server(".") as server:
        url = server.url.replace("://", "://me:hush1@") + "/a.jsonl?token=hush2"
        results = [
            run_bale("show", url, "--html", "page.html"),
            run_bale("diff", url, "b.jsonl", status=1),
            run_bale("convert", url, "c.tfrecord", "--check"),
            run_bale("repair", url),
            run_bale("convert", "a.jsonl", url, status=2),
        ]
    assert "hush" not in Path("page.html").read_text() + "".join(result.stdout + result.stderr for result in results)


def test_an_error_of_build_names_its_input_without_secrets():
    with pytest.raises(ZeroDivisionError, match=r"https://host/a\.jpg") as caught:
        bale.build("x.bale", lambda item: 1 / 0, [{"url": "https://me:hush@host/a.jpg?token=hush"}], workers=1)
    assert "hush" not in f"{caught.value} {caught.value.__notes__}"


@pytest.mark.parametrize(("is_remote", "umask", "expected"), [(False, 0, 0o600), (True, 0o027, 0o640)])
def test_a_cached_copy_is_no_more_readable_than_its_source_and_the_umask_allow(is_remote, umask, expected):
    bale.write("a.jsonl.gz", [{"text": "private"}])
    os.chmod("a.jsonl.gz", 0o600)
    os.mkdir("cache")
    os.chmod("cache", 0o1777)
    before = os.umask(umask)
    try:
        with web_server(".") as server:
            bale.open(f"{server.url}/a.jsonl.gz" if is_remote else "a.jsonl.gz", cache_dir="cache")[0]
    finally:
        os.umask(before)
    files = [path for path in Path("cache").iterdir() if not path.name.endswith(".lock")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {expected}


def test_data_is_quoted_or_escaped_in_messages_and_reprs():
    Path("a.csv").write_text("id,note\n1,1\n2,2\n3,3\n4,set format=csv\n")
    assert "'set format=csv'" in run_bale("show", "a.csv").stderr
    bale.write("a\x1b[31m.bale", [1])
    assert "\x1b" not in repr(bale.open("a\x1b[31m.bale"))
