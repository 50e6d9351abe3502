"""Orders, states, random numbers and files are what a release made them."""

import json

import pytest
import released
from support import assert_same

import bale

RESULTS = json.loads((released.FOLDER / "results.json").read_text())


@pytest.mark.parametrize("name", RESULTS)
def test_a_program_gives_what_it_gave(name):
    assert released.PROGRAMS[name]() == RESULTS[name]


@pytest.mark.parametrize(
    ("name", "records", "metadata"),
    [
        ("notes-1.parquet", released.PARQUET, released.METADATA),
        ("notes-1-no-fields.parquet", [{}, {}], {}),
        ("tags-1.jsonl", released.JSON_LINES, {}),
    ],
)
def test_a_stored_file_opens_whole(name, records, metadata):
    dataset = bale.open(released.FOLDER / name)
    assert_same([list(dataset), dataset.metadata], [records, metadata])


@pytest.mark.parametrize("suffix", ["tfrecord", "jsonl"])
def test_a_stored_manifest_opens(suffix):
    dataset = bale.open(released.FOLDER / "manifest-1" / f"{suffix}.manifest")
    assert (len(dataset), dataset[17], list(dataset)) == (25, released.SHARDED[17], released.SHARDED)
