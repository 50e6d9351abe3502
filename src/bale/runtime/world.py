"""Which rank this process is, and how many ranks there are."""

import os
import sys

# The variables in which launchers say how many tasks they started. `sbatch` alone sets only SLURM_NTASKS, and runs
# its script once.
_LAUNCHERS = {"SLURM_STEP_NUM_TASKS": "srun", "OMPI_COMM_WORLD_SIZE": "mpirun", "PMI_SIZE": "mpirun"}


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    if text and not text.lstrip("-").isdecimal():
        raise ValueError(f"The environment variable {variable} must be a number, not {text!r}")
    return int(text) if text else None


def _rank_in_environment() -> int | None:
    if (rank := _number("RANK")) is not None:
        return rank
    # Lightning's launcher gives only the rank within the node.
    local, node, each = _number("LOCAL_RANK"), _number("NODE_RANK"), _number("LOCAL_WORLD_SIZE")
    if local is None or not node:
        return local
    return None if each is None else node * each + local


def _detect() -> tuple[int | None, int | None]:
    """The rank and the number of ranks, as far as a framework or the environment gives them."""
    torch = sys.modules.get("torch.distributed")
    if torch and torch.is_available() and torch.is_initialized():
        return torch.get_rank(), torch.get_world_size()
    # Asking JAX for the process count starts its backend, after which it can no longer become distributed.
    jax = sys.modules.get("jax")
    if jax and getattr(jax.distributed, "is_initialized", bool)():
        return jax.process_index(), jax.process_count()
    world_size = _number("WORLD_SIZE")
    return _rank_in_environment() if world_size else _number("RANK"), world_size


def _refuse_unknown_tasks() -> None:
    for variable, launcher in _LAUNCHERS.items():
        if (tasks := _number(variable) or 1) > 1:
            raise ValueError(
                f"{launcher} started {tasks} tasks, but there is no process group, so each would get all the data. "
                "Initialize torch.distributed or jax.distributed first, or pass rank= and world_size=. "
                "If the tasks are independent runs, pass world_size=1"
            )


def refuse_data_loader_worker() -> None:
    data = sys.modules.get("torch.utils.data")
    if data and data.get_worker_info() is not None:
        raise RuntimeError(
            "A bale.Loader cannot run in a worker of torch's DataLoader, where every worker would repeat the same "
            "batches. Iterate the Loader directly, with workers= if the transform needs processes"
        )


class World:
    """Detects the ranks again at each use, since frameworks start their processes after a Loader has been made."""

    def __init__(self, rank: int | None, world_size: int | None) -> None:
        self._rank, self._size = rank, world_size
        self._detected: tuple[int | None, int | None] = None, None
        if rank is not None and world_size is not None:
            self.rank_and_size()
        else:
            self._detected = _detect()

    @property
    def known_size(self) -> int | None:
        if self._rank is None or self._size is None:
            detected = _detect()
            # A process group that has been destroyed since still counts.
            if (detected[1] or 1) > 1 or self._detected[1] is None:
                self._detected = detected
        return self._detected[1] if self._size is None else self._size

    @property
    def size(self) -> int:
        if (size := self.known_size) is None:
            _refuse_unknown_tasks()
        return 1 if size is None else size

    def rank_and_size(self) -> tuple[int, int]:
        size = self.size
        rank = self._rank if self._rank is not None else 0 if size == 1 else self._detected[0]
        if rank is None and (rank := _detect()[0]) is None:
            raise ValueError(f"world_size is {size}, but nothing tells the rank. Pass rank=")
        if not 0 <= rank < size:
            raise ValueError(f"rank {rank} does not lie within a world_size of {size}")
        return rank, size
