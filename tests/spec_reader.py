"""A reader written from the specifications in docs/ alone. It uses an independent MessagePack library, and no bale."""

import math
import struct

import ml_dtypes
import msgpack
import numpy as np

DTYPES = dict(enumerate(["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]))
DTYPES |= {32: ml_dtypes.bfloat16, 33: ml_dtypes.float8_e4m3fn}
UNITS = ["generic", "Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as"]


def dtype_of(code, parameter):
    if code < 64:
        return np.dtype(DTYPES[code])
    if code < 66:
        return np.dtype(f"{'SU'[code - 64]}{parameter}")
    return np.dtype(f"{'Mm'[code - 66]}8[{parameter // 16}{UNITS[parameter % 16]}]")


def read_message(message, make_object, make_tensor):
    assert message[:4] == b"\xc1B\x01\x00"
    end = 12 + int.from_bytes(message[4:12], "little")

    def data(size):
        nonlocal end
        start = end + -end % (64 if size >= 1024 else 8)
        assert not any(message[end:start])
        end = start + size
        return message[start:end]

    def integers(payload):
        unpacker = msgpack.Unpacker()
        unpacker.feed(payload)
        return list(unpacker)

    def array(code, flags, shape):
        dtype = dtype_of(code, shape.pop(0) if code >= 64 else 0)
        dtype = dtype.newbyteorder(">") if flags & 2 else dtype
        stored = [dtype, *map(np.dtype, ("u1", "u2", "u4"))][flags >> 3]
        values = np.frombuffer(data(math.prod(shape) * stored.itemsize), stored).astype(dtype)
        values = values.reshape(shape, order="F" if flags & 1 else "C")
        return make_tensor(values) if flags & 4 else values

    def extension(kind, payload):
        if kind <= 3:
            return (tuple, set, frozenset)[kind - 1](unpack(payload))
        if kind == 8:
            blob = data(*integers(payload[1:]))
            return blob.decode() if payload[0] else blob
        return {
            4: lambda: int.from_bytes(payload, "little", signed=True),
            5: lambda: complex(*struct.unpack("<dd", payload)),
            6: lambda: array(payload[0], payload[1], integers(payload[2:])),
            7: lambda: np.frombuffer(payload[1:], DTYPES[payload[0]])[0],
            9: lambda: named(*unpack(payload)),
        }[kind]()

    def named(name, state):
        simple = {"bale.bytearray": bytearray, "bale.str_": np.str_, "bale.bytes_": np.bytes_}
        if name == "bale.str":
            return state.decode("utf-8", "surrogatepass")
        if name == "bale.scalar":
            return np.frombuffer(state[2], dtype_of(*state[:2]))[0]
        return simple[name](state) if name in simple else make_object(name, state)

    def unpack(structure):
        return msgpack.unpackb(structure, ext_hook=extension, strict_map_key=False)

    value = unpack(message[12:end])
    assert end == len(message)
    return value
