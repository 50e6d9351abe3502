"""A reader written from the specifications in docs/ alone. It uses an independent MessagePack library, and no bale."""

import math
import struct
import sys

import lz4.frame
import ml_dtypes
import msgpack
import numpy as np

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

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


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def read_frame(file, offset):
    marker, kind, codec, count, length, first, payload_crc, header_crc = struct.unpack_from("<2sBBIQQII", file, offset)
    padded = file[offset + 32 : offset + 32 + length + -length % 8]
    assert (marker, crc32c(padded)) == (b"\xba\x1e", payload_crc)
    assert crc32c(struct.pack("<Q", offset) + file[offset : offset + 28]) == header_crc
    return kind, count, first, [bytes, zstd.decompress, lz4.frame.decompress][codec](padded[:length])


def read_file(file):
    """The messages of the records, found through the index, and that of the metadata."""
    assert file[:16] == b"\x89bale\r\n\x1a\1\0\0\0" + struct.pack("<I", crc32c(file[:12]))
    kind, _, total, trailer = read_frame(file, len(file) - 64)
    identity, _, directory, metadata = struct.unpack("<12sB3xQQ", trailer)
    assert (kind, identity) == (7, file[:12])
    pages, messages = [], []
    while directory:
        directory, *entries = np.frombuffer(read_frame(file, directory)[3], "<u8").tolist()
        pages[:0] = entries[::3]
    for page in pages:
        kind, _, _, payload = read_frame(file, page)
        offsets = np.frombuffer(payload, "<u8").tolist()
        for offset in (offsets if kind == 4 else offsets[: len(offsets) // 2])[:-1]:
            kind, count, first, payload = read_frame(file, offset)
            assert first == len(messages)
            at = 0 if kind == 1 else 8 * count
            for size in [len(payload)] if kind == 1 else struct.unpack_from(f"<{count}Q", payload):
                messages.append(payload[at : at + size])
                at += size + -size % 8
    assert len(messages) == total
    return messages, metadata and read_frame(file, metadata)[3]
