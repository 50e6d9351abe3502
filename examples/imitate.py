"""Imitation learning on episodes in RLDS's layout: predict the next four actions from the last two observations."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

import bale


def demonstrate(number: int) -> dict[str, Any]:
    """A point that is steered towards a goal."""
    start, goal = np.random.default_rng(number).normal(size=(2, 2)).astype(np.float32)
    places = goal + (start - goal) * 0.8 ** np.arange(8 + number % 9, dtype=np.float32)[:, None]
    return {"goal": goal, "steps": {"observation": {"place": places}, "action": goal - places}}


def main(folder: Path) -> tuple[float, float]:
    # A real RLDS folder opens the same way: bale.open("bridge/1.0.0", split="train").
    bale.write(folder / "episodes.bale", map(demonstrate, range(200)))
    offsets = {"observation/place": [-1, 0], "action": range(4)}
    windows = bale.open(folder / "episodes.bale").windows("steps", offsets, keep=["goal"])

    torch.manual_seed(0)
    policy = torch.nn.Linear(6, 8)
    optimizer, losses = torch.optim.Adam(policy.parameters(), 0.05), []
    for batch in bale.Loader(windows, 32, shuffle=True, arrays="torch"):
        actions = policy(torch.cat([batch["observation/place"].flatten(1), batch["goal"]], 1)).view(-1, 4, 2)
        loss = (actions - batch["action"])[~batch["action_is_pad"]].square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses[0], losses[-1]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print("The loss went from {:.3f} to {:.3f}".format(*main(Path(folder))))
