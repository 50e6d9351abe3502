"""Memory and file size stay proportional to the data when every record has its own keys."""

import json
import os
import warnings

import pyarrow.parquet as pq
import pytest
from support import run_bale

import bale

RECORDS = [{"id": i, f"k{i}": i} for i in range(5000)]


def test_inference_skips_rare_fields_only_if_there_are_very_many_fields():
    bale.write("a.tfrecord", RECORDS)
    assert bale.open("a.tfrecord", schema="infer").schema == {"id": int}
    bale.convert("a.tfrecord", "a.bale")
    assert os.path.getsize("a.bale") < 3 * os.path.getsize("a.tfrecord")
    assert bale.open("a.bale")[7]["k7"].tolist() == [7]
    assert len(json.loads(run_bale("info", "a.tfrecord", "--json").stdout)["fields"]) == 5001
    bale.write("few.tfrecord", RECORDS[:500])
    assert len(bale.open("few.tfrecord", schema="infer").schema) == 501


def test_a_batch_that_would_be_nearly_all_gaps_is_rejected():
    bale.write("a.tfrecord", RECORDS)
    with pytest.raises(bale.LimitError, match="fields="):
        next(bale.open("a.tfrecord").batches(5000))


@pytest.mark.parametrize("source_size", [None, 700, 2000])
def test_parquet_keeps_the_fields_that_get_no_column(source_size):
    records = [*RECORDS, {"id": 0, "k1500": "text", "__bale_rest__": 1, "__bale_empty__": 2}]
    bale.write("a.bale", records, shard_size=source_size)
    with pytest.warns(bale.DataWarning, match="only bale reads"):
        bale.convert("a.bale", "a.parquet")
    assert list(bale.open("a.parquet")) == records
    assert bale.open("a.parquet", fields=["k4999"])[4999] == {"k4999": 4999}
    table = pq.read_table("a.parquet")
    assert table.num_columns < 2100
    assert table["id"].to_pylist() == [record["id"] for record in records]


def test_a_wide_table_keeps_its_columns_and_a_new_key_starts_no_new_file():
    with warnings.catch_warnings(action="error"), bale.Writer("a.parquet") as writer:
        for count in range(1500, 1600):
            writer.write({f"k{i}": i for i in range(count)})
        assert len(os.listdir(".a.parquet.partial")) <= 2
    assert pq.read_table("a.parquet").num_columns == 1599
