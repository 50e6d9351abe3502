import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from support import flipped, run_bale

import bale

RECORDS = [{"label": i % 2, "name": f"cat {i % 3}", "box": [0.5] * 4, "tokens": [1] * (i + 1)} for i in range(6)]


@pytest.fixture(autouse=True)
def files(in_empty_directory):
    bale.write("x.tfrecord.gz", RECORDS, shard_size=4)
    bale.write("one.tfrecord", RECORDS)
    Path("bad.tfrecord").write_bytes(flipped(Path("one.tfrecord").read_bytes(), 20))


def test_info_for_people():
    lines = [line.split() for line in run_bale("info", "x.tfrecord.gz", "--count", "name").stdout.splitlines()]
    for line in (
        ["compression", "gzip"],
        ["shards", "2"],
        ["records", "6"],
        ["box", "float32", "(4)"],
        ["cat", "0", "2"],
    ):
        assert line in lines


def test_info_for_scripts_from_a_pipe():
    result = run_bale("info", "-", "--json", "--count", "label", input=Path("one.tfrecord").read_bytes())
    facts = json.loads(result.stdout)
    assert (facts["format"], facts["compression"], facts["records"]) == ("tfrecord", None, 6)
    assert facts["fields"]["tokens"] == {"type": "int64", "shape": [None], "absent": 0}
    assert facts["counts"] == {"label": [{"value": 0, "count": 3}, {"value": 1, "count": 3}]}


def test_the_printed_schema_can_be_given_back():
    Path("schema.json").write_text(run_bale("info", "one.tfrecord", "--schema").stdout)
    shown = run_bale("show", "one.tfrecord", "--schema", "schema.json", "--json", "--start", 1, "-n", 2).stdout
    assert list(map(json.loads, shown.splitlines())) == RECORDS[1:3]


def test_payloads_of_another_type_are_still_counted():
    bale.write("raw.tfrecord", [b"\xff\x00"] * 3, raw=True)
    result = run_bale("info", "raw.tfrecord", "--json")
    assert (json.loads(result.stdout)["records"], "--raw" in result.stderr) == (3, True)
    assert run_bale("show", "raw.tfrecord", "--raw", "--json", "-n", 1).stdout == '{"$bytes": "/wA="}\n'


def test_control_characters_are_escaped():
    name = "evil\x1b[2J\n.tfrecord"
    bale.write(name, [{"key\x1b]0;x\x07\u202e": "\x1b[31m\x9b\r"}])
    Path(name).write_bytes(Path(name).read_bytes() + b"cut")
    for command in (["info", "--count", "key\x1b]0;x\x07\u202e"], ["show"], ["show", "--json"], ["verify"]):
        result = run_bale(*command, name, status=1)
        assert (result.stdout + result.stderr).replace("\n", "").isprintable()


def test_verify_and_repair_tell_clean_from_damaged():
    assert run_bale("verify", "x.tfrecord.gz", "one.tfrecord").stdout == "ok: 12 records intact\n"
    assert "bad.tfrecord, record 0 at byte 0" in run_bale("verify", "bad.tfrecord", status=1).stdout
    report = json.loads(run_bale("repair", "bad.tfrecord", "good.tfrecord", "--json", status=1).stdout)
    assert (report["ok"], report["records"], report["damage"][0]["lost"]) == (False, 5, 1)
    run_bale("verify", "good.tfrecord")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["info", "missing"], "missing: No such file"),
        (["info", "one.tfrecord", "--count", "lable"], "no record has this field"),
        (["show", "one.tfrecord", "--schema", "{"], "not valid JSON"),
        (["show", "one.tfrecord", "--schema", '{"name": "int"}'], "field name"),
        (["verify", "one.tfrecord", "--format", "tfr"], "no format named"),
        (["repair", "bad.tfrecord", "one.tfrecord"], "--overwrite"),
        (["repair", "bad.tfrecord"], "needs a dest"),
        (["index", "one.tfrecord", "one.tfrecord", "--overwrite"], "would replace a shard"),
        (["nonsense"], "No such command"),
    ],
)
def test_a_mistake_gets_a_message_and_status_2(arguments, message):
    assert message in run_bale(*arguments, status=2).stderr


def test_index_lists_each_frame():
    bale.write("raw.tfrecord", [b"abc", b""], raw=True)
    run_bale("index", "raw.tfrecord")
    assert Path("raw.tfindex").read_text() == "0 19\n19 16\n"
    run_bale("index", "raw.tfrecord", status=2)
    run_bale("index", "x.tfrecord.gz", "indexes", "--suffix", ".idx")
    assert [len(file.read_text().splitlines()) for file in sorted(Path("indexes").iterdir())] == [4, 2]
    run_bale("index", "bad.tfrecord", status=1)
    assert not Path("bad.tfindex").exists()


def test_a_closed_pipe_is_no_error():
    bale.write("long.tfrecord", RECORDS * 5000)
    command = f"set -o pipefail; '{sys.executable}' -m bale show long.tfrecord -n 0 | head -n 1"
    result = subprocess.run(["bash", "-c", command], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "record 0\n", "")


def test_long_work_at_a_terminal_shows_progress():
    controller, terminal = pty.openpty()
    command, data = [sys.executable, "-m", "bale", "verify", "-"], Path("one.tfrecord").read_bytes()
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": {**os.environ, "TERM": "xterm"}}
    drawn = b""
    with subprocess.Popen(command, stderr=terminal, bufsize=0, **options) as process:
        os.close(terminal)
        os.set_blocking(controller, False)
        while b"verifying" not in drawn and process.poll() is None:
            process.stdin.write(data)
            with suppress(BlockingIOError):
                drawn += os.read(controller, 4096)
        assert process.communicate()[0].startswith(b"ok: ")
    os.close(controller)
    assert b"verifying" in drawn


def test_help_is_readable():
    overview, convert = run_bale("-h").stdout, run_bale("convert", "-h").stdout
    assert all(words in overview for words in ("Examples:", "webdataset", ".csv .tsv"))
    assert convert.startswith("Usage: bale convert SOURCE... DEST [OPTIONS]")
    assert not set("{}<>") & set(convert)


@pytest.mark.parametrize("command", [["show"], ["show", "--html", "a.html"], ["stats"], ["extract"], ["convert"]])
def test_a_misspelt_field_gets_one_warning(command):
    dest = {"extract": ["out"], "convert": ["out.bale"]}.get(command[0], [])
    result = run_bale(*command, "one.tfrecord", *dest, "--fields", "box,lable")
    assert result.stderr.count("the field 'lable'. The nearest name is 'label'") == 1


@pytest.mark.parametrize("name", ["a.tfrecord", "a.jsonl.gz", "a.parquet"])
def test_the_progress_bar_has_a_percentage_a_rate_and_the_time_left(name, capsys, monkeypatch):
    bale.write(name, RECORDS * 2000)
    monkeypatch.setenv("COLUMNS", "120")
    bale.stats(name, progress=True)
    assert re.search(r"12,000 records, .*, 100%, [\d.]+ \w+/s, 0:00:00 left", capsys.readouterr().err)
