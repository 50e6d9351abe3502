"""Collects the statistics of one field: its types, numbers, sizes, media formats and commonest values."""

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
from bale.ops.stats.distribution import MAX_COMMONEST, QUANTILES, Distribution
from bale.schema.inference import FieldInference
from bale.values.audio import Audio
from bale.values.image import Image
from bale.values.media import Media
from bale.values.tensors import is_number_dtype
from bale.values.times import iso_text
from bale.values.video import Video

Shape = tuple[int | None, ...]

# Arrays with up to this many elements also get statistics for each element.
_MAX_ELEMENTS = 64
_MEDIA_MEASURES = {
    "Image": ("height", "width", "channels"),
    "Audio": ("duration", "sample_rate", "channels"),
    "Video": ("duration", "fps", "frames", "height", "width", "sample_rate", "channels"),
}


def real_numbers(values: Array) -> Array | None:
    """Return the values in a dtype that NumPy sorts quickly, or None if they are not real numbers."""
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


def _media_properties(value: Media) -> dict[str, Any]:
    """Return what the headers say, without decoding the media or loading a large file."""
    if isinstance(value, Video):
        return value._declared_properties()
    if isinstance(value, Audio):
        return value.metadata
    return dict(zip(("height", "width", "channels"), value.shape, strict=True)) if isinstance(value, Image) else {}


