"""Where a dataset waits until it is complete: the hidden directory `.NAME.partial` beside its final name.

It holds the shards so far and three notes. `lock` admits one writer and describes the output. `keep` says that the
shards must outlive a failure. `plan` lists the renames of a commit, so that an interrupted one can be finished.
"""

import contextlib
import errno
import fcntl
import json
import os
import re
from typing import Any

from bale.storage.places import LocalPlace, Place
from bale.storage.shard_names import natural_order


def staging_place(dest: Place) -> Place:
    return dest.parent / f".{dest.name}.partial"


def staged_name(part: int | str, number: int) -> str:
    return f"shard-{part}-{number}"


def lock_exclusively(descriptor: int, name: object) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise FileExistsError(f"{name}: another writer is at work on it") from None
    except OSError as error:
        if error.errno not in (
            errno.ENOLCK,
            errno.ENOSYS,
            errno.EOPNOTSUPP,
        ):  # Some cluster file systems have no locks.
            raise


def unlock_and_close(descriptor: int) -> None:
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing would not do while a forked child has a copy.
    os.close(descriptor)


class Staging:
    """Making one takes the lock, which `release` or the death of the process gives up."""

    def __init__(self, dest: Place) -> None:
        self.dest = dest
        self.folder = staging_place(dest)
        self._descriptor: int | None = None
        while isinstance(self.folder, LocalPlace) and self._descriptor is None:
            self._try_lock(self.folder)

    def _try_lock(self, folder: LocalPlace) -> None:
        path = (folder / "lock").path
        try:
            os.makedirs(folder.path, exist_ok=True)
        except OSError as error:
            raise type(error)(error.errno, error.strerror, str(self.dest)) from None
        # The last holder may remove the directory at any moment, and a lock on a removed file excludes no one.
        with contextlib.suppress(FileNotFoundError), open(path, "ab") as file:
            lock_exclusively(file.fileno(), self.dest)
            if os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
                self._descriptor = os.dup(file.fileno())

    def release(self) -> None:
        if self._descriptor is not None:
            descriptor, self._descriptor = self._descriptor, None
            unlock_and_close(descriptor)

    def read_note(self, name: str) -> Any:
        try:
            return json.loads((self.folder / name).read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def write_note(self, name: str, content: Any) -> None:
        (self.folder / name).write_bytes(json.dumps(content).encode())

    def describe(self, description: Any) -> None:
        """Record what is being written, without the cost of a sync."""
        if self._descriptor is not None:
            os.ftruncate(self._descriptor, 0)
            os.write(self._descriptor, json.dumps(description).encode())

    @property
    def description(self) -> Any:
        return self.read_note("keep") or self.read_note("lock")

    @property
    def was_flushed(self) -> bool:
        return (self.folder / "keep").exists() or (self.folder / "plan").exists()

    def keep(self, description: Any) -> None:
        self.write_note("keep", description)
        self.dest.parent.sync()

    def shards(self) -> list[Place]:
        """What the numbered parts wrote, without the copies that a commit or a repair was making of them."""
        names = (name for name in self.folder.names() if re.fullmatch(r"shard-\d+-\d+", name))
        return [self.folder / name for name in sorted(names, key=natural_order)]

    def clear(self) -> None:
        # The plan goes first: a plan without its shards would look like a commit that has succeeded.
        for name in sorted(self.folder.names(), key=lambda name: (name != "plan", name != "keep")):
            if name != "lock":
                (self.folder / name).remove()

    def discard(self) -> None:
        try:
            self.clear()
            (self.folder / "lock").remove()
            self.folder.remove_if_empty()
        finally:
            self.release()

    def commit(self, removals: list[str], moves: list[tuple[str, str]]) -> None:
        """Remove old files, then give staged ones their final names. All are relative to the parent of `dest`.

        The caller orders both so that the dataset cannot be opened between the first removal and the last move.
        """
        if removals or len(moves) > 1:
            self.write_note("plan", [removals, moves])
        self._carry_out(removals, moves)

    def finish_commit(self) -> bool:
        """Finish a commit that was interrupted, if there is one."""
        plan = self.read_note("plan")
        if plan:
            self._carry_out(*plan)
        return bool(plan)

    def _carry_out(self, removals: list[str], moves: list[tuple[str, str]]) -> None:
        parent = self.dest.parent
        pending = [(self.folder / staged, parent / final) for staged, final in moves if (self.folder / staged).exists()]
        if pending:
            for name in removals if len(pending) == len(moves) else ():
                (parent / name).remove()
            directory = pending[-1][1].parent
            for position, (staged, final) in enumerate(pending):
                if position in (0, len(pending) - 1) and (removals or position):
                    directory.sync()
                staged.move_to(final)
            directory.sync()
        self.discard()
