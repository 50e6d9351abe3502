"""DocArray files beside docarray 0.21.1. Each side starts from, and ends with, its own kind of document."""

from pathlib import Path
from typing import Any

from docarray import Document, DocumentArray

import bale
from benchmarks import workloads
from benchmarks.harness import Results, drain, memory_backed_folder, race


def measure(path: Path, records: list[Any], documents: Any, results: Results, detail: str = "") -> None:
    protocol = path.suffix[1:]
    jobs = {"bale": lambda: bale.write(path, records), "docarray": lambda: documents.save_binary(str(path))}
    times = race(jobs, before=lambda: path.unlink(missing_ok=True))
    results.ratio("DocArray, writing", protocol + detail, times, "docarray")

    documents.save_binary(str(path))
    jobs = {"bale": lambda: [*iter(bale.open(path))], "docarray": lambda: DocumentArray.load_binary(str(path))}
    if not protocol.endswith("-array"):
        jobs["bale: streaming"] = lambda: drain(bale.open(path))
        jobs["docarray: streaming"] = lambda: drain(DocumentArray.load_binary(str(path), streaming=True))
    results.ratio("DocArray, reading", protocol + detail, race(jobs), "docarray")
    path.unlink()


def main() -> None:
    records = [
        {"id": str(row["id"]), "text": row["text"].decode(), "embedding": row["embedding"], "tags": {"split": "train"}}
        for row in workloads.records(workloads.columns("embeddings"))[: workloads.FEW_RECORDS]
    ]
    documents, results = DocumentArray(Document(**record) for record in records), Results()
    with memory_backed_folder() as folder:
        for protocol in ("protobuf", "protobuf-array", "pickle", "pickle-array"):
            measure(folder / f"docs.{protocol}", records, documents, results)
        for row, record in enumerate(records):
            record["tags"] = {"split": "train", "row": row, "kept": True, "parent": None, "spans": [{"start": row}]}
        documents = DocumentArray(Document(**record) for record in records)
        measure(folder / "docs.protobuf", records, documents, results, ", any tags")


if __name__ == "__main__":
    main()
