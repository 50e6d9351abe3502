"""litdata's serializer interface and the sixteen serializers of litdata 0.2.64, which write the same bytes."""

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
from bale.values.image import Image, is_pil_image, original_file_bytes
from bale.values.tensors import dtype_from_name, is_tensor, tensor_to_array
from bale.values.video import Video

# A leaf identifies its dtype by an index into one of these tables. The torch table repeats names that have aliases.
_COMMON_DTYPES = "int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
NUMPY_DTYPES = f"{_COMMON_DTYPES} complex64 complex128 bool".split()
OLD_NUMPY_DTYPES = f"{_COMMON_DTYPES} float128 complex64 complex128 complex256 bool".split()
_TORCH_NAMES = (
    "float32 float32 float64 float64 complex64 complex64 complex128 complex128 float16 float16 bfloat16 uint8 int8 "
    "int16 int16 int32 int32 int64 int64 bool uint16"
)
TORCH_DTYPES = _TORCH_NAMES.split()
VIDEO_SUFFIXES = ("mp4", "ogv", "mjpeg", "avi", "mov", "h264", "mpg", "webm", "wmv")

# A leaf's bytes, and optionally its name in `data_format`.
Serialized = tuple[bytes, str | None]


def dtype_from_index(table: list[str], index: int | str) -> np.dtype[Any]:
    try:
        return dtype_from_name(table[int(index)])
    except (IndexError, TypeError, ValueError):
        raise FormatError(f"an array has the dtype index {index}, which is not a known numeric dtype") from None


def dtype_index(table: list[str], dtype: np.dtype[Any]) -> int | None:
    """Return the index of `dtype` in `table`, or None. If a name appears twice, litdata writes the later index."""
    if dtype.name not in table or not dtype.isnative:
        return None
    return len(table) - 1 - table[::-1].index(dtype.name)


def _is_file(item: Any, suffixes: tuple[str, ...]) -> bool:
    return isinstance(item, str) and item.lower().rpartition(".")[2] in suffixes and os.path.isfile(item)


def _unpack(encoding: str, data: bytes, offset: int = 0) -> tuple[Any, ...]:
    try:
        return struct.unpack_from(encoding, data, offset)
    except struct.error:
        raise CorruptError("a leaf is shorter than its header") from None


class Serializer(ABC):
    """The interface for storing one type of leaf, which is a single value inside a LitData record.

    Any object with these methods works as a serializer, including one that was written for litdata.

    Examples:
        >>> from fractions import Fraction
        >>> class FractionSerializer(bale.litdata.Serializer):
        ...     def serialize(self, item):
        ...         return str(item).encode(), None
        ...     def deserialize(self, data):
        ...         return Fraction(data.decode())
        ...     def can_serialize(self, item):
        ...         return isinstance(item, Fraction)
        >>> serializers = {"fraction": FractionSerializer()}
        >>> bale.write("shares", [{"share": Fraction(1, 3)}], format="litdata", serializers=serializers)
        1
        >>> bale.open("shares", serializers=serializers)[0]
        {'share': Fraction(1, 3)}
    """

    @abstractmethod
    def serialize(self, item: Any) -> Serialized:
        """Encode a leaf.

        Args:
            item: A value that this serializer can store.

        Returns:
            The leaf's bytes, and its name in the dataset's `data_format`. A name of None stands for the name that the
            serializer is registered under.

        Examples:
            >>> bale.litdata.StringSerializer().serialize("cat")
            (b'cat', None)
        """

    @abstractmethod
    def deserialize(self, data: bytes) -> Any:
        """Decode a leaf.

        Args:
            data: The bytes that `serialize` returned.

        Examples:
            >>> bale.litdata.StringSerializer().deserialize(b"cat")
            'cat'
        """

    @abstractmethod
    def can_serialize(self, item: Any) -> bool:
        """Return whether this serializer should be used for a value.

        Args:
            item: A leaf of a record.

        Examples:
            >>> bale.litdata.StringSerializer().can_serialize(3)
            False
        """

    def setup(self, data_format: str) -> None:  # noqa: B027
        """Prepare to read leaves. This is called before `deserialize`.

        Args:
            data_format: The leaf's name in the dataset's `data_format`, as `serialize` returned it.

        Examples:
            >>> serializer = bale.litdata.NoHeaderNumpySerializer()
            >>> data, name = serializer.serialize(np.arange(3))
            >>> serializer.setup(name)
            >>> serializer.deserialize(data)
            array([0, 1, 2])
        """


