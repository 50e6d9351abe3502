"""`causal_lm` on real transformers models: a packed row gives the loss of its documents alone."""

from functools import partial

import numpy as np
import pytest
import torch
import transformers

import bale
from bale.integrations.huggingface import causal_lm, supports_packing

EOS, ROW = 49, 16
SIZES = {
    "vocab_size": 50,
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "initializer_range": 0.5,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": EOS,
}
LLAMA = {"intermediate_size": 32, "num_key_value_heads": 1, "head_dim": 8}
WINDOW = LLAMA | {"sliding_window": 3}
MIXED = WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}
PACKING = {
    "llama": LLAMA,
    "qwen2": MIXED | {"use_sliding_window": True},
    "qwen3": LLAMA,
    "mistral": WINDOW,
    "mixtral": WINDOW | {"num_local_experts": 2},
    "gemma2": MIXED,
    "gemma3_text": MIXED,
    "phi3": WINDOW,
    "olmo2": LLAMA,
    "gpt2": {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0},
    "gpt_neox": {"intermediate_size": 32},
}
NOT_PACKING = {
    "opt": {"ffn_dim": 32, "word_embed_proj_dim": 16, "init_std": 0.5},
    "falcon": {},
    "bloom": {},
    "mpt": {},
    "gpt_oss": MIXED | {"num_local_experts": 2, "num_experts_per_tok": 2},
    "llama4_text": LLAMA | {"intermediate_size_mlp": 16, "num_local_experts": 2, "attention_chunk_size": 4},
    "mamba": {"state_size": 4},
    "lfm2": LLAMA | {"layer_types": ["conv", "full_attention"]},
}


def model_of(name, attention="eager"):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **SIZES, **(PACKING | NOT_PACKING)[name])
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()


@pytest.fixture
def documents(tmp_path):
    rng, records = np.random.default_rng(0), []
    for length in (5, 9, 1, 21, 4, 2, 7):
        tokens, mask = rng.integers(1, EOS, length).astype(np.uint16), np.arange(length) >= length // 2
        records.append({"tokens": tokens, "loss_mask": mask, "labels": np.where(mask, tokens.astype(int), -100)})
    bale.write(tmp_path / "documents.bale", records)
    return bale.open(tmp_path / "documents.bale")


def batch_of(documents, method="fit"):
    return next(documents.pack("tokens", ROW, method=method, eos=EOS).batches(100))


def losses_alone(model, batch):
    """The loss at each token, when every segment is given to the model alone. It is NaN where there is no target."""
    losses = torch.full(batch["tokens"].shape, torch.nan)
    for row, segments in enumerate(batch["segment_ids"]):
        for segment in range(1, segments.max() + 1):
            where = np.flatnonzero(segments == segment)
            tokens = torch.tensor(batch["tokens"][row, where].astype(int))
            logits = model(tokens[None]).logits[0, :-1].float()
            losses[row, where[1:]] = torch.nn.functional.cross_entropy(logits, tokens[1:], reduction="none")
    return losses


def assert_same_loss(model, arguments, wanted, tolerance=1e-5):
    assert model(**arguments).loss.item() == pytest.approx(wanted.nanmean().item(), rel=tolerance)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("name", PACKING)
def test_packed_rows_have_the_loss_of_their_documents(name, attention, documents):
    model = model_of(name, attention)
    assert supports_packing(model)
    for method, is_training in (("fit", True), ("concat", False)):
        batch = batch_of(documents, method)
        assert len(batch["tokens"]) > 1
        assert (batch["segment_ids"] == 0).any()
        assert_same_loss(model.train(is_training), causal_lm(batch, "tokens"), losses_alone(model, batch))
    model.to(torch.bfloat16)
    assert supports_packing(model)
    assert_same_loss(model, causal_lm(batch, "tokens"), losses_alone(model, batch), 5e-3)


@pytest.mark.parametrize("name", NOT_PACKING)
def test_a_model_that_mixes_documents_is_noticed_and_gets_them_unpacked(name, documents):
    model, batch = model_of(name), batch_of(documents)
    assert not supports_packing(model)
    assert_same_loss(model, causal_lm(batch, "tokens", unpack=True), losses_alone(model, batch))


def test_gradients_are_those_of_the_documents_also_with_checkpointing(documents):
    model, batch = model_of("llama", "sdpa").train(), batch_of(documents)
    wanted = torch.autograd.grad(losses_alone(model, batch).nanmean(), list(model.parameters()))
    model.gradient_checkpointing_enable()
    assert supports_packing(model)
    assert model.training
    assert all(weight.grad is None for weight in model.parameters())
    model(**causal_lm(batch, "tokens")).loss.backward()
    torch.testing.assert_close([weight.grad for weight in model.parameters()], list(wanted), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("unpack", [False, True])
@pytest.mark.parametrize(("field", "eos"), [("loss_mask", True), ("labels", EOS)])
def test_a_loss_mask_or_packed_labels_choose_the_targets(field, eos, unpack, documents):
    model = model_of("llama", "sdpa")
    batch = next(documents.pack(["tokens", field], ROW, eos={"tokens": EOS, field: eos}).batches(100))
    wanted = losses_alone(model, batch)
    wanted[torch.from_numpy(batch[field] <= 0)] = torch.nan
    assert_same_loss(model, causal_lm(batch, "tokens", unpack=unpack), wanted)


@pytest.mark.parametrize("options", [{}, {"arrays": "torch"}, {"device": "cpu"}])
def test_the_loader_makes_the_arguments(options, documents):
    model, rows = model_of("llama"), documents.pack("tokens", ROW, method="fit", eos=EOS)
    [arguments] = bale.Loader(rows, 100, batch_transform=lambda batch, rng: causal_lm(batch, "tokens"), **options)
    assert_same_loss(model, arguments, losses_alone(model, batch_of(documents)))


def test_it_is_a_trainers_collator(documents, tmp_path):
    model, rows = model_of("llama", "sdpa"), documents.pack("tokens", ROW, method="fit", eos=EOS)
    wanted = losses_alone(model, batch_of(documents)).nanmean().item()

    def trainer(**options):
        arguments = transformers.TrainingArguments(tmp_path, max_steps=1, use_cpu=True, report_to=[], **options)
        return transformers.Trainer(model, arguments, partial(causal_lm, field="tokens"), train_dataset=rows)

    with pytest.raises(ValueError, match="remove_unused_columns=False"):
        trainer().train()
    assert trainer(remove_unused_columns=False).evaluate(rows)["eval_loss"] == pytest.approx(wanted, rel=1e-5)
    accumulating = trainer(remove_unused_columns=False, per_device_train_batch_size=2, gradient_accumulation_steps=2)
    assert accumulating.train().training_loss == pytest.approx(wanted, rel=1e-5)


def test_the_bounds_for_flash_attention_are_those_of_transformers_own_collator(documents):
    batch = next(documents[:2].pack("tokens", 7).batches(100))
    pieces = [{"input_ids": piece.tolist()} for piece in np.split(batch["tokens"].ravel(), [5, 7])]
    wanted = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True)(pieces)
    arguments = causal_lm(batch, "tokens")
    for name, value in wanted.items():
        torch.testing.assert_close(torch.as_tensor(arguments[name]).ravel(), torch.as_tensor(value).ravel())
