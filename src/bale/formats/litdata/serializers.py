"""litdata's serializer interface, and the sixteen serializers of its release 0.2.64, with the same bytes."""

import io
import math
import os
import pickle
import struct
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from bale.aliases import Array
from bale.errors import CorruptError, FormatError, SchemaError
from bale.message.unpickle.standard import read_pickle
from bale.values.audio_video import Video
from bale.values.image import Image, is_pil_image, original_file_bytes
from bale.values.tensors import dtype_from_name, is_tensor, tensor_to_array

_COMMON = "int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
NUMPY_DTYPES = f"{_COMMON} complex64 complex128 bool".split()
OLD_NUMPY_DTYPES = f"{_COMMON} float128 complex64 complex128 complex256 bool".split()
_TORCH = (
    "float32 float32 float64 float64 complex64 complex64 complex128 complex128 float16 float16 bfloat16 uint8 int8 "
    "int16 int16 int32 int32 int64 int64 bool uint16"
)
TORCH_DTYPES = _TORCH.split()
VIDEO_SUFFIXES = ("mp4", "ogv", "mjpeg", "avi", "mov", "h264", "mpg", "webm", "wmv")

Serialized = tuple[bytes, str | None]


def dtype_at(table: list[str], index: int | str) -> np.dtype[Any]:
    try:
        return dtype_from_name(table[int(index)])
    except (IndexError, TypeError, ValueError):
        raise FormatError(f"an array has the dtype index {index}, which is not one of numbers") from None


def dtype_index(table: list[str], dtype: np.dtype[Any]) -> int | None:
    """Where a name stands twice, litdata writes the later index."""
    return len(table) - 1 - table[::-1].index(dtype.name) if dtype.name in table and dtype.isnative else None


def _is_file(item: Any, suffixes: tuple[str, ...]) -> bool:
    return isinstance(item, str) and item.lower().rpartition(".")[2] in suffixes and os.path.isfile(item)


def _unpack(encoding: str, data: bytes, offset: int = 0) -> tuple[Any, ...]:
    try:
        return struct.unpack_from(encoding, data, offset)
    except struct.error:
        raise CorruptError("a leaf is shorter than its header") from None


class Serializer(ABC):
    """How one kind of leaf is stored. Any object with these methods will do, such as one written for litdata."""

    @abstractmethod
    def serialize(self, item: Any) -> Serialized:
        """The bytes, and a name for `data_format` if it is not the one that the serializer is registered under."""

    @abstractmethod
    def deserialize(self, data: bytes) -> Any: ...

    @abstractmethod
    def can_serialize(self, item: Any) -> bool: ...

    def setup(self, data_format: str) -> None:  # noqa: B027
        """Called with the leaf's name in `data_format`, before `deserialize`."""


class StringSerializer(Serializer):
    """It leaves the path of a file to the serializers after it."""

    def serialize(self, item: str) -> Serialized:
        return item.encode(), None

    def deserialize(self, data: bytes) -> str:
        try:
            return str(data, "utf-8")
        except UnicodeDecodeError:
            raise CorruptError("a string is not UTF-8") from None

    def can_serialize(self, item: Any) -> bool:
        return isinstance(item, str) and not os.path.isfile(item)


class NumericSerializer:
    """A number as one of the NumPy type `dtype`, which takes `size` bytes. A subclass adds `can_serialize`."""

    def __init__(self, dtype: type) -> None:
        self.dtype, self.size = dtype, np.dtype(dtype).itemsize

    def serialize(self, item: Any) -> Serialized:
        try:
            return self.dtype(item).tobytes(), None
        except OverflowError:
            raise SchemaError(f"{item!r:.40} does not fit {self.dtype.__name__}") from None

    def deserialize(self, data: bytes) -> Any:
        if len(data) != self.size:
            raise CorruptError("a number has the wrong size")
        return np.frombuffer(data, self.dtype)[0]


class _PythonNumberSerializer(NumericSerializer, Serializer):
    _encoding: ClassVar[str]
    _type: ClassVar[type]

    def __init__(self) -> None:
        super().__init__({bool: np.bool_, int: np.int64, float: np.float64}[self._type])

    def serialize(self, item: Any) -> Serialized:
        try:
            return struct.pack(self._encoding, item), None
        except struct.error:
            raise SchemaError(f"{item!r:.40} does not fit LitData's {self._type.__name__}") from None

    def deserialize(self, data: bytes) -> Any:
        return super().deserialize(data).item()

    def can_serialize(self, item: Any) -> bool:
        return isinstance(item, self._type)


class BooleanSerializer(_PythonNumberSerializer):
    _encoding, _type = "<?", bool


