"""litdata's `Serializer` interface and its sixteen classic serializers, for `serializers=` or for direct use.

`SERIALIZERS` maps each name to an instance, in the order in which litdata tries them.
"""

from bale.formats.litdata.serializers import (
    SERIALIZERS,
    BooleanSerializer,
    BytesSerializer,
    FileSerializer,
    FloatSerializer,
    IntegerSerializer,
    JPEGArraySerializer,
    JPEGSerializer,
    NoHeaderNumpySerializer,
    NoHeaderTensorSerializer,
    NumericSerializer,
    NumpySerializer,
    PickleSerializer,
    PILSerializer,
    Serializer,
    StringSerializer,
    TensorSerializer,
    TIFFSerializer,
    VideoSerializer,
)

__all__ = [
    "SERIALIZERS",
    "BooleanSerializer",
    "BytesSerializer",
    "FileSerializer",
    "FloatSerializer",
    "IntegerSerializer",
    "JPEGArraySerializer",
    "JPEGSerializer",
    "NoHeaderNumpySerializer",
    "NoHeaderTensorSerializer",
    "NumericSerializer",
    "NumpySerializer",
    "PILSerializer",
    "PickleSerializer",
    "Serializer",
    "StringSerializer",
    "TIFFSerializer",
    "TensorSerializer",
    "VideoSerializer",
]

# Make reprs and pickles name this public module instead of the internal one.
for _name in __all__[1:]:
    globals()[_name].__module__ = __name__