class StringSerializer(Serializer):
    """Stores text as UTF-8. It declines the path of an existing file, so that a later serializer can take the path.

    Examples:
        >>> serializer = bale.litdata.StringSerializer()
        >>> data, name = serializer.serialize("cat")
        >>> serializer.deserialize(data)
        'cat'
    """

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
    """Stores a number as a NumPy scalar. A subclass must add `can_serialize`.

    Args:
        dtype: The NumPy scalar type to store.

    Examples:
        >>> serializer = bale.litdata.NumericSerializer(np.int16)
        >>> data, name = serializer.serialize(7)
        >>> serializer.deserialize(data)
        np.int16(7)
    """

    def __init__(self, dtype: type) -> None:
        self.dtype, self.size = dtype, np.dtype(dtype).itemsize

    def serialize(self, item: Any) -> Serialized:
        """Return the number's bytes, and None as the leaf's name.

        Args:
            item: A number that fits the serializer's type.

        Examples:
            >>> bale.litdata.NumericSerializer(np.uint8).serialize(65)
            (b'A', None)
        """
        try:
            return self.dtype(item).tobytes(), None
        except OverflowError:
            raise SchemaError(f"{item!r:.40} does not fit {self.dtype.__name__}") from None

    def deserialize(self, data: bytes) -> Any:
        """Decode a number.

        Args:
            data: The bytes that `serialize` returned.

        Examples:
            >>> bale.litdata.NumericSerializer(np.uint8).deserialize(b"A")
            np.uint8(65)
        """
        if len(data) != self.size:
            raise CorruptError("a number has the wrong size")
        return np.frombuffer(data, self.dtype)[0]


class _PythonNumberSerializer(NumericSerializer, Serializer):
    """Stores a Python number of type `_type` with the `struct` format `_encoding`."""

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
    """Stores a bool in one byte.

    Examples:
        >>> serializer = bale.litdata.BooleanSerializer()
        >>> data, name = serializer.serialize(True)
        >>> serializer.deserialize(data)
        True
    """

    _encoding, _type = "<?", bool


class IntegerSerializer(_PythonNumberSerializer):
    """Stores an int as a little-endian 64-bit integer.

    Examples:
        >>> serializer = bale.litdata.IntegerSerializer()
        >>> data, name = serializer.serialize(7)
        >>> serializer.deserialize(data)
        7
    """

    _encoding, _type = "<q", int


class FloatSerializer(_PythonNumberSerializer):
    """Stores a float as a little-endian double.

    Examples:
        >>> serializer = bale.litdata.FloatSerializer()
        >>> data, name = serializer.serialize(0.5)
        >>> serializer.deserialize(data)
        0.5
    """

    _encoding, _type = "<d", float


class BytesSerializer(Serializer):
    """Stores bytes unchanged.

    Examples:
        >>> serializer = bale.litdata.BytesSerializer()
        >>> data, name = serializer.serialize(b"abc")
        >>> serializer.deserialize(data)
        b'abc'
    """

    def serialize(self, item: bytes) -> Serialized:
        return item, None

    def deserialize(self, data: bytes) -> bytes:
        return bytes(data)

    def can_serialize(self, item: Any) -> bool:
        return isinstance(item, bytes)


class FileSerializer(BytesSerializer):
    """Stores the contents of the file at a path. It is never chosen automatically.

    Examples:
        >>> data, name = bale.litdata.FileSerializer().serialize("photo.jpg")
        >>> name
        'file:jpg'
    """

    def serialize(self, item: Any) -> Serialized:
        with open(os.fspath(item), "rb") as file:
            return file.read(), f"file:{os.path.splitext(item)[1][1:].lower()}"

    def can_serialize(self, item: Any) -> bool:
        return False


class VideoSerializer(Serializer):
    """Stores a video file. `serialize` takes a `Video` or a path, and `deserialize` returns a `Video`.

    Examples:
        >>> serializer = bale.litdata.VideoSerializer()
        >>> data, name = serializer.serialize("clip.mp4")
        >>> serializer.deserialize(data).format
        'mp4'
    """

    def serialize(self, item: Any) -> Serialized:
        if isinstance(item, Video):
            return item.data, f"video:{item.format}"
        return Video.from_file(item).data, f"video:{os.fspath(item).rpartition('.')[2].lower()}"

    def deserialize(self, data: bytes) -> Video:
        return Video(data)

    def can_serialize(self, item: Any) -> bool:
        return isinstance(item, Video) or _is_file(item, VIDEO_SUFFIXES)


class TIFFSerializer(Serializer):
    """Stores a TIFF file. `serialize` takes an `Image` or a path, and `deserialize` returns an `Image`.

    Examples:
        >>> serializer = bale.litdata.TIFFSerializer()
        >>> data, name = serializer.serialize("scan.tiff")
        >>> serializer.deserialize(data).format
        'tiff'
    """

    def serialize(self, item: Any) -> Serialized:
        return (item if isinstance(item, Image) else Image.from_file(item)).data, None

    def deserialize(self, data: bytes) -> Image:
        return Image(data)

    def can_serialize(self, item: Any) -> bool:
        return item.format == "tiff" if isinstance(item, Image) else _is_file(item, ("tif", "tiff"))