class IntegerSerializer(_PythonNumberSerializer):
    _encoding, _type = "<q", int


class FloatSerializer(_PythonNumberSerializer):
    _encoding, _type = "<d", float


class BytesSerializer(Serializer):
    def serialize(self, item: bytes) -> Serialized:
        return item, None

    def deserialize(self, data: bytes) -> bytes:
        return bytes(data)

    def can_serialize(self, item: Any) -> bool:
        return isinstance(item, bytes)


class FileSerializer(BytesSerializer):
    """Reads the file at a path. It is never chosen unasked."""

    def serialize(self, item: Any) -> Serialized:
        with open(os.fspath(item), "rb") as file:
            return file.read(), f"file:{os.path.splitext(item)[1][1:].lower()}"

    def can_serialize(self, item: Any) -> bool:
        return False


class VideoSerializer(Serializer):
    """`serialize` takes a `Video` or a path."""

    def serialize(self, item: Any) -> Serialized:
        if isinstance(item, Video):
            return item.data, f"video:{item.format}"
        return Video.from_file(item).data, f"video:{os.fspath(item).rpartition('.')[2].lower()}"

    def deserialize(self, data: bytes) -> Video:
        return Video(data)

    def can_serialize(self, item: Any) -> bool:
        return isinstance(item, Video) or _is_file(item, VIDEO_SUFFIXES)


class TIFFSerializer(Serializer):
    """`serialize` takes an `Image` or a path."""

    def serialize(self, item: Any) -> Serialized:
        return (item if isinstance(item, Image) else Image.from_file(item)).data, None

    def deserialize(self, data: bytes) -> Image:
        return Image(data)

    def can_serialize(self, item: Any) -> bool:
        return item.format == "tiff" if isinstance(item, Image) else _is_file(item, ("tif", "tiff"))


class PILSerializer(Serializer):
    """Bare pixels, which have no place for a palette."""

    def serialize(self, item: Any) -> Serialized:
        if not isinstance(item, Image) or not item._layout:
            picture = item.to_pil() if isinstance(item, Image) else item
            if picture.mode in ("P", "PA"):
                raise SchemaError("bare pixels would lose the picture's palette. Convert it to RGB first")
            item = Image._from_pixels(picture.tobytes(), picture.mode, *picture.size)
        mode, width, height = item._layout
        return struct.pack("<III", width, height, len(mode)) + mode.encode() + item.data, None

    @classmethod
    def deserialize(cls, data: bytes) -> Image:
        width, height, length = _unpack("<III", data)
        if length > min(16, len(data) - 12):
            raise CorruptError("a picture has an impossible mode")
        return Image._from_pixels(data[12 + length :], str(data[12 : 12 + length], "latin1"), width, height)

    def can_serialize(self, item: Any) -> bool:
        return item.format == "raw" if isinstance(item, Image) else is_pil_image(item) and item.format != "JPEG"


class JPEGSerializer(Serializer):
    """A JPEG's own file. Any other picture, or one that was edited since it was opened, is encoded as a JPEG."""

    def serialize(self, item: Any) -> Serialized:
        if not isinstance(item, Image) and not is_pil_image(item):
            raise TypeError(f"expected a picture, not {type(item).__name__}")
        stored = item if isinstance(item, Image) else Image(original_file_bytes(item) or b"")
        if stored.format == "jpeg":
            return stored.data, None
        picture, file = item.to_pil() if isinstance(item, Image) else item, io.BytesIO()
        (picture if picture.format == "JPEG" else picture.convert("RGB")).save(file, "JPEG", quality=100)
        return file.getvalue(), None

    def deserialize(self, data: bytes) -> Image:
        return Image(data)

    def can_serialize(self, item: Any) -> bool:
        return item.format == "jpeg" if isinstance(item, Image) else is_pil_image(item) and item.format == "JPEG"


def joined_files(files: list[bytes]) -> bytes:
    return b"".join([struct.pack(f"<{len(files) + 1}I", len(files), *map(len, files)), *files])


class JPEGArraySerializer(Serializer):
    def serialize(self, item: Any) -> Serialized:
        return joined_files([JPEGSerializer().serialize(picture)[0] for picture in item]), None

    def deserialize(self, data: bytes) -> list[Image]:
        [count] = _unpack("<I", data)
        sizes, at, pictures = _unpack(f"<{min(count, len(data))}I", data, 4), 4 + 4 * count, []
        if at + sum(sizes) != len(data):
            raise CorruptError("the sizes of a list of pictures do not add up")
        for size in sizes:
            pictures.append(Image(data[at : at + size]))
            at += size
        return pictures

    def can_serialize(self, item: Any) -> bool:
        return isinstance(item, list | tuple) and bool(item) and all(map(JPEGSerializer().can_serialize, item))


