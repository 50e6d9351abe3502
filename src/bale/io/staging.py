"""The hidden folder `.NAME.partial`, in which a dataset is written before a commit moves it to its final name.

The folder holds the shards written so far, and up to four small JSON files, called notes:

    lock      admits one writer at a time, and describes the output
    keep      says that the shards were flushed, and must survive a failure
    plan      lists the removals and renames of a commit, so that an interrupted commit can be finished
    clearing  exists beside `plan` until the old files are removed

Object stores have no locks. There, each writer puts a random token into `lock`, and an earlier writer fails when it
finds that its token was replaced. Each writer stages its shards under names of its own.

A staging folder found on disk may have come with a download, so nothing in it is trusted.
"""

import contextlib
import errno
import fcntl
import json
import os
import re
import stat
import weakref
from typing import Any

from bale.errors import CorruptError
from bale.io.paths import LocalPath, Path
from bale.io.shard_names import pair_names, written_members

_STAGED_NAME = re.compile(r"shard-[0-9a-z]+-[0-9]+|index")
# Enough for the plan of millions of shards.
_MAX_NOTE_SIZE = 1 << 30
# A shard whose part's key starts with this is the whole dataset, and will not be read before the commit.
DIRECT_KEY = "direct"
# The ways in which a file system says that it lacks an operation. 524 is the kernel's own ENOTSUPP, as from Cray's DVS.
_UNSUPPORTED_ERRNOS = (errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL, 524)


def staging_path(dest: Path) -> Path:
    local_folder = dest.local_staging_folder()
    return LocalPath(local_folder) if local_folder else dest.parent / f".{dest.name}.partial"


def staged_name(part: int | str, number: int) -> str:
    return f"shard-{part}-{number}"


def is_staged_name(name: object) -> bool:
    return isinstance(name, str) and _STAGED_NAME.fullmatch(name) is not None


