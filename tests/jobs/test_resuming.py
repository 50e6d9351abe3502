import os
from pathlib import Path

import pytest
from support import run_python

import bale

RECORDS = [{"id": i} for i in range(40)]


@pytest.fixture(autouse=True)
def interrupted(in_empty_directory):
    bale.write("x.bale", RECORDS, shard_size=10)
    code = """
        import os, sys, bale
        sys.addaudithook(lambda event, arguments: event == "open" and "shard-2x" in str(arguments[0]) and os._exit(0))
        bale.convert("x.bale", "y.bale", workers=1)
    """
    run_python(code)
    assert Path(".y.bale.partial/part-1").exists()


@pytest.mark.parametrize(
    "change",
    [
        {"on_damage": "skip"},
        {"allow_pickle": True},
        {"metadata": {"a": 1}},
        {"max_record_size": 1000},
        {"compression": "zstd"},
        {"shard_size": 5},
        {"fields": ["id"]},
        {"schema": {"id": int}},
        {"rename": {"id": "n"}},
        {"limit": 30},
    ],
    ids=lambda change: next(iter(change)),
)
def test_any_changed_option_is_refused_by_name(change):
    with pytest.raises(ValueError, match=f"have changed: .*{next(iter(change))}"):
        bale.convert("x.bale", "y.bale", resume=True, **change)
    assert bale.convert("x.bale", "y.bale", resume=True) == 40


def test_harmless_options_and_spelled_out_defaults_may_differ():
    options = {"workers": 2, "cache_dir": "cache", "overwrite": True, "on_damage": "raise", "format": "bale"}
    bale.convert("x.bale", "y.bale", resume=True, max_record_size=2**31, **options)
    assert list(bale.open("y.bale")) == RECORDS


def test_a_part_whose_shard_has_vanished_is_written_again():
    os.unlink(next(Path(".y.bale.partial").glob("shard-0x*")))
    bale.convert("x.bale", "y.bale", resume=True)
    assert list(bale.open("y.bale")) == RECORDS