class FieldStatistics:
    def __init__(self, is_typed: bool) -> None:
        self.inference, self._is_typed = FieldInference(is_typed), is_typed
        # The number of values that are dicts. Their fields have statistics of their own.
        self.dicts = 0
        self.distributions: defaultdict[str, Distribution] = defaultdict(Distribution)
        # A distribution per element, for each small shape that all values so far have as their last axes.
        # None before the first value.
        self._elements: dict[Shape, list[Distribution]] | None = None
        self._texts = _core.Tally()
        self._formats: Counter[str] = Counter()
        self._unreadable = 0
        # The earliest and the latest time.
        self._times: list[Any] = []

    def add_values(self, column: Column, shape: Shape) -> None:
        """Add a flat column of one type. It holds the items of lists or arrays whose last axes are `shape`."""
        if type(column) is Numbers and (numbers := real_numbers(column.values)) is not None:
            self.distributions["values"].add(numbers)
            self._add_elements(numbers, shape)
            return
        if shape or type(column) is not Nones:
            self._elements = {}
        if type(column) is Numbers and column.values.dtype.kind in "Mm":
            times = column.values[~np.isnat(column.values)]
            if len(times):
                self._times += [times.min(), times.max()]
            with contextlib.suppress(TypeError):  # Dates and durations in one field have no order.
                self._times = sorted(self._times)[:: max(len(self._times) - 1, 1)]
        elif type(column) is Strings:
            self._add_strings(column)
        elif type(column) is Objects and isinstance(column.values[0], Media):
            # A frame of a video has no bytes of its own.
            sizes = [value._size for value in column.values if not (isinstance(value, Image) and value._frame)]
            if sizes:
                self.distributions["bytes"].add(np.array(sizes))
            self._add_media(column.values)

    def _add_elements(self, numbers: Array, shape: Shape) -> None:
        if self._elements == {}:
            return
        tails: list[Any] = [shape[start:] for start in range(len(shape)) if None not in shape[start:]]
        small = [tail for tail in tails if 1 < math.prod(tail) <= _MAX_ELEMENTS]
        if self._elements is None:
            self._elements = {tail: [Distribution() for _ in range(math.prod(tail))] for tail in small}
        self._elements = {tail: elements for tail, elements in self._elements.items() if tail in small}
        for elements in self._elements.values():
            for position, element in enumerate(elements):
                element.add(numbers[position :: len(elements)])

    def _add_strings(self, column: Strings) -> None:
        cls, spans = column.cls, column.spans
        if cls is not str:
            self.distributions["bytes"].add(spans.lengths(is_text=False))
        if cls is bytes and not self._is_typed:
            if "str" in self.inference.types:
                cls = str
            elif "Image" in self.inference.types:
                cls = Image
        if cls is str:
            self.distributions["characters"].add(spans.lengths(is_text=True))
        if issubclass(cls, Media):
            self._add_media(Strings(spans, cls).to_list())
        else:
            self._texts.add(spans)

    def _add_media(self, values: list[Media]) -> None:
        self._formats.update(value.format for value in values)
        measures = defaultdict(list)
        for value in values:
            try:
                properties = _media_properties(value)
            except BaleError:
                self._unreadable += 1
                continue
            except ImportError:
                # Without the `media` extra nothing is known of a recording, which is not its fault.
                self._unreadable += isinstance(value, Image)
                continue
            for name, number in properties.items():
                if number is not None:
                    measures[name].append(number)
        for name, numbers in measures.items():
            self.distributions[name].add(np.array(numbers))

    def to_json(self, total: int) -> dict[str, Any]:
        """Return the field's entry in the result of `stats`. `total` is how many records or dicts could have it."""
        inference, types = self.inference, self.inference.types | ({"dict"} if self.dicts else set())
        shape, distributions = inference.shape(total), dict(self.distributions)
        result: dict[str, Any] = {"type": " or ".join(sorted(types)) or "None"}
        result |= {"shape": None if shape is None else list(shape), "absent": total - inference.present - self.dicts}
        result["estimated"] = []
        if numbers := distributions.pop("values", None):
            result |= numbers.to_json()
        elif self._times:
            result |= {"min": str(iso_text(self._times[0])), "max": str(iso_text(self._times[-1]))}
        result |= self._commonest(numbers, result["estimated"]) | self._by_element()
        # In an untyped format, later values can change the inferred type, so some of the sizes may no longer apply.
        wanted = {"length"} if shape != () else set()
        wanted |= {"characters"} if "str" in types else set()
        wanted |= {"bytes"} if types - {"str"} else set()
        wanted |= {name for kind in types for name in _MEDIA_MEASURES.get(kind, ())}
        result |= {name: sizes.to_json() for name, sizes in distributions.items() if name in wanted}
        if self._formats and types & _MEDIA_MEASURES.keys():
            result["formats"] = dict(self._formats.most_common())
            result["unreadable"] = self._unreadable
        return result

    def _commonest(self, numbers: Distribution | None, estimated: list[str]) -> dict[str, Any]:
        if numbers is None and not len(self._texts) and not self._texts.missed:
            return {}
        pairs, distinct = numbers.commonest() if numbers else ([], 0)
        texts = self._texts.commonest(MAX_COMMONEST)
        common = [
            {"value": bool(value) if self.inference.types == {"bool"} else value, "count": n} for value, n in pairs
        ]
        for start, size, count, _ in texts:
            # Only the start of a long text is kept. An incremental decoder drops a character that was cut in two.
            text = codecs.getincrementaldecoder("utf-8")("replace").decode(start)
            value = to_jsonable(start, guesses_text=False) if "bytes" in self.inference.types else text
            common += [{"value": value, "count": count} | ({"is_cut": True} if len(start) < size else {})]
        missed = self._texts.missed
        are_texts_exact = bool(texts) and all(not uncounted and count > missed for *_, count, uncounted in texts)
        if distinct is None or (missed and not are_texts_exact):
            estimated.append("commonest")
        return {
            "commonest": sorted(common, key=lambda item: -item["count"])[:MAX_COMMONEST],
            "distinct": None if distinct is None or missed else distinct + len(self._texts),
        }

    def _by_element(self) -> dict[str, Any]:
        if not self._elements:
            return {}
        shape = max(self._elements, key=len)
        summaries = [element.to_json() for element in self._elements[shape]]

        def reshape(values: list[Any]) -> Any:
            return np.array(values, object).reshape(shape).tolist()  # type: ignore[arg-type]

        result = {
            name: reshape([item[name] for item in summaries])
            for name in ("min", "max", "mean", "std", "nan", "infinite")
        }
        result["quantiles"] = {
            name: reshape([(item["quantiles"] or {}).get(name) for item in summaries]) for name in QUANTILES
        }
        result["estimated"] = ["quantiles"] if any(item["estimated"] for item in summaries) else []
        return {"elements": {"shape": list(shape), **result}}