def lock_exclusively(descriptor: int, name: object) -> None:
    """Take a writer's lock on an open file, or raise `FileExistsError` if another writer holds it."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise FileExistsError(
            f"{name}: another writer is writing to it. Wait until it finishes, or use another name"
        ) from None
    except OSError as error:
        # Some cluster file systems have no locks.
        if error.errno not in (errno.ENOLCK, *_UNSUPPORTED_ERRNOS):
            raise


def unlock_and_close(descriptor: int) -> None:
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing would not unlock while a forked child has the descriptor.
    os.close(descriptor)


def _refuse_links(folder: LocalPath) -> None:
    """Raise unless the folder holds only regular files, since writing through a link would change a file elsewhere."""
    with contextlib.suppress(FileNotFoundError):
        if not stat.S_ISDIR(os.lstat(folder.path).st_mode):
            raise FileExistsError(f"{folder} is a link or a file, so bale did not make it. Delete it")
        with os.scandir(folder.path) as entries:
            for entry in entries:
                is_regular = entry.is_file(follow_symlinks=False)
                if not is_regular or (entry.name == "lock" and entry.stat().st_nlink > 1):
                    raise FileExistsError(f"{folder} holds {entry.name!r}, which bale did not make. Delete the folder")


class Staging:
    """The staging folder for `dest`. Creating this takes the lock, which is held until `release` or the process ends.

    In a forked child, `release` and `discard` do nothing.
    """

    def __init__(self, dest: Path) -> None:
        self.dest = dest
        self.folder = staging_path(dest)
        self._descriptor: int | None = None
        self._owner_pid = os.getpid()
        # Identifies this writer and its files in stores that have no locks.
        self.token = os.urandom(8).hex() if self.folder.is_remote else ""
        self._lock()

    def take_over(self) -> None:
        """Become the current writer in an object store, where a crashed writer cannot be told from a running one."""
        if self.token:
            self.write_note("lock", {"token": self.token})

    def _lock(self) -> None:
        while isinstance(self.folder, LocalPath) and self._descriptor is None:
            self._try_lock(self.folder)

    def _try_lock(self, folder: LocalPath) -> None:
        _refuse_links(folder)
        try:
            os.makedirs(folder.path, exist_ok=True)
        except OSError as error:
            raise type(error)(error.errno, error.strerror, str(self.dest)) from None
        # The previous holder may remove the folder at any moment, and a lock on a removed file excludes no one.
        with contextlib.suppress(FileNotFoundError), open((folder / "lock").path, "ab") as file:
            lock_exclusively(file.fileno(), self.dest)
            if self._is_lock_file(file.fileno()):
                self._descriptor = os.dup(file.fileno())
                _locked.add(self)

    def check_can_rename(self) -> None:
        """Raise now if the commit would fail, because the folder is on a mount that cannot rename files."""
        if not isinstance(self.folder, LocalPath):
            return
        probe, renamed = self.folder / "probe", self.folder / "probed"
        probe.create().abandon()
        try:
            probe.move_to(renamed)
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.EACCES, errno.EXDEV, *_UNSUPPORTED_ERRNOS):
                raise
            raise OSError(
                f"{self.dest}: this file system cannot rename files ({error.strerror}), which bale needs in order to "
                "finish a dataset. If it is a mounted bucket, write to the bucket's URL. Otherwise write elsewhere "
                "and copy the result"
            ) from None
        finally:
            for path in (probe, renamed):
                with contextlib.suppress(OSError):
                    path.remove()

    def _is_lock_file(self, descriptor: int) -> bool:
        try:
            return os.path.samestat(os.fstat(descriptor), os.stat((self.folder / "lock").canonical))
        except FileNotFoundError:
            return False

    @property
    def _has_lost_lock(self) -> bool:
        """Whether this writer's `lock` was removed or replaced. If so, the folder may now belong to another writer."""
        if self.token:
            return bool(self.read_note("lock") != {"token": self.token})
        return self._descriptor is not None and not self._is_lock_file(self._descriptor)

    def release(self) -> None:
        if self._descriptor is not None and self._owner_pid == os.getpid():
            descriptor, self._descriptor = self._descriptor, None
            unlock_and_close(descriptor)

    def read_note(self, name: str) -> Any:
        """Return a note's content, or None if it is missing, too large or not valid JSON."""
        try:
            with contextlib.closing((self.folder / name).open()) as file:
                return json.loads(file.peek(file.size)) if file.size <= _MAX_NOTE_SIZE else None
        except (FileNotFoundError, ValueError, RecursionError):
            return None

    def write_note(self, name: str, content: Any) -> None:
        (self.folder / name).write_bytes(json.dumps(content).encode())

    def bad_note(self, name: str) -> CorruptError:
        """Return the error to raise for a note with invalid content."""
        cause = f"bale did not write this note, or it is damaged. Save what you need from {self.folder}, and delete it"
        return CorruptError(cause, path=str(self.folder / name))

    def describe(self, description: Any) -> None:
        """Record in `lock` what is being written. Unlike `keep`, this does not wait for the disk."""
        if self._descriptor is not None:
            os.ftruncate(self._descriptor, 0)
            os.write(self._descriptor, json.dumps(description).encode())

    @property
    def description(self) -> Any:
        """What `keep` or `describe` last recorded, or None."""
        return self.read_note("keep") or (None if self.token else self.read_note("lock"))

    @property
    def was_flushed(self) -> bool:
        """Whether the folder holds data that a writer has promised to keep, by flushing or by starting a commit."""
        return (self.folder / "keep").exists() or (self.folder / "plan").exists()

    def keep(self, description: Any) -> None:
        """Record durably that the staged shards must survive a failure."""
        self.write_note("keep", description)
        self.dest.parent.sync()

    def shard_numbers(self) -> list[int]:
        """Return the numbers of the shards that a `Writer` staged, ignoring copies made by a commit or a repair."""
        matches = (re.fullmatch(r"shard-0-(\d+)", name) for name in self.folder.names())
        return sorted(int(match[1]) for match in matches if match)

    def clear(self) -> None:
        """Remove everything in the folder except the lock."""
        # The plan goes first: without its shards it would look like a commit that has lost them.
        for name in sorted(self.folder.names(), key=lambda name: (name != "plan", name != "keep")):
            # NFS gives such a name to a deleted file that is still open, and removes the file when it is closed.
            if name != "lock" and not name.startswith(".nfs"):
                (self.folder / name).remove()

    def discard(self) -> None:
        """Remove the folder and release the lock, unless the folder now holds another writer's work."""
        if self._owner_pid != os.getpid():
            return
        if self._has_lost_lock:
            if self.token and self.read_note("lock"):
                return  # The other writer clears the folder when it finishes.
            self.release()
            try:
                self._lock()
            except OSError:
                return
            if self.was_flushed:
                self.release()
                return
        try:
            self.clear()
            (self.folder / "lock").remove()
        finally:
            self.release()
        self.folder.remove_if_empty()  # On NFS, the folder is not empty until the lock file is closed.

    def check_holds(self, names: list[str]) -> None:
        """Raise unless this writer still has the lock, and the folder still holds all of `names`."""
        missing = set(names).difference(self.folder.names())
        has_lost_lock = self._has_lost_lock
        if has_lost_lock and self.token:
            raise FileExistsError(f"{self.dest} was not written, because another writer to that name started later")
        if missing or has_lost_lock:
            raise FileNotFoundError(
                f"{self.dest} was not written, because {self.folder / min(missing, default='lock')} has vanished"
            )

    def prepare(self, removals: list[str], moves: list[tuple[str, str]], *, always_plans: bool = False) -> None:
        """Record the plan of a commit, which removes old files and then gives staged files their final names.

        `moves` holds (staged, final) pairs. Removals and final names are relative to the parent of `dest`. The caller
        orders both lists so that the dataset cannot be opened between the first removal and the last move. If there is
        more than one move, `removals` must include every file that a move would replace. Recovery can then assume
        that any file under a final name is new. A single move is atomic, and gets a plan only with `always_plans`.
        """
        self.check_holds([staged for staged, _ in moves])
        if removals:
            (self.folder / moves[0][0]).check_staged()
            self.write_note("clearing", True)
        if removals or len(moves) > 1 or always_plans:
            self.write_note("plan", [removals, moves])
            # A writer that starts after this check sees the plan, and refuses.
            if self.token and self._has_lost_lock:
                self.remove_plan()
                self.check_holds([])

    def remove_plan(self) -> None:
        (self.folder / "plan").remove()

    def finish_commit(self) -> bool:
        """Finish an interrupted commit, and return whether there was one."""
        present = set(self.folder.names())
        if "plan" not in present:
            return False
        removals, moves = self._checked_plan()
        done = 0 if "clearing" in present else sum(staged not in present for staged, _ in moves)
        for position, (staged, final) in enumerate(moves):
            if staged not in present and not (position < done and (self.dest.parent / final).exists()):
                cause = f"the commit cannot be finished, because this file has vanished. It was to become {final}"
                raise CorruptError(cause, path=str(self.folder / staged))
        self.remove_old([] if done else removals)
        self.move_new(moves[done:])
        return True

    def _checked_plan(self) -> tuple[list[str], list[tuple[str, str]]]:
        """Return the plan's removals and moves, after checking that they touch only this dataset's files."""
        try:
            removals, pairs = self.read_note("plan")
            moves = [(staged, final) for staged, final in pairs]
            names = [*removals, *(final for _, final in moves)]
            bases = {self.dest.name, *pair_names(self.dest.name)}
            own_names = bases.union(*(written_members(base, names) for base in bases))
            is_valid = all(name in own_names or self._is_inside(name) for name in names)
        except (TypeError, ValueError, AttributeError):
            is_valid = False
        if not is_valid or not moves or not all(is_staged_name(staged) for staged, _ in moves):
            raise self.bad_note("plan")
        return list(removals), moves

    def _is_inside(self, name: str) -> bool:
        """Whether `name` is that of a file inside the folder `dest`, with no link on the way to it."""
        folder, _, inner = name.partition("/")
        *subfolders, _ = parts = inner.split("/")
        if folder != self.dest.name or {"", ".", ".."}.intersection(parts):
            return False
        return not subfolders or (self.dest / inner).parent.canonical == "/".join([self.dest.canonical, *subfolders])

    def remove_old(self, removals: list[str]) -> None:
        """Carry out the first half of a commit."""
        for name in removals:
            (self.dest.parent / name).remove()
        if removals:
            (self.dest.parent / removals[-1]).parent.sync()
            (self.folder / "clearing").remove()
            self.folder.sync()

    def move_new(self, moves: list[tuple[str, str]]) -> None:
        """Carry out the second half of a commit, and remove the staging folder."""
        if moves:
            # Each folder on the way to a file may be new too.
            folders = {final[:end] for _, final in moves for end, letter in enumerate(final) if letter == "/"}
            for position, (staged, final) in enumerate(moves):
                if 0 < position == len(moves) - 1:
                    # The last move makes the dataset visible, so the others must be durable first.
                    for folder in [self.dest.parent / name for name in folders] or [self.dest.parent]:
                        folder.sync()
                (self.folder / staged).move_to(self.dest.parent / final)
            (self.dest.parent / moves[-1][1]).parent.sync()
        self.remove_plan()
        self.discard()


_locked: weakref.WeakSet[Staging] = weakref.WeakSet()


def _close_inherited_locks() -> None:
    """Close a forked child's copies of the lock files, which would keep NFS from removing them. The locks stay held."""
    for staging in _locked:
        descriptor, staging._descriptor = staging._descriptor, None
        if descriptor is not None:
            os.close(descriptor)


os.register_at_fork(after_in_child=_close_inherited_locks)
