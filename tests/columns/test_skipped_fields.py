"""The fields that `fields=` leaves out of a .bale file are skipped exactly, however much the records look alike."""

import random

import numpy as np
import pytest
from support import assert_same

import bale

# Each makes values of the same stored size, whose layouts may still differ.
LOOK_ALIKES = {
    "numbers": lambda chance: chance.choice([chance.random(), 2**63, -(2**40)]),
    "scalars": lambda chance: chance.choice([np.float32, np.int32])(chance.randrange(99)),
    "small": lambda chance: chance.choice([0, 127, -1, True, False, None, "", [], {}]),
    "containers": lambda chance: chance.choice([[1, 2], {1: 2}, "ab", b"a", 300, [[1]]]),
    "arrays": lambda chance: np.ones(chance.choice([0, 3, 3, 3, 3, 127]), chance.choice(["u1", "f8"])),
    "aligned arrays": lambda chance: np.ones(300, np.float32),
    "blobs": lambda chance: bytes(20_000 + (chance.random() < 0.1)),
    "tuples": lambda chance: (1, np.ones(1 + (chance.random() < 0.1), np.uint8)),
    "long": lambda chance: chance.choice(["x" * 300, bytes(300), [0.5] * 20, dict.fromkeys("abcdefghijklmnopq", 1)]),
}


def wanted_pairs(chance, row):
    """The arrays show whether the data of skipped values was counted, and move what follows to other alignments."""
    return [("a", np.full(chance.choice([1, 1, 9, 30]), row % 256, np.uint8)), ("b", row), ("c", np.full(2, row / 2))]


def record_of(chance, row, make, changes):
    pairs = []
    for name, value in wanted_pairs(chance, row):
        others = [(f"{name}{'_' * (3 * i * i % 40)}{i}", make(chance) if i == 3 else chance.random()) for i in range(6)]
        pairs += [(name, value), *others]
    if changes == "gaps":
        pairs = [pair for pair in pairs if len(pair[0]) == 1 or chance.random() < 0.97]
    if changes == "order" and chance.random() < 0.2:
        chance.shuffle(pairs)
    return dict(pairs)


def assert_selects(records, fields, select):
    bale.write("all.bale", records)
    bale.write("selected.bale", selected := list(map(select, records)))
    found, expected = bale.open("all.bale", fields=fields), bale.open("selected.bale", fields=fields)
    assert_same(list(found), selected)
    for size in (1, 50, len(records)):
        assert_same(list(found.batches(size)), list(expected.batches(size)))


def only(record, names):
    return {name: value for name, value in record.items() if name in names}


@pytest.mark.parametrize("changes", ["none", "gaps", "order"])
@pytest.mark.parametrize("kind", LOOK_ALIKES)
def test_wanted_fields_are_found_among_values_of_every_kind(kind, changes):
    chance = random.Random(kind + changes)
    records = [record_of(chance, row, LOOK_ALIKES[kind], changes) for row in range(200)]
    assert_selects(records, ["a", "b", "c"], lambda record: only(record, ["a", "b", "c"]))


@pytest.mark.parametrize("kind", LOOK_ALIKES)
def test_nested_fields_are_found(kind):
    chance = random.Random(kind)
    records = [{name: record_of(chance, row, LOOK_ALIKES[kind], "gaps") for name in "xyz"} for row in range(100)]
    fields = ["x/b", "z/a", "z/c"]
    assert_selects(records, fields, lambda record: {"x": only(record["x"], ["b"]), "z": only(record["z"], ["a", "c"])})


def test_a_wanted_key_in_the_place_of_an_unwanted_one_is_found():
    records = [{f"k{i}": row / 2 for i in range(10, 30)} | {"id": row} for row in range(200)]
    records[150] = {name.replace("k20", "k99"): value for name, value in records[150].items()}
    assert_selects(records, ["id", "k99"], lambda record: only(record, ["id", "k99"]))


def test_a_dict_ends_although_the_keys_after_it_continue_its_usual_layout():
    numbers = {f"k{i}": 0.5 for i in range(20)}
    first, rest = only(numbers, list(numbers)[:10]), only(numbers, list(numbers)[10:])
    records = [{"m": {"id": row, **numbers}} for row in range(100)]
    records[70] = {"m": {"id": 70, **first}, **rest}
    assert_selects(records, ["m/id", "k15"], lambda record: {"m": only(record["m"], ["id"]), **only(record, ["k15"])})


def test_keys_with_slashes_are_selected_by_their_whole_path():
    record = {"a/x": 1, "ab": 2, "b/c": {"d": 3, "e": 4}, "b": {"c/d": 5, "d": 6}, "": 7, "/": 8, "c": 9}
    expected = {"a/x": 1, "b/c": {"d": 3}, "b": {"c/d": 5}}
    bale.write("a.bale", [record] * 40)
    assert list(bale.open("a.bale", fields=["a", "b/c/d"])) == [expected] * 40
    batch = next(bale.open("a.bale", fields=["a", "b/c/d"]).batches(40))
    assert [batch["a/x"][39], batch["b/c"]["d"][39], batch["b"]["c/d"][39]] == [1, 3, 5]
    assert set(batch) == set(expected)


def test_records_with_keys_of_their_own_or_keys_that_are_not_text():
    records = [{f"k{row}": row, "id": row, **({7: "seven"} if row % 50 == 9 else {})} for row in range(3000)]
    assert_selects(records, ["id"], lambda record: only(record, ["id"]))
