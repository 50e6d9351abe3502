"""The guide to language models and the pretraining example, with the real tokenizers, transformers and TRL."""

import gzip
import json
import re
import runpy
from itertools import islice
from pathlib import Path

import datasets
import numpy as np
import torch

import bale

ROOT = Path(__file__).parents[2]
WORDS = {
    "web": ["the", "quick", "brown", "fox", "jumps", "over", "a", "lazy", "dög"],
    "code": ["def", "f", "(", "x", ")", ":", "return", "x", "+", "1"],
}


def text(name, number):
    return " ".join([str(number), *(WORDS[name] * 20)[: 3 + number * 37 % 150]])


def test_the_guide_runs_from_json_lines_to_a_resumed_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    for name in WORDS:
        with gzip.open(f"{name}.jsonl.gz", "wt") as file:
            file.writelines(json.dumps({"text": text(name, i % 200), "line": i}) + "\n" for i in range(300))
    turns = ({"user": text("web", i), "assistant": text("code", i)} for i in range(40))
    chats = [{"messages": [{"role": role, "content": said} for role, said in chat.items()]} for chat in turns]
    bale.write("chats.jsonl", chats)
    torch.manual_seed(0)

    guide = {"__name__": "__main__"}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs/language-models.md").read_text(), re.DOTALL):
        if "checkpoint.pt" in block:
            record_steps(guide, resumed := [])
        exec(block, guide)

    decode, losses = guide["tokenizer"].decode, guide["losses"]
    for name in WORDS:
        stored = [decode(record["tokens"].tolist()) for record in bale.open(f"{name}.bale")]
        assert stored == [text(name, i) for i in range(200)]
    assert len(losses) == 25
    assert losses[-1] < losses[0] / 2
    torch.testing.assert_close(resumed[:5], list(islice(guide["make_loader"](), 20, 25)))

    padded = resumed[5:-1]
    assert max(batch["input_ids"].numel() for batch in padded) <= 1024
    answers = [decode(row[row >= 0].tolist()).strip() for batch in padded for row in batch["labels"]]
    assert sorted(answers) == sorted(text("code", i) for i in range(40))

    assert (guide["trained"].global_step, guide["tuned"].global_step) == (2, 2)
    assert np.isfinite([guide["trained"].training_loss, guide["tuned"].training_loss]).all()
    assert list(guide["trainer"].train_dataset["messages"]) == [chat["messages"] for chat in guide["splits"]["train"]]


def record_steps(guide, seen):
    train_step = guide["train_step"]

    def recording(arguments):
        seen.append(arguments)
        return train_step(arguments)

    guide["train_step"] = recording


def test_the_example_lowers_its_loss(tmp_path):
    first, last = runpy.run_path(str(ROOT / "examples/pretrain.py"))["main"](tmp_path)
    assert last < first / 2
