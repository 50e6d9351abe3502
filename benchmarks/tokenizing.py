"""Tokenizing a corpus with `build`, beside `datasets.map`, and its memory on ten times the corpus."""

import os
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import tokenizers

import bale
from bale.runtime.cores import core_count
from benchmarks.everyday import documents
from benchmarks.harness import Results, memory_backed_folder, peak_megabytes, race

DOCUMENTS = 12_000

# One process does all the work, so that its peak covers reading, the function and writing.
COUNT_WORDS = """
import bale
count = lambda batch: {{"text": batch["text"], "words": [text.count(" ") for text in batch["text"]]}}
bale.build({dest!r}, count, bale.open({source!r}), workers=1, batched=True, overwrite=True)
"""


def tokenize(tokenizer: Any, batch: Any) -> dict[str, Any]:
    return {"tokens": [np.array(encoding.ids, np.uint16) for encoding in tokenizer.encode_batch(list(batch["text"]))]}


def with_bale(source: Path, function: Any, output: Path) -> None:
    bale.build(output / "tokens.bale", function, bale.open(source), batched=True)


def with_datasets(source: Path, function: Any, output: Path) -> None:
    loaded = datasets.Dataset.from_json(str(source), cache_dir=str(output))
    loaded.map(function, batched=True, num_proc=core_count(), remove_columns=loaded.column_names)


def measure(folder: Path, results: Results) -> None:
    records, tokenizer, output = documents(DOCUMENTS), tokenizers.ByteLevelBPETokenizer(), folder / "output"
    tokenizer.train_from_iterator([record["text"] for record in records[:3000]], show_progress=False)
    for name in ("corpus.jsonl", "corpus.jsonl.gz"):
        bale.write(folder / name, records)
        arguments = folder / name, partial(tokenize, tokenizer), output
        jobs = {"bale": partial(with_bale, *arguments), "datasets": partial(with_datasets, *arguments)}
        times = race(jobs, before=partial(shutil.rmtree, output, ignore_errors=True))
        results.ratio("Tokenizing", name.removeprefix("corpus"), times, "datasets")

    peaks = []
    for copies in (3, 30):
        source = folder / f"copies-{copies}.jsonl.gz"
        source.write_bytes((folder / "corpus.jsonl.gz").read_bytes() * copies)
        peaks.append(peak_megabytes(COUNT_WORDS.format(dest=str(output / "words.bale"), source=str(source))))
    results.amount("Tokenizing, memory", "10 times the corpus", peaks[1] - peaks[0], "MB more", 40)


if __name__ == "__main__":
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # Both sides have a process for each core.
    datasets.disable_progress_bars()
    with memory_backed_folder() as folder:
        measure(folder, Results())