class _ArraySerializer(Serializer):
    _name: ClassVar[str] = "numpy"
    _dtypes: list[str] = NUMPY_DTYPES

    def _is_kind(self, item: Any) -> bool:
        return type(item) in (np.ndarray, np.memmap) if self._name == "numpy" else is_tensor(item)

    def _array_and_index(self, item: Any) -> tuple[Array, int]:
        array = tensor_to_array(item) if is_tensor(item) else item
        index = dtype_index(self._dtypes, array.dtype)
        if index is None:
            raise SchemaError(f"LitData's {self._name} leaves cannot hold {array.dtype}")
        return array, index


class NoHeaderNumpySerializer(_ArraySerializer):
    _dtype: np.dtype[Any] | None = None

    def setup(self, data_format: str) -> None:
        self._dtype = dtype_at(self._dtypes, data_format.partition(":")[2])

    def serialize(self, item: Any) -> Serialized:
        array, index = self._array_and_index(item)
        return array.tobytes(), f"no_header_{self._name}:{index}"

    def deserialize(self, data: bytes) -> Array:
        if self._dtype is None:
            raise ValueError("call setup with the leaf's data_format first")
        if len(data) % self._dtype.itemsize:
            raise CorruptError("an array ends in part of a number")
        return np.frombuffer(bytearray(data), self._dtype)

    def can_serialize(self, item: Any) -> bool:
        return self._is_kind(item) and item.ndim == 1


class NoHeaderTensorSerializer(NoHeaderNumpySerializer):
    """`deserialize` gives a NumPy array."""

    _name, _dtypes = "tensor", TORCH_DTYPES


class NumpySerializer(_ArraySerializer):
    def serialize(self, item: Any) -> Serialized:
        array, index = self._array_and_index(item)
        if max(array.shape, default=0) >= 2**32:
            raise SchemaError(f"LitData's {self._name} leaves cannot hold the shape {array.shape}")
        order = "<" if self._name == "numpy" else ">"
        return struct.pack(f"{order}{array.ndim + 2}I", index, array.ndim, *array.shape) + array.tobytes(), None

    def deserialize(self, data: bytes) -> Array:
        # A tensor's header is big-endian from release 0.2.57 on. No written index is 0, so the first byte tells.
        order = ">" if self._name == "tensor" and data[:1] == b"\0" else "<"
        index, rank = _unpack(f"{order}II", data)
        shape, start = _unpack(f"{order}{min(rank, 32)}I", data, 8), 8 + 4 * rank
        if index >= len(self._dtypes) or rank > 32 or math.prod(filter(None, shape)) >> 56:
            raise CorruptError("an array has an impossible header")
        dtype = dtype_at(self._dtypes, index)
        if math.prod(shape) * dtype.itemsize != len(data) - start:
            raise CorruptError("an array's shape does not match its bytes")
        return np.frombuffer(bytearray(memoryview(data)[start:]), dtype).reshape(shape)

    def can_serialize(self, item: Any) -> bool:
        return self._is_kind(item) and (item.ndim > 1 or (item.ndim == 0 and self._name == "tensor"))


class TensorSerializer(NumpySerializer):
    """`deserialize` gives a NumPy array."""

    _name, _dtypes = "tensor", TORCH_DTYPES


class PickleSerializer(Serializer):
    """`deserialize` reads the pickle as data, unless `allow_pickle`."""

    def __init__(self, *, allow_pickle: bool = False) -> None:
        self._allow_pickle = allow_pickle

    def serialize(self, item: Any) -> Serialized:
        return pickle.dumps(item), None

    def deserialize(self, data: bytes) -> Any:
        return read_pickle(data, allow_pickle=self._allow_pickle)

    def can_serialize(self, item: Any) -> bool:
        return True


# In the order in which litdata tries them.
SERIALIZERS: dict[str, Serializer] = {
    "str": StringSerializer(),
    "bool": BooleanSerializer(),
    "int": IntegerSerializer(),
    "float": FloatSerializer(),
    "video": VideoSerializer(),
    "tifffile": TIFFSerializer(),
    "file": FileSerializer(),
    "pil": PILSerializer(),
    "jpeg": JPEGSerializer(),
    "jpeg_array": JPEGArraySerializer(),
    "bytes": BytesSerializer(),
    "no_header_numpy": NoHeaderNumpySerializer(),
    "numpy": NumpySerializer(),
    "no_header_tensor": NoHeaderTensorSerializer(),
    "tensor": TensorSerializer(),
    "pickle": PickleSerializer(),
}
