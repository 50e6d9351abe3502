"""The flags that are generated from the declared options, and which source or destination an option reaches."""

import io
import json
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from support import pipe_of, run_bale

import bale

RECORDS = [{"a": 1}, {"a": 2}]


def test_memory_has_a_flag():
    bale.write("a.bale", RECORDS)
    run_bale("convert", "a.bale", "b.bale", "--memory", "64MB")
    assert list(bale.open("b.bale")) == RECORDS
    assert "plenty" in run_bale("verify", "a.bale", "--memory", "plenty", status=2).stderr


def test_the_writing_options_of_formats_have_flags():
    bale.write("a.bale", RECORDS)
    run_bale("convert", "a.bale", "b.arrow", "--stream")
    assert pa.ipc.open_stream(Path("b.arrow").read_bytes()).read_all().to_pylist() == RECORDS
    run_bale("convert", "a.bale", "b.mds", "--hashes", "sha1,md5")
    assert set(json.loads(Path("b.mds/index.json").read_text())["shards"][0]["hashes"]) == {"md5", "sha1"}
    assert "no option 'stream'" in run_bale("convert", "a.bale", "b.jsonl", "--stream", status=2).stderr


def test_two_flags_of_one_option_are_refused():
    Path("a.csv").write_text("a\n1\n")
    error = run_bale("show", "a.csv", "--header", "x", "--no-header", status=2).stderr
    assert "one of --header, --no-header and --has-header" in error


def test_help_does_not_import_pyarrow():
    code = "import sys, bale.cli; sys.exit('pyarrow' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_option_goes_to_the_sources_that_have_it():
    Path("a.csv").write_text("title\na\n1\n2\n")
    bale.write("b.bale", RECORDS)
    with pipe_of(Path("b.bale").read_bytes()) as pipe:
        assert bale.diff("a.csv", pipe, skip_lines=1).same
    assert bale.convert(["a.csv", "b.bale"], "c.bale", skip_lines=1) == 4
    with pytest.raises(TypeError, match="no option 'skip_lines'"):
        bale.convert(["b.bale", bale.open("c.bale")], "d.bale", skip_lines=1)
    with pytest.raises(TypeError, match="no option 'skip_line'"):
        bale.diff("a.csv", "b.bale", skip_line=1)
    with pytest.raises(TypeError, match="split= is for folders"):
        bale.open("b.bale", split="train")


def test_a_conversion_opens_its_source_once():
    class CountingFile(io.BytesIO):
        openings = 0

        def seekable(self):
            self.openings += 1
            return True

    bale.write("a.tfrecord", RECORDS)
    file = CountingFile(Path("a.tfrecord").read_bytes())
    assert bale.convert(file, "b.bale", raw=True) == 2
    assert file.openings == 1