class PILSerializer(Serializer):
    """Stores an image as raw pixels, without a palette.

    The pixels follow the width, the height and the length of the mode as u32 values, and the mode itself.

    Examples:
        >>> serializer = bale.litdata.PILSerializer()
        >>> data, name = serializer.serialize(bale.Image.from_file("photo.jpg"))
        >>> serializer.deserialize(data).format
        'raw'
    """

    def serialize(self, item: Any) -> Serialized:
        if not isinstance(item, Image) or not item._layout:
            image = item.to_pil() if isinstance(item, Image) else item
            if image.mode in ("P", "PA"):
                raise SchemaError("storing raw pixels would lose the image's palette. Convert the image to RGB first")
            item = Image._from_pixels(image.tobytes(), image.mode, *image.size)
        mode, width, height = item._layout
        return struct.pack("<III", width, height, len(mode)) + mode.encode() + item.data, None

    @classmethod
    def deserialize(cls, data: bytes) -> Image:
        width, height, length = _unpack("<III", data)
        if length > min(16, len(data) - 12):
            raise CorruptError("an image's mode is too long")
        return Image._from_pixels(data[12 + length :], str(data[12 : 12 + length], "latin1"), width, height)

    def can_serialize(self, item: Any) -> bool:
        return item.format == "raw" if isinstance(item, Image) else is_pil_image(item) and item.format != "JPEG"


class JPEGSerializer(Serializer):
    """Stores a JPEG's original file. Any other image, or a JPEG edited since it was opened, is encoded as JPEG.

    Examples:
        >>> serializer = bale.litdata.JPEGSerializer()
        >>> data, name = serializer.serialize(bale.Image.from_file("photo.jpg"))
        >>> serializer.deserialize(data).format
        'jpeg'
    """

    def serialize(self, item: Any) -> Serialized:
        if not isinstance(item, Image) and not is_pil_image(item):
            raise TypeError(f"Expected an image, not {type(item).__name__}")
        stored = item if isinstance(item, Image) else Image(original_file_bytes(item) or b"")
        if stored.format == "jpeg":
            return stored.data, None
        image = item.to_pil() if isinstance(item, Image) else item
        if image.format != "JPEG":
            image = image.convert("RGB")
        file = io.BytesIO()
        image.save(file, "JPEG", quality=100)
        return file.getvalue(), None

    def deserialize(self, data: bytes) -> Image:
        return Image(data)

    def can_serialize(self, item: Any) -> bool:
        return item.format == "jpeg" if isinstance(item, Image) else is_pil_image(item) and item.format == "JPEG"


def join_files(files: list[bytes]) -> bytes:
    """Return a u32 count, a u32 size for each file, and then the files."""
    return b"".join([struct.pack(f"<{len(files) + 1}I", len(files), *map(len, files)), *files])


class JPEGArraySerializer(Serializer):
    """Stores a list of JPEG images: a u32 count, a u32 size for each file, and then the files.

    Examples:
        >>> serializer = bale.litdata.JPEGArraySerializer()
        >>> data, name = serializer.serialize([bale.Image.from_file("photo.jpg")])
        >>> serializer.deserialize(data)[0].format
        'jpeg'
    """

    def serialize(self, item: Any) -> Serialized:
        return join_files([JPEGSerializer().serialize(image)[0] for image in item]), None

    def deserialize(self, data: bytes) -> list[Image]:
        [count] = _unpack("<I", data)
        sizes = _unpack(f"<{min(count, len(data))}I", data, 4)
        offset, images = 4 + 4 * count, []
        if offset + sum(sizes) != len(data):
            raise CorruptError("the sizes in a list of images do not add up to the leaf's size")
        for size in sizes:
            images.append(Image(data[offset : offset + size]))
            offset += size
        return images

    def can_serialize(self, item: Any) -> bool:
        return isinstance(item, list | tuple) and bool(item) and all(map(JPEGSerializer().can_serialize, item))


class _ArraySerializer(Serializer):
    """The base of the serializers for NumPy arrays and torch tensors."""

    _name: ClassVar[str] = "numpy"
    _dtypes: list[str] = NUMPY_DTYPES

    def _has_array_type(self, item: Any) -> bool:
        return type(item) in (np.ndarray, np.memmap) if self._name == "numpy" else is_tensor(item)

    def _array_and_index(self, item: Any) -> tuple[Array, int]:
        array = tensor_to_array(item) if is_tensor(item) else item
        index = dtype_index(self._dtypes, array.dtype)
        if index is None:
            raise SchemaError(f"LitData's {self._name} leaves cannot hold {array.dtype}")
        return array, index


