"""How many cores this process may use."""

import contextlib
import functools
import math
import os
import posixpath


def core_count() -> int:
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(visible, cpu_quota() or visible)


def reading_threads() -> int:
    """More than a few only wait for the GIL, and each holds memory."""
    return min(core_count(), 4)


@functools.cache
def cpu_quota(root: str = "") -> int | None:
    """A container sees all of its host's cores, but its control group, or one above it, rations their time."""
    quotas = []
    for line in _words_in(f"{root}/proc/self/cgroup"):
        controllers, _, group = line.partition(":")[2].partition(":")
        # Version 2 names no controllers.
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        while not controllers or "cpu" in controllers.split(","):
            folder = f"{root}/sys/fs/cgroup/{controllers}{group}"
            with contextlib.suppress(ValueError):  # No quota is "max", or -1.
                quota, period = (int(word) for name in names for word in _words_in(f"{folder}/{name}"))
                quotas += [math.ceil(quota / period)] if quota > 0 else []
            if group == posixpath.dirname(group):
                break
            group = posixpath.dirname(group)
    return min(quotas, default=None)


def _words_in(path: str) -> list[str]:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read()).split()
    except OSError:
        return []
