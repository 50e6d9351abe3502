"""Pretrain a tiny Llama on a packed mix of two corpora, with a stop and a change of batch size in between.

It needs torch and transformers.
"""

import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import transformers

import bale
from bale.integrations.huggingface import causal_lm, supports_packing

VOCABULARY, EOS = 32, 0


def write_corpus(path: Path, step: int) -> None:
    """Documents that count in steps."""
    lengths = np.random.default_rng(step).integers(2, 90, 400)
    documents = ((np.arange(n) * step + n) % (VOCABULARY - 1) + 1 for n in lengths)
    bale.write(path, ({"tokens": tokens.astype(np.uint16), "length": len(tokens)} for tokens in documents))


def main(folder: Path) -> tuple[float, float]:
    write_corpus(folder / "web.parquet", 1)
    write_corpus(folder / "code.bale", 2)
    web = bale.open(folder / "web.parquet").filter(lambda batch: batch["length"] > 9, fields=["length"], batched=True)
    corpora = [web, bale.open(folder / "code.bale")]
    packed = [corpus.shuffle(1).pack("tokens", 64, method="fit", eos=EOS) for corpus in corpora]
    mixed = bale.mix(packed, [0.8, 0.2], length=800)

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=VOCABULARY, **sizes))
    unpack = not supports_packing(model)
    optimizer, losses, state = torch.optim.AdamW(model.parameters(), 0.01), [], None
    for batch_size, steps in ((8, 20), (16, None)):
        loader = bale.Loader(mixed, batch_size)
        if state:
            loader.load_state_dict(state)
        for batch in islice(loader, steps):
            loss = model(**causal_lm(batch, "tokens", unpack=unpack)).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        state = loader.state_dict()
    return losses[0], losses[-1]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print("The loss went from {:.2f} to {:.2f}".format(*main(Path(folder))))
