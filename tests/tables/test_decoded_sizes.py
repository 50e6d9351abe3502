"""Tiny files whose values expand hugely are read a little at a time, or refused."""

import cProfile
import pstats
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import measure_memory

import bale
from bale.columns.arrow.sizes import may_expand, row_sizes
from bale.formats.table.parquet import footer

MB = 1 << 20
ROWS, LONG = 1024, "x" * 200_000


def write_arrow(path, column, **options):
    batch = pa.record_batch({"a": column})
    with pa.ipc.new_file(path, batch.schema, options=pa.ipc.IpcWriteOptions(allow_64bit=True, **options)) as writer:
        writer.write(batch)
    return path


def repeated(rows=ROWS):
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [LONG])


def write_parquet(column, **options):
    pq.write_table(pa.table({"a": column}), "a.parquet", **options)
    return "a.parquet"


def in_lists(items):
    return pa.ListArray.from_arrays(np.arange(len(items) + 1, dtype=np.int32), items)


def list_views():
    return pa.ListViewArray.from_arrays(np.zeros(ROWS, np.int32), np.ones(ROWS, np.int32), pa.array([LONG]))


EXPANDING_FILES = {
    "parquet dictionary": lambda: write_parquet(repeated()),
    "parquet strings": lambda: write_parquet(repeated(), store_schema=False),
    "parquet prefixes": lambda: write_parquet([LONG] * ROWS, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY"),
    "parquet lists": lambda: write_parquet(in_lists(repeated()), store_schema=False),
    "arrow dictionary": lambda: write_arrow("a.arrow", repeated()),
    "arrow struct": lambda: write_arrow("a.arrow", pa.StructArray.from_arrays([in_lists(repeated())], ["b"])),
    "arrow run ends": lambda: write_arrow("a.arrow", pa.RunEndEncodedArray.from_arrays([ROWS], [LONG])),
    "arrow list views": lambda: write_arrow("a.arrow", list_views()),
}


def peak_memory(items):
    """The most that Python and pyarrow hold while `items` are consumed, and their number."""
    before, peak, count = pa.total_allocated_bytes(), 0, 0
    tracemalloc.start()
    try:
        for _ in items:
            peak, count = max(peak, pa.total_allocated_bytes() - before), count + 1
        return peak + tracemalloc.get_traced_memory()[1], count
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", EXPANDING_FILES)
def test_a_repeated_long_value_is_streamed(kind):
    dataset = bale.open(EXPANDING_FILES[kind](), memory="32MB")
    for items, count in (dataset, ROWS), (dataset.batches(8), 128), (bale.Loader(dataset, 8, shuffle=True), 128):
        peak, seen = peak_memory(items)
        assert seen == count
        assert peak < 100 * MB  # All rows take 195 MB.


def test_a_long_value_is_found_in_the_dictionary_if_the_footer_records_no_decoded_sizes(monkeypatch):
    read_column_chunks = footer.read_column_chunks

    def as_older_writers_store_them(*arguments):
        chunks = read_column_chunks(*arguments)
        chunks["byte_array_size"] = -1
        return chunks

    monkeypatch.setattr(footer, "read_column_chunks", as_older_writers_store_them)
    column = pa.DictionaryArray.from_arrays(np.repeat(np.arange(2, dtype=np.int32), ROWS), ["", LONG])
    peak, count = peak_memory(bale.open(write_parquet(column, store_schema=False)).batches(8))
    assert count == 256
    assert peak < 100 * MB


@pytest.mark.parametrize("kind", ["parquet strings", "arrow dictionary"])
@pytest.mark.parametrize("target", ["b.bale", "b.parquet"])
def test_converting_a_repeated_long_value_takes_bounded_memory(kind, target):
    column = repeated(4096)
    path = write_parquet(column, store_schema=False) if "parquet" in kind else write_arrow("a.arrow", column)
    code = f"import bale; bale.convert({path!r}, {target!r}, compression='zstd'); print(peak_memory())"
    assert measure_memory(code) < 450 * MB  # All rows take 780 MB.
    assert bale.open(target)[4095] == {"a": LONG}


@pytest.mark.parametrize("kind", ["parquet dictionary", "parquet strings", "arrow dictionary"])
def test_the_size_that_the_default_shuffle_uses_counts_repeated_values(kind):
    view = bale.open(EXPANDING_FILES[kind]())._view
    assert view.record_size(decoded=True) == pytest.approx(len(LONG), rel=0.1)


@pytest.mark.parametrize(
    "items",
    [
        pa.Array.from_buffers(pa.null(), 2**36, [None]),
        pa.Array.from_buffers(pa.struct([]), 2**36, [None], children=[]),
        pa.RunEndEncodedArray.from_arrays([2**36], [1]),
    ],
    ids=["nulls", "empty structs", "run ends"],
)
def test_a_row_that_declares_too_many_items_is_refused_after_the_rows_before_it(items):
    dataset = bale.open(write_arrow("a.arrow", pa.LargeListArray.from_arrays([0, 1, 2, 2**36], items)))
    records = iter(dataset)
    assert len(next(records)["a"]) == len(next(records)["a"]) == 1
    with pytest.raises(bale.LimitError, match=r"a\.arrow, record 2: .*max_record_size"):
        next(records)
    with pytest.raises(bale.LimitError):
        list(bale.Loader(dataset, 3, shuffle=True))
    with pytest.raises(bale.LimitError):
        bale.convert("a.arrow", "b.parquet")


def test_a_parquet_row_of_too_many_items_is_refused():
    path = write_parquet(pa.array([np.zeros(500_000, np.int64)]))
    with pytest.raises(bale.LimitError, match="max_record_size"):
        bale.open(path, max_record_size=MB)[0]


def test_rows_that_take_no_bytes_are_read_a_few_at_a_time():
    path = write_arrow("a.arrow", pa.Array.from_buffers(pa.null(), 2**36, [None]))
    assert next(bale.open(path).batches(8)) == {"a": [None] * 8}
    assert next(iter(bale.open(path))) == {"a": None}


@pytest.mark.parametrize(
    "array",
    [
        pa.array(["", LONG, None, LONG]).dictionary_encode(),
        pa.array(["", LONG, None, LONG], pa.string_view()),
        pa.array([[], [LONG], None, [LONG]], pa.list_view(pa.string())),
        pa.array([[], [("k", LONG)], None, [("k", LONG)]], pa.map_(pa.string(), pa.string_view())),
        pa.array([[""], [LONG], None, [LONG]], pa.list_(pa.string_view(), 1)),
        pa.RunEndEncodedArray.from_arrays([1, 2, 3, 4], ["", LONG, None, LONG]),
        pa.UnionArray.from_dense(
            pa.array([0, 1, 0, 1], pa.int8()), pa.array([0, 0, 0, 0], pa.int32()), [pa.array([1]), pa.array([LONG])]
        ),
        pa.UnionArray.from_sparse(pa.array([0, 1, 0, 1], pa.int8()), [pa.nulls(4), pa.array(["", LONG, "", LONG])]),
    ],
    ids=lambda array: str(array.type)[:16],
)
def test_each_row_of_a_sliced_array_is_measured_in_full(array):
    assert may_expand(array.type)
    assert row_sizes(array[1:], np.arange(3)) == pytest.approx([len(LONG), 0, len(LONG)], abs=50)


def test_the_stored_schema_takes_linear_work():
    def calls(columns):
        pq.write_table(pa.table({f"c{number}": [1.0, None] for number in range(columns)}), "a.parquet")
        with cProfile.Profile() as profile:
            assert len(bale.open("a.parquet", schema="stored").schema) == columns
        return pstats.Stats(profile).total_calls

    calls(1)
    assert calls(800) < 10 * calls(100)
