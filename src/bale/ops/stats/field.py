"""The figures of one field."""

import codecs
import contextlib
import math
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Array
from bale.columns.model import Column, Nones, Numbers, Objects, Strings
from bale.display.value_text import to_jsonable
from bale.errors import BaleError
from bale.ops.stats.distribution import MOST_COMMON, QUANTILES, Distribution
from bale.schema.inference import FieldInference
from bale.values.image import Image
from bale.values.media import Media
from bale.values.tensors import is_number_dtype
from bale.values.times import iso_text

Shape = tuple[int | None, ...]

_MOST_ELEMENTS = 64


def real_numbers(values: Array) -> Array | None:
    """In a dtype that NumPy sorts quickly."""
    kind = values.dtype.kind
    if kind == "O":
        if values.min(initial=0) >= 0 and values.max(initial=0) < 2**64:
            return values.astype(np.uint64)
        return np.clip(values, -(10**308), 10**308).astype(np.float64)
    if kind in "biu":
        return values.view(np.uint8) if kind == "b" else values
    if kind == "c" or not is_number_dtype(values.dtype):
        return None
    return values.astype(np.float64 if values.itemsize > 4 else np.float32, copy=False)


class FieldFigures:
    def __init__(self, is_typed: bool) -> None:
        self.survey, self._is_typed = FieldInference(is_typed), is_typed
        # How many of its values are dicts, whose fields have their own figures.
        self.dicts = 0
        self.distributions: defaultdict[str, Distribution] = defaultdict(Distribution)
        # For each small shape in which all values so far have ended.
        self._elements: dict[Shape, list[Distribution]] | None = None
        self._texts = _core.Tally()
        self._formats: Counter[str] = Counter()
        self._unreadable = 0
        self._times: list[Any] = []

    def add_values(self, column: Column, shape: Shape) -> None:
        """`column` is plain and flat. Its values are all the items of lists or arrays that end in `shape`."""
        if type(column) is Numbers and (numbers := real_numbers(column.values)) is not None:
            self.distributions["values"].add(numbers)
            self._add_elements(numbers, shape)
            return
        self._elements = {} if shape or type(column) is not Nones else self._elements
        if type(column) is Numbers and column.values.dtype.kind in "Mm":
            times = column.values[~np.isnat(column.values)]
            self._times += [times.min(), times.max()] if len(times) else []
            with contextlib.suppress(TypeError):  # Dates and durations in one field have no order.
                self._times = sorted(self._times)[:: max(len(self._times) - 1, 1)]
        elif type(column) is Strings:
            self._add_strings(column)
        elif type(column) is Objects and isinstance(column.values[0], Media):
            self.distributions["bytes"].add(np.array([len(value.data) for value in column.values]))
            self._add_media(column.values)

    def _add_elements(self, numbers: Array, shape: Shape) -> None:
        if self._elements == {}:
            return
        tails: list[Any] = [shape[start:] for start in range(len(shape)) if None not in shape[start:]]
        small = [tail for tail in tails if 1 < math.prod(tail) <= _MOST_ELEMENTS]
        if self._elements is None:
            self._elements = {tail: [Distribution() for _ in range(math.prod(tail))] for tail in small}
        self._elements = {tail: own for tail, own in self._elements.items() if tail in small}
        for elements in self._elements.values():
            for position, element in enumerate(elements):
                element.add(numbers[position :: len(elements)])

    def _add_strings(self, column: Strings) -> None:
        cls, spans = column.cls, column.spans
        if cls is not str:
            self.distributions["bytes"].add(spans.lengths(is_text=False))
        if cls is bytes and not self._is_typed:
            cls = str if "str" in self.survey.types else Image if "Image" in self.survey.types else bytes
        if cls is str:
            self.distributions["characters"].add(spans.lengths(is_text=True))
        if issubclass(cls, Media):
            self._add_media(Strings(spans, cls).to_list())
        else:
            self._texts.add(spans)

    def _add_media(self, values: list[Media]) -> None:
        self._formats.update(value.format for value in values)
        shapes = []
        for picture in (value for value in values if isinstance(value, Image)):
            try:
                shapes.append(picture.shape)
            except (BaleError, ImportError):
                self._unreadable += 1
        for name, sizes in zip(("height", "width", "channels"), np.array(shapes, np.int64).T, strict=False):
            self.distributions[name].add(sizes)

    def figures(self, total: int) -> dict[str, Any]:
        survey, types = self.survey, self.survey.types | ({"dict"} if self.dicts else set())
        shape, distributions = survey.shape(total), dict(self.distributions)
        found: dict[str, Any] = {"type": " or ".join(sorted(types)) or "None"}
        found |= {"shape": None if shape is None else list(shape), "absent": total - survey.present - self.dicts}
        found["estimated"] = []
        if numbers := distributions.pop("values", None):
            found |= numbers.figures()
        elif self._times:
            found |= {"min": str(iso_text(self._times[0])), "max": str(iso_text(self._times[-1]))}
        found |= self._commonest(numbers, found["estimated"]) | self._by_element()
        # In an untyped format, later values may have overturned what the first ones suggested.
        wanted = {"length"} if shape != () else set()
        wanted |= {"characters"} if "str" in types else set()
        wanted |= {"bytes"} if types - {"str"} else set()
        wanted |= {"height", "width", "channels"} if "Image" in types else set()
        found |= {name: own.figures() for name, own in distributions.items() if name in wanted}
        if self._formats and types & {"Image", "Audio", "Video"}:
            found["formats"] = dict(self._formats.most_common())
            found |= {"unreadable": self._unreadable} if "Image" in types else {}
        return found

    def _commonest(self, numbers: Distribution | None, estimated: list[str]) -> dict[str, Any]:
        if numbers is None and not len(self._texts) and not self._texts.missed:
            return {}
        pairs, distinct = numbers.commonest() if numbers else ([], 0)
        texts = self._texts.commonest(MOST_COMMON)
        common = [{"value": bool(value) if self.survey.types == {"bool"} else value, "count": n} for value, n in pairs]
        for start, size, count, _ in texts:
            # The decoder leaves out a character that was cut in two.
            text = codecs.getincrementaldecoder("utf-8")("replace").decode(start)
            value = to_jsonable(start, guesses_text=False) if "bytes" in self.survey.types else text
            common += [{"value": value, "count": count} | ({"is_cut": True} if len(start) < size else {})]
        missed = self._texts.missed
        if distinct is None or (missed and (not texts or any(own or count <= missed for *_, count, own in texts))):
            estimated.append("commonest")
        return {
            "commonest": sorted(common, key=lambda item: -item["count"])[:MOST_COMMON],
            "distinct": None if distinct is None or missed else distinct + len(self._texts),
        }

    def _by_element(self) -> dict[str, Any]:
        if not self._elements:
            return {}
        shape = max(self._elements, key=len)
        each = [element.figures() for element in self._elements[shape]]

        def shaped(values: list[Any]) -> Any:
            return np.array(values, object).reshape(shape).tolist()  # type: ignore[arg-type]

        found = {name: shaped([own[name] for own in each]) for name in ("min", "max", "mean", "std", "nan", "infinite")}
        found["quantiles"] = {name: shaped([(own["quantiles"] or {}).get(name) for own in each]) for name in QUANTILES}
        found["estimated"] = ["quantiles"] if any(own["estimated"] for own in each) else []
        return {"elements": {"shape": list(shape), **found}}
