"""Files that the original libraries write. As a program, it writes them to a folder, such as tests/golden."""

import decimal
import gzip
import io
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import torch
import webdataset
from array_record.python.array_record_module import ArrayRecordWriter
from streaming import MDSWriter


def picture(i):
    return PIL.Image.fromarray(np.full((3, 4, 3), 10 * i, np.uint8))


def picture_file(i, format):
    picture(i).save(file := io.BytesIO(), format)
    return file.getvalue()


def tar_sample(i):
    return {
        "__key__": f"part.one/{'long' * 30 * (i == 1)}é{i}",
        "txt": f"récord {i}",
        "cls": i,
        "json": {"tags": ["a", None], "$bytes": i},
        "only.json": {"$bytes": "YQ=="},
        "mp": {"n": i, "b": b"x"},
        "cbor": [i, 0.5],
        "npy": np.arange(6, dtype=np.int16).reshape(2, 3).T + i,
        "npz": {"a": np.float32([i])},
        "ten": [np.float32([[i, 1]]), np.uint8([])],
        "pyd": {"pair": (i, np.ones(2))},
        "pth": {"weights": torch.arange(6.0).reshape(2, 3).T + i, "half": torch.ones(2, dtype=torch.bfloat16)},
        "seg.png": picture_file(i, "PNG"),
        "JPG": picture_file(i, "JPEG"),
        "notes.txt.gz": "packed",
        "bin": bytes([i]),
    }


def write_tar(path, count=2):
    with webdataset.TarWriter(str(path)) as writer:
        for i in range(count):
            writer.write(tar_sample(i))


def mds_sample(i):
    """Each field's encoding and value."""
    return {
        "bytes": ("bytes", bytes([i])),
        "str": ("str", f"récord {i}"),
        "int": ("int", -i),
        **{name: (name, np.dtype(name).type(i)) for name in ("uint8", "int16", "uint64", "float16", "float64")},
        "str_int": ("str_int", 2**70 + i),
        "str_float": ("str_float", i / 3),
        "str_decimal": ("str_decimal", decimal.Decimal(i) / 8),
        "json": ("json", {"list": [i, None], "x": float("inf")}),
        "any_array": ("ndarray", np.arange(1 + i, dtype=["int8", "float32"][i % 2])),
        "typed_array": ("ndarray:uint16", np.arange(2 + 260 * (i % 2), dtype=np.uint16).reshape(-1, 2)),
        "fixed_array": ("ndarray:float32:2,2", np.full((2, 2), i, np.float32)),
        "jpeg": ("jpeg", picture(i)),
        "png": ("png", picture(i)),
        "pil": ("pil", picture(i)),
        **{f"{kind}s": (f"list[{kind}]", [picture(i)] * (i % 3)) for kind in ("jpeg", "png", "pil")},
        "jpeg_array": ("jpeg_array", [picture_file(i, "JPEG")]),
        "pkl": ("pkl", {"pair": (i, np.ones(2))}),
    }


def write_mds(path, count=3, **options):
    columns = {name: encoding for name, (encoding, _) in mds_sample(0).items()}
    with MDSWriter(out=str(path), columns=columns, **options) as writer:
        for i in range(count):
            writer.write({name: value for name, (_, value) in mds_sample(i).items()})


def write_array_record(path, payloads, options):
    writer = ArrayRecordWriter(str(path), options)
    for payload in payloads:
        writer.write(payload)
    writer.close()


def main(folder):
    for name in ("webdataset", "arrayrecord"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    write_tar(folder / "webdataset/kinds.tar.gz")
    write_mds(folder / "mds/plain", hashes=["sha1", "xxh64"], size_limit=9000)
    for codec in ("zstd:7", "gz", "bz2", "br", "snappy"):
        write_mds(folder / "mds" / codec.partition(":")[0], compression=codec)
    # These are mostly padding, so they are kept packed.
    for options in ("uncompressed", "zstd", "brotli", "snappy", "transpose"):
        path = folder / f"arrayrecord/{options}.array_record"
        write_array_record(path, [bytes([i]) * (i * 1000) for i in range(20)], f"group_size:3,{options}")
        path.with_suffix(".packed").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
        path.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
