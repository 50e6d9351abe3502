"""Pretrain a tiny language model on a packed mix of two corpora, with a stop and a change of batch size in between."""

import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
import torch

import bale

VOCABULARY, EOS = 32, 0


def write_corpus(path: Path, step: int) -> None:
    """Documents that count in steps."""
    lengths = np.random.default_rng(step).integers(2, 90, 400)
    bale.write(path, ({"tokens": (np.arange(n) * step + n) % (VOCABULARY - 1) + 1, "length": n} for n in lengths))


def main(folder: Path) -> tuple[float, float]:
    write_corpus(folder / "web.parquet", 1)
    write_corpus(folder / "code.bale", 2)
    web = bale.open(folder / "web.parquet").filter(lambda batch: batch["length"] > 9, fields=["length"], batched=True)
    corpora = [web, bale.open(folder / "code.bale")]
    packed = [corpus.shuffle(1).pack("tokens", 64, method="fit", eos=EOS) for corpus in corpora]
    mixed = bale.mix(packed, [0.8, 0.2], length=800)

    torch.manual_seed(0)
    model = torch.nn.Embedding(VOCABULARY, VOCABULARY)
    optimizer, losses, state = torch.optim.Adam(model.parameters(), 0.2), [], None
    for batch_size, steps in ((8, 20), (16, None)):
        loader = bale.Loader(mixed, batch_size, arrays="torch")
        if state:
            loader.load_state_dict(state)
        for batch in islice(loader, steps):
            tokens, segments = batch["tokens"], batch["segment_ids"]
            has_next = (segments[:, :-1] == segments[:, 1:]) & (segments[:, 1:] > 0)
            loss = torch.nn.functional.cross_entropy(model(tokens[:, :-1][has_next]), tokens[:, 1:][has_next])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        state = loader.state_dict()
    return losses[0], losses[-1]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print("The loss went from {:.2f} to {:.2f}".format(*main(Path(folder))))