class NoHeaderNumpySerializer(_ArraySerializer):
    """Stores the elements of a one-dimensional array. The leaf's name records the dtype.

    Examples:
        >>> serializer = bale.litdata.NoHeaderNumpySerializer()
        >>> data, name = serializer.serialize(np.arange(3))
        >>> serializer.setup(name)
        >>> serializer.deserialize(data)
        array([0, 1, 2])
    """

    _dtype: np.dtype[Any] | None = None

    def setup(self, data_format: str) -> None:
        self._dtype = dtype_from_index(self._dtypes, data_format.partition(":")[2])

    def serialize(self, item: Any) -> Serialized:
        array, index = self._array_and_index(item)
        return array.tobytes(), f"no_header_{self._name}:{index}"

    def deserialize(self, data: bytes) -> Array:
        if self._dtype is None:
            raise ValueError("Call setup() with the leaf's data_format before deserialize()")
        if len(data) % self._dtype.itemsize:
            raise CorruptError("an array's size in bytes is not a multiple of its element size")
        return np.frombuffer(bytearray(data), self._dtype)

    def can_serialize(self, item: Any) -> bool:
        return self._has_array_type(item) and item.ndim == 1


class NoHeaderTensorSerializer(NoHeaderNumpySerializer):
    """Stores the elements of a one-dimensional tensor. `deserialize` returns a NumPy array.

    Examples:
        >>> import torch
        >>> serializer = bale.litdata.NoHeaderTensorSerializer()
        >>> data, name = serializer.serialize(torch.arange(3))
        >>> serializer.setup(name)
        >>> serializer.deserialize(data)
        array([0, 1, 2])
    """

    _name, _dtypes = "tensor", TORCH_DTYPES


class NumpySerializer(_ArraySerializer):
    """Stores an array: the dtype's index, the rank and the shape as u32 values, and then the elements.

    Examples:
        >>> serializer = bale.litdata.NumpySerializer()
        >>> data, name = serializer.serialize(np.zeros((2, 3)))
        >>> serializer.deserialize(data).shape
        (2, 3)
    """

    def serialize(self, item: Any) -> Serialized:
        array, index = self._array_and_index(item)
        if max(array.shape, default=0) >= 2**32:
            raise SchemaError(f"LitData's {self._name} leaves cannot hold the shape {array.shape}")
        order = "<" if self._name == "numpy" else ">"
        return struct.pack(f"{order}{array.ndim + 2}I", index, array.ndim, *array.shape) + array.tobytes(), None

    def deserialize(self, data: bytes) -> Array:
        # A tensor's header is big-endian since litdata 0.2.57. Index 0 is never written, so a first byte of 0 means
        # big-endian.
        order = ">" if self._name == "tensor" and data[:1] == b"\0" else "<"
        index, rank = _unpack(f"{order}II", data)
        shape, start = _unpack(f"{order}{min(rank, 32)}I", data, 8), 8 + 4 * rank
        if index >= len(self._dtypes) or rank > 32 or math.prod(filter(None, shape)) >> 56:
            raise CorruptError("an array has an invalid header")
        dtype = dtype_from_index(self._dtypes, index)
        if math.prod(shape) * dtype.itemsize != len(data) - start:
            raise CorruptError("an array's shape does not match its size in bytes")
        return np.frombuffer(bytearray(memoryview(data)[start:]), dtype).reshape(shape)

    def can_serialize(self, item: Any) -> bool:
        return self._has_array_type(item) and (item.ndim > 1 or (item.ndim == 0 and self._name == "tensor"))


class TensorSerializer(NumpySerializer):
    """Stores a tensor with its dtype and shape. `deserialize` returns a NumPy array.

    Examples:
        >>> import torch
        >>> serializer = bale.litdata.TensorSerializer()
        >>> data, name = serializer.serialize(torch.zeros(2, 3))
        >>> serializer.deserialize(data).shape
        (2, 3)
    """

    _name, _dtypes = "tensor", TORCH_DTYPES


class PickleSerializer(Serializer):
    """Stores any value as a pickle. By default, `deserialize` accepts only plain data and runs no code.

    Args:
        allow_pickle: Load any pickle. This can run any code, so use it only for trusted data.

    Examples:
        >>> serializer = bale.litdata.PickleSerializer()
        >>> data, name = serializer.serialize({1, 2})
        >>> serializer.deserialize(data)
        {1, 2}
    """

    def __init__(self, *, allow_pickle: bool = False) -> None:
        self._allow_pickle = allow_pickle

    def serialize(self, item: Any) -> Serialized:
        return pickle.dumps(item), None

    def deserialize(self, data: bytes) -> Any:
        return read_pickle(data, allow_pickle=self._allow_pickle)

    def can_serialize(self, item: Any) -> bool:
        return True


# The serializers, in the order in which litdata tries them.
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
