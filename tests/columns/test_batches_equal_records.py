"""In every format, whatever the gaps, nesting and schema, a batch holds what its records hold."""

import numpy as np
import pytest
from generated import case
from support import assert_same, plain, read_until_error

import bale
from bale.columns.paths import find
from bale.schema.field import fields_of, schema_of

pytestmark = pytest.mark.filterwarnings("ignore::bale.DataWarning", "ignore::bale.PrecisionWarning")

FORMATS = {
    "a.bale": {},
    "a.bale.zst": {},
    "a.tfrecord": {"is_flat": True},
    "sequences.tfrecord": {"is_flat": True, "are_sequences": True},
    "a.litdata": {},
    "a.parquet": {},
    "a.arrow": {},
    "a.jsonl": {},
    "a.tar": {},
    "a.mds": {},
    "a.array_record": {"is_flat": True},
    "a.pickle": {"is_flat": True},
}


def written(name, seed):
    records, schema, fields = case(seed, **FORMATS[name])
    if name == "a.pickle":  # A document takes other fields only as tags.
        records, schema, fields = [{"tags": record} for record in records], {"tags": schema}, ["tags"]
    try:
        bale.write(name, records, overwrite=True, shard_size=[None, 25][seed % 2])
    except bale.SchemaError:
        return None
    return schema, fields


def row_of(batch, row):
    if isinstance(batch, dict):
        return {name: row_of(column, row) for name, column in batch.items()}
    return tuple(row_of(column, row) for column in batch) if isinstance(batch, tuple) else batch[row]


def content(value):
    """Without what batching changes: containers of numbers, flat names, and fields that are None, absent or empty."""
    if isinstance(value, dict):
        flat = {}
        for name, item in value.items():
            inner = content(item)
            flat |= {f"{name}/{key}": inner[key] for key in inner} if isinstance(inner, dict) else {name: inner}
        return {path: item for path, item in flat.items() if item not in (None, [])}
    if isinstance(value, np.ndarray | np.generic):
        return content(value.tolist())
    if isinstance(value, list | tuple | bale.Ragged):
        return [content(item) for item in value]
    return None if value is None else plain(value)


def form_of(column):
    if isinstance(column, bale.Ragged):
        return "ragged"
    return (column.dtype, column.shape[1:]) if isinstance(column, np.ndarray) else "list"


def column_at(batch, path):
    return next(find(batch, path))


@pytest.mark.parametrize("name", FORMATS)
def test_without_a_schema_a_batch_is_its_collated_records(name):
    compared = 0
    for seed in range(80):
        if (found := written(name, seed)) is None:
            continue
        for fields in (None, found[1]):
            dataset = bale.open(name, fields=fields)
            records = list(dataset)
            [batch], expected = dataset.batches(len(records)), bale.collate(records)
            if name in ("a.tfrecord", "a.array_record"):  # There an absent field is an empty row.
                assert [content(row_of(batch, row)) for row in range(len(records))] == list(map(content, records)), seed
            else:
                assert plain({key: batch[key] for key in expected}) == plain(expected), seed
            compared += 1
    assert compared > 80


@pytest.mark.parametrize("name", FORMATS)
def test_with_a_schema_batches_hold_the_records_in_columns_of_one_form(name):
    compared = 0
    for seed in range(80):
        if (found := written(name, seed)) is None:
            continue
        for schema in (found[0], "infer"):
            dataset = bale.open(name, schema=schema)
            records, error = read_until_error(dataset)
            batches, batch_error = read_until_error(dataset.batches(7))
            assert str(batch_error) == str(error), seed
            if error:
                continue
            rows = [row_of(batches[row // 7], row % 7) for row in range(len(records))]
            assert list(map(content, rows)) == list(map(content, records)), seed
            for path, _ in fields_of(dataset.schema):
                assert len({form_of(column_at(batch, path)) for batch in batches}) == 1, (seed, path)
            compared += 1
    assert compared > 60


@pytest.mark.parametrize("name", ["a.bale", "a.tfrecord", "sequences.tfrecord", "a.jsonl"])
def test_batches_map_the_loader_and_convert_agree(name):
    compared = 0
    for seed in range(60):
        if (found := written(name, seed)) is None:
            continue
        dataset, schema = bale.open(name), schema_of(found[0])
        conformed = bale.open(name, schema=schema)
        records, error = read_until_error(conformed)
        if error:
            continue
        expected = list(conformed.batches(7))
        assert_same(list(bale.Loader(conformed, 7)), expected)
        assert_same(list(bale.Loader(dataset, 7, schema=schema)), expected)
        for batches in (
            dataset.map(dict, schema=schema).batches(7),
            bale.Loader(dataset, 7, transform=lambda record, rng: record, schema=schema),
        ):
            for batch, other in zip(batches, expected, strict=True):
                for path, _ in fields_of(schema):
                    assert_same(column_at(batch, path), column_at(other, path))
        bale.convert(name, "copy.bale", schema=schema, overwrite=True)
        assert list(map(content, bale.open("copy.bale"))) == list(map(content, records)), seed
        compared += 1
    assert compared > 20
