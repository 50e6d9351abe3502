"""A batch holds the same values as its records, in every format and with any gaps, nesting and schema."""

import numpy as np
import pytest
from generated import case
from support import assert_same, plain, read_until_error

import bale
from bale.columns.paths import find_at_path
from bale.schema.field import iter_schema_fields, parse_schema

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


def write_generated(name, seed):
    """Write generated records to `name`, and return a schema and fields for them, or None if the format cannot."""
    records, schema, fields = case(seed, **FORMATS[name])
    if name == "a.pickle":  # A DocArray document accepts arbitrary fields only under "tags".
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


def comparable(value):
    """Return `value` in a form that batching does not change.

    Arrays and tuples become lists, nested dicts become flat names, and fields that are None or empty are dropped.
    """
    if isinstance(value, dict):
        flat = {}
        for name, item in value.items():
            inner = comparable(item)
            flat |= {f"{name}/{key}": inner[key] for key in inner} if isinstance(inner, dict) else {name: inner}
        return {path: item for path, item in flat.items() if item not in (None, [])}
    if isinstance(value, np.ndarray | np.generic):
        return comparable(value.tolist())
    if isinstance(value, list | tuple | bale.Ragged):
        return [comparable(item) for item in value]
    return None if value is None else plain(value)


def form_of(column):
    """Return what must stay the same for a field's column in every batch."""
    if isinstance(column, bale.Ragged):
        return "ragged"
    return (column.dtype, column.shape[1:]) if isinstance(column, np.ndarray) else "list"


def column_at(batch, path):
    return next(find_at_path(batch, path))


@pytest.mark.parametrize("name", FORMATS)
def test_without_a_schema_a_batch_is_its_collated_records(name):
    compared = 0
    for seed in range(80):
        generated = write_generated(name, seed)
        if generated is None:
            continue
        for fields in (None, generated[1]):
            dataset = bale.open(name, fields=fields)
            records = list(dataset)
            [batch], expected = dataset.batches(len(records)), bale.collate(records)
            if name in (
                "a.tfrecord",
                "a.array_record",
            ):  # In these formats, a batch has an empty row for an absent field.
                assert [comparable(row_of(batch, row)) for row in range(len(records))] == list(
                    map(comparable, records)
                ), seed
            else:
                assert plain({key: batch[key] for key in expected}) == plain(expected), seed
            compared += 1
    assert compared > 80


@pytest.mark.parametrize("name", FORMATS)
def test_with_a_schema_batches_hold_the_records_in_columns_of_one_form(name):
    compared = 0
    for seed in range(80):
        generated = write_generated(name, seed)
        if generated is None:
            continue
        for schema in (generated[0], "infer"):
            dataset = bale.open(name, schema=schema)
            records, error = read_until_error(dataset)
            batches, batch_error = read_until_error(dataset.batches(7))
            assert str(batch_error) == str(error), seed
            if error:
                continue
            rows = [row_of(batches[row // 7], row % 7) for row in range(len(records))]
            assert list(map(comparable, rows)) == list(map(comparable, records)), seed
            for path, _ in iter_schema_fields(dataset.schema):
                assert len({form_of(column_at(batch, path)) for batch in batches}) == 1, (seed, path)
            compared += 1
    assert compared > 60


@pytest.mark.parametrize("name", ["a.bale", "a.tfrecord", "sequences.tfrecord", "a.jsonl"])
def test_batches_map_the_loader_and_convert_agree(name):
    compared = 0
    for seed in range(60):
        generated = write_generated(name, seed)
        if generated is None:
            continue
        dataset, schema = bale.open(name), parse_schema(generated[0])
        with_schema = bale.open(name, schema=schema)
        records, error = read_until_error(with_schema)
        if error:
            continue
        expected = list(with_schema.batches(7))
        assert_same(list(bale.Loader(with_schema, 7)), expected)
        assert_same(list(bale.Loader(dataset, 7, schema=schema)), expected)
        for batches in (
            dataset.map(dict, schema=schema).batches(7),
            bale.Loader(dataset, 7, transform=lambda record, rng: record, schema=schema),
        ):
            for batch, other in zip(batches, expected, strict=True):
                for path, _ in iter_schema_fields(schema):
                    assert_same(column_at(batch, path), column_at(other, path))
        bale.convert(name, "copy.bale", schema=schema, overwrite=True)
        assert list(map(comparable, bale.open("copy.bale"))) == list(map(comparable, records)), seed
        compared += 1
    assert compared > 20
