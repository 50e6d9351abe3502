"""Runs one generation of docarray: `peer.py JOBS RESULTS`, both pickles. It is chosen by PYTHONPATH."""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

PROTOCOLS = ["protobuf", "pickle", "protobuf-array", "pickle-array"]
CODECS = ["", ".lz4", ".bz2", ".lzma", ".zlib", ".gzip"]


def run(version, jobs):
    """Each job is the name of a function below and its arguments."""
    paths = [str(Path(__file__).absolute().parents[2] / "tests"), *[f"{sys.prefix}/overlays/v2"] * (version == 2)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "jobs").write_bytes(pickle.dumps(jobs))
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
        subprocess.run(
            [sys.executable, __file__, "jobs", "results"], cwd=folder, env=environment, check=True, timeout=600
        )
        return pickle.loads(Path(folder, "results").read_bytes())


def document_v1(record):
    from docarray import Document
    from docarray.score import NamedScore

    fields = {
        name: list(map(document_v1, value)) if name in ("chunks", "matches") else value
        for name, value in record.items()
    }
    return Document(
        **fields | ({"scores": {k: NamedScore(**v) for k, v in fields["scores"].items()}} if "scores" in fields else {})
    )


def record_v1(document):
    record = {name: getattr(document, name) for name in document.non_empty_fields}
    for name in record.keys() & {"chunks", "matches"}:
        record[name] = list(map(record_v1, record[name]))
    if "scores" in record:
        record["scores"] = {name: record_v1(score) for name, score in record["scores"].items()}
    return {name: value for name, value in record.items() if isinstance(value, np.ndarray) or value not in ({}, [], 0)}


def save_v1(path, records):
    from docarray import DocumentArray

    DocumentArray(list(map(document_v1, records))).save_binary(str(path))


def load_v1(path):
    from docarray import DocumentArray

    return list(map(record_v1, DocumentArray.load_binary(str(path))))


def define_v2_classes():
    from docarray import BaseDoc, DocList
    from docarray.typing import NdArray

    global Part, Item

    class Part(BaseDoc):
        text: str

    class Item(BaseDoc):
        count: int
        data: bytes | None = None
        vector: NdArray | None = None
        meta: dict[str, Any]
        parts: DocList[Part]

    return DocList[Item]


def save_v2(path, records):
    from docarray import DocList

    items = define_v2_classes()
    parts = [DocList[Part]([Part(**part) for part in record["parts"]]) for record in records]
    items([Item(**{**record, "parts": part}) for record, part in zip(records, parts, strict=True)]).save_binary(
        str(path)
    )


def load_v2(path):
    records = []
    for item in define_v2_classes().load_binary(str(path)):
        record = {name: np.array(value) if name == "vector" else value for name, value in item if value is not None}
        records.append(
            {**record, "id": str(item.id), "parts": [{"id": str(part.id), "text": part.text} for part in item.parts]}
        )
    return records


def convert_v2_protobuf(records):
    from docarray.proto import DocListProto

    import bale

    items = define_v2_classes().from_protobuf(bale.docarray.to_protobuf(records, DocListProto))
    return bale.docarray.from_protobuf(items.to_protobuf())


if __name__ == "__main__":
    jobs = pickle.loads(Path(sys.argv[1]).read_bytes())
    Path(sys.argv[2]).write_bytes(pickle.dumps([globals()[name](*arguments) for name, *arguments in jobs]))
