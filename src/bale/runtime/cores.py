"""Counts the CPU cores that this process may use."""

import contextlib
import functools
import math
import os
import posixpath


def core_count() -> int:
    """Return the number of usable cores, given the process's CPU affinity and any container's quota."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(visible, cpu_quota() or visible)


def reading_threads() -> int:
    """Return the default number of reading threads. More than a few only wait for the GIL, and each holds memory."""
    return min(core_count(), 4)


@functools.cache
def cpu_quota(root: str = "") -> int | None:
    """Return the smallest CPU quota, in cores, of this process's control group and its ancestors, or None.

    A container sees all the cores of its host, so only the quota tells how many it can keep busy.
    """
    quotas = []
    for line in _read_words(f"{root}/proc/self/cgroup"):
        controllers, _, group = line.partition(":")[2].partition(":")
        # cgroup v1 has a line for each set of controllers. cgroup v2 has one line, which names none.
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        while True:
            folder = f"{root}/sys/fs/cgroup/{controllers}{group}"
            with contextlib.suppress(ValueError):  # A group without a quota has "max" or -1, or lacks the files.
                quota, period = (int(word) for name in names for word in _read_words(f"{folder}/{name}"))
                if quota > 0:
                    quotas.append(math.ceil(quota / period))
            if group == posixpath.dirname(group):
                break
            group = posixpath.dirname(group)
    return min(quotas, default=None)


def _read_words(path: str) -> list[str]:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read()).split()
    except OSError:
        return []
