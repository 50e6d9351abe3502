"""Which rank this process is, and of how many."""

import os
import sys
import warnings

from bale.errors import DataWarning

# Launchers that start several tasks, and where each says how many.
_LAUNCHERS = {
    "SLURM_STEP_NUM_TASKS": "SLURM",
    "SLURM_NTASKS": "SLURM",
    "OMPI_COMM_WORLD_SIZE": "MPI",
    "PMI_SIZE": "MPI",
}


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    if text and not text.lstrip("-").isdecimal():
        raise ValueError(f"the environment variable {variable} must be a number, not {text!r}")
    return int(text) if text else None


def _rank_in_environment() -> int | None:
    if (rank := _number("RANK")) is not None:
        return rank
    # Lightning's launcher tells only the place on the node.
    local, node, each = _number("LOCAL_RANK"), _number("NODE_RANK"), _number("LOCAL_WORLD_SIZE")
    if local is None or not node:
        return local
    return None if each is None else node * each + local


def _found() -> tuple[int | None, int]:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    world_size = _number("WORLD_SIZE")
    return _rank_in_environment() if world_size else _number("RANK"), 1 if world_size is None else world_size


class World:
    """It is looked for again at each use, since frameworks start their processes after a Loader has been made."""

    def __init__(self, rank: int | None, world_size: int | None) -> None:
        self._rank, self._size, self._found = (
            rank,
            world_size,
            (None, 1) if rank is not None and world_size else _found(),
        )
        self._has_warned = False
        if rank is not None and world_size is not None:
            self.place()

    @property
    def size(self) -> int:
        if self._rank is None or self._size is None:
            found = _found()
            self._found = found if found[1] != 1 else self._found
        return self._found[1] if self._size is None else self._size

    def place(self) -> tuple[int, int]:
        """The rank, and the number of ranks."""
        size = self.size
        rank = self._rank if self._rank is not None else 0 if size == 1 else self._found[0]
        if rank is None and (rank := _found()[0]) is None:
            raise ValueError(f"world_size is {size}, but nothing tells the rank. Pass rank=")
        if not 0 <= rank < size:
            raise ValueError(f"rank {rank} does not lie within a world_size of {size}")
        if size == 1 and self._size is None and not self._has_warned:
            self._warn_of_launcher()
        return rank, size

    def _warn_of_launcher(self) -> None:
        for variable, launcher in _LAUNCHERS.items():
            text = os.environ.get(variable, "")
            if text.isdecimal() and int(text) > 1:
                self._has_warned = True
                cause = f"{launcher} shows {text} tasks, but the Loader sees one, so each task gets all the data"
                advice = "Start torch.distributed first, or pass rank= and world_size="
                warnings.warn(f"{cause}. {advice}", DataWarning, stacklevel=4)
            if text:
                return
