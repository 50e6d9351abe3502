"""The arguments that `causal_lm` makes. interop/training gives them to real models."""

import numpy as np
import pytest
import torch
from support import run_python

import bale
from bale.integrations.huggingface import causal_lm


def batch(**fields):
    tokens, segments = np.uint16([[5, 6, 7, 60_000], [8, 9, 0, 0]]), np.int32([[1, 1, 2, 2], [1, 1, 0, 0]])
    return {"tokens": tokens, "segment_ids": segments} | {name: np.array(rows) for name, rows in fields.items()}


def as_lists(arguments):
    return {name: value.tolist() if torch.is_tensor(value) else value for name, value in arguments.items()}


@pytest.mark.parametrize("form", ["arrays", "tensors", "records"])
def test_documents_are_marked_for_every_kind_of_attention(form):
    given = {name: torch.from_numpy(column) if form == "tensors" else column for name, column in batch().items()}
    if form == "records":
        given = [{name: column[row] for name, column in given.items()} for row in range(2)]
    arguments = causal_lm(given, "tokens")
    assert {arguments[name].dtype for name in ("input_ids", "position_ids", "labels")} == {torch.int64}
    assert as_lists(arguments) == {
        "input_ids": [[5, 6, 7, 60_000], [8, 9, 0, 0]],
        "position_ids": [[0, 1, 0, 1], [0, 1, 0, 0]],
        "labels": [[-100, 6, -100, 60_000], [-100, 9, -100, -100]],
        "cu_seq_lens_q": [0, 2, 4, 6, 8],
        "cu_seq_lens_k": [0, 2, 4, 6, 8],
        "max_length_q": 2,
        "max_length_k": 2,
        "use_cache": False,
    }


def test_unpacking_gives_each_document_a_row():
    assert as_lists(causal_lm(batch(segment_ids=[[1, 2, 2, 2], [1, 1, 0, 0]]), "tokens", unpack=True)) == {
        "input_ids": [[5, 0, 0], [6, 7, 60_000], [8, 9, 0]],
        "attention_mask": [[1, 0, 0], [1, 1, 1], [1, 1, 0]],
        "labels": [[-100, -100, -100], [-100, 7, 60_000], [-100, 9, -100]],
        "use_cache": False,
    }


def test_labels_and_masks_combine_and_the_batch_is_left_alone():
    given = batch(labels=[[1, 2, 3, 4]] * 2, completion_mask=[[1, 0, 1, 1], [1] * 4], valid=[True, False])
    assert causal_lm(given, "tokens", loss_mask="valid")["labels"].tolist() == [[-100, -100, -100, 4], [-100] * 4]
    assert given["labels"].tolist() == [[1, 2, 3, 4]] * 2


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"tokens": np.ones((1, 2), int)}, "needs the segment_ids"),
        ({"segment_ids": np.ones((1, 2), int)}, "no field 'tokens'. Its fields are segment_ids"),
        ({"tokens": np.ones(2, int), "segment_ids": np.ones(2, int)}, r"Pass \[row\]"),
        (batch(tokens=np.ones((2, 4))), "'tokens' must hold an integer for each token"),
        (batch(labels=[1, 2]), "'labels' must hold an integer for each token"),
        (batch(loss_mask=np.full((2, 4), 0.5)), "must hold a 0 or a 1"),
        (batch(mask=np.ones((2, 4))), "Pass loss_mask='mask'"),
        (batch(valid=[True, False]), "Pass loss_mask='valid'"),
    ],
)
def test_a_batch_that_could_give_a_wrong_loss_is_refused(given, message):
    with pytest.raises(ValueError, match=message):
        causal_lm(given, "tokens")


def test_labels_that_were_packed_without_their_eos_are_refused():
    bale.write("a.bale", [{"tokens": [5, 6], "labels": [-100, 6]}])
    rows = bale.open("a.bale").pack(["tokens", "labels"], 4, eos={"tokens": 2})
    with pytest.raises(ValueError, match=r"Pass eos=\{'tokens': 2, 'labels': 2\}"):
        causal_lm(list(rows), "tokens")


def test_importing_loads_no_framework():
    code = "import sys, bale.integrations.huggingface; print(*{'torch', 'transformers', 'datasets'} & set(sys.modules))"
    assert run_python(code).stdout.strip() == ""
