"""Random structures, records with gaps and nesting that follow them, and schemas for those records."""

import random
from dataclasses import dataclass

import numpy as np

import bale

PICTURE = bale.Image(b"\xff\xd8\xff picture")
NAMES = ["a", "id", "label", "tokens", "dense_12", "é", "a_name_of_more_than_16_bytes", "x" * 130, "m", "n"]


@dataclass
class Leaf:
    """`kind` names the values. With `shape` they are in arrays or lists, and None there is a length that varies."""

    kind: str
    shape: tuple = ()
    is_list: bool = False
    # The shares of records in which it is absent, None, or of another type.
    absent: float = 0
    none: float = 0
    odd: float = 0


def structure_of(chance, is_flat=False, depth=0):
    """A dict of leaves and of other such dicts. One that `is_flat` has only what TFRecord holds."""
    structure = {}
    for name in chance.sample(NAMES, chance.randint(1, 6 - depth)):
        if depth < 2 and chance.random() < 0.15:
            structure[name] = structure_of(chance, is_flat, depth + 1)
            continue
        kinds = ["int", "int", "float", "bool", "str", "bytes", "float32", "uint8", "Image"]
        shapes = [(), (), (), (None,), (None,), (3,), (1,), (None, 2), (2, 2)]
        kind = chance.choice(kinds + ([] if is_flat else ["tuple", "dict"]))
        shape = chance.choice(shapes + ([] if is_flat else [(None, None), (2, None)]))
        gaps = [
            chance.choice([0, 0, 0, 0.02, 0.3, 0.97]),
            chance.choice([0] * 6 + [0.2]),
            chance.choice([0] * 9 + [0.03]),
        ]
        structure[name] = Leaf(kind, shape, chance.random() < 0.4 or kind not in kinds[:4] + kinds[6:8], *gaps)
    return structure


def _single(chance, kind):
    return {
        "int": lambda: chance.choice([1, 1, 1, -1]) * chance.randrange(8 ** chance.randrange(1, 8)),
        "float": lambda: chance.randrange(100) / 4,
        "bool": lambda: chance.random() < 0.5,
        "str": lambda: chance.choice(["", "a", "é😀", "word", "eight by", "x" * 20, f"w{chance.randrange(999)}"]),
        "bytes": lambda: chance.randbytes(chance.choice([0, 1, 5, 16, 200, 1500])),
        "float32": lambda: np.float32(chance.randrange(100) / 8),
        "uint8": lambda: np.uint8(chance.randrange(256)),
        "Image": lambda: PICTURE,
        "tuple": lambda: (chance.randrange(9), "b"),
        "dict": lambda: dict.fromkeys(chance.sample("abc", chance.randrange(4)), 1),
    }[kind]()


def _value(chance, leaf):
    if chance.random() < leaf.odd:
        return chance.choice([7, 0.5, "odd", np.arange(2)])
    shape = [chance.choice([0, 1, 2, 2, 3, 70]) if length is None else length for length in leaf.shape]
    shape[1:] = [min(length, 3) for length in shape[1:]]

    def nested(shape):
        return [nested(shape[1:]) for _ in range(shape[0])] if shape else _single(chance, leaf.kind)

    return nested(shape) if leaf.is_list or not shape else np.array(nested(shape), leaf.kind).reshape(shape)


def record_of(chance, structure, shuffles=False):
    record = {}
    for name, part in chance.sample(list(structure.items()), len(structure)) if shuffles else structure.items():
        if isinstance(part, dict):
            if inner := record_of(chance, part, shuffles):
                record[name] = inner
        elif chance.random() >= part.absent:
            record[name] = None if chance.random() < part.none else _value(chance, part)
    return record


def schema_for(chance, structure):
    """It mostly fits, and sometimes asks for another type or shape."""
    schema = {}
    for name, part in structure.items():
        if isinstance(part, dict):
            inner = schema_for(chance, part)
            schema |= {f"{name}/{key}": spec for key, spec in inner.items()} if chance.random() < 0.2 else {name: inner}
        elif part.kind not in ("tuple", "dict") and chance.random() < 0.85:
            others = {"int": ["int32", "float64"], "float": ["float32", "float16"], "bool": ["int"], "str": ["bytes"]}
            others |= {"uint8": ["int16"], "Image": ["bytes"], "float32": ["float"], "bytes": ["Image"]}
            dtype = chance.choice([part.kind] * 3 + others[part.kind])
            shape = chance.choice([part.shape] * 9 + [(None,), (None, *part.shape[1:])])
            blank = {"str": "?", "bytes": b"?", "Image": PICTURE}.get(dtype, 1)
            defaults = [{"default": None}, {"default": np.full([n or 2 for n in shape], blank, object).tolist()}]
            needs_default = None not in shape and part.absent + part.none
            schema[name] = bale.Field(dtype, shape, **chance.choice(defaults + [{}] * (0 if needs_default else 4)))
    return schema


def case(seed, is_flat=False, are_sequences=False):
    """Records, a schema, and some of their fields."""
    chance = random.Random(seed)
    structure, shuffles = structure_of(chance, is_flat), chance.random() < 0.3
    records = [record_of(chance, structure, shuffles) for _ in range(chance.choice([1, 9, 60]))]
    if are_sequences:
        steps = {
            name: Leaf(chance.choice(["int", "float32", "bytes", "str"]), shape, True, chance.choice([0, 0.3]))
            for name, shape in zip("xyz", chance.choices([(None,), (None, 2), (None, None), (2,)], k=3), strict=True)
        }
        records = [{"context": record, "feature_lists": record_of(chance, steps)} for record in records]
        structure = {"context": structure, "feature_lists": steps}
    paths = [
        f"{name}/{chance.choice(list(part))}" if isinstance(part, dict) and chance.random() < 0.5 else name
        for name, part in structure.items()
    ]
    return records, schema_for(chance, structure), chance.sample(paths, chance.randint(1, len(paths)))
