"""The `Path` interface, with the few operations that finding and writing datasets need, and its local kind."""

import contextlib
import glob
import os
import stat
from abc import ABC, abstractmethod
from typing import Self

from bale.io.file import File
from bale.io.file_objects import Pipe
from bale.io.local import LocalFile
from bale.io.sinks import FileSink, Sink


class Path(ABC):
    """The name of a file or directory, which need not exist. `str` gives it as the user wrote it, without secrets."""

    is_remote = False

    def __init__(self, text: str) -> None:
        self._text = text.rstrip("/") or text

    def __str__(self) -> str:
        return self._text

    @property
    def unescaped_text(self) -> str:
        """Like `str`, but with the names as `/` takes them."""
        return str(self)

    @property
    def name(self) -> str:
        return self._text.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        head, slash, _ = self._text.rpartition("/")
        return self._with_text(head or slash)

    def __truediv__(self, name: str) -> Self:
        return self._with_text(os.path.join(self._text, name))

    def sibling(self, name: str) -> Self:
        """Return the path with this `name` in the same directory. Unlike `/`, this escapes nothing in a URL."""
        return self._with_text(os.path.join(self.parent._text, name))

    def read_bytes(self) -> bytes:
        file = self.open()
        try:
            return file.peek(file.size)
        finally:
            file.close()

    @abstractmethod
    def _with_text(self, text: str) -> Self:
        """Return another path in the same file system."""

    @property
    @abstractmethod
    def canonical(self) -> str:
        """Text that is equal for all paths to the same file or directory."""

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def is_directory(self) -> bool: ...

    @abstractmethod
    def names(self) -> list[str]:
        """Return the names in this directory in arbitrary order, or an empty list if it does not exist."""

    @abstractmethod
    def matches(self) -> list[Self]:
        """Return the paths that match this one as a glob pattern."""

    @abstractmethod
    def open(self) -> File: ...

    @abstractmethod
    def create(self) -> Sink: ...

    @abstractmethod
    def write_bytes(self, data: bytes) -> None:
        """Replace the file atomically and durably."""

    @abstractmethod
    def move_to(self, target: Self) -> None:
        """Rename the file. The original is removed only once the target is known to be complete."""

    @abstractmethod
    def remove(self) -> None:
        """Delete the file, if it exists."""

    @property
    def has_direct_uploads(self) -> bool:
        """Whether a shard that is staged with `staging.DIRECT_KEY` goes to the dataset's name, unseen until moved."""
        return False

    def check_staged(self) -> None:  # noqa: B027
        """Raise if this staged file stands for an upload that the store no longer has."""

    def local_staging_folder(self) -> str | None:
        """Return the local folder in which to stage this dataset, if its store takes files through `commit_files`."""
        return None

    def commit_files(self, removals: list[Self], uploads: list[tuple["Path", Self]]) -> None:
        """Delete files of this path's store and upload (staged, final) pairs to it, all in one atomic step."""
        raise NotImplementedError

    def take_permissions_of(self, other: Self) -> None:  # noqa: B027
        """Give this file the mode and the owners of `other`, as far as the store and the user's rights allow."""

    def remove_if_empty(self) -> None:  # noqa: B027
        """Delete the directory if it is empty, in file systems that have directories."""

    def sync(self) -> None:  # noqa: B027
        """Make the entries of this directory durable."""


class LocalPath(Path):
    def __init__(self, text: str, base: str | None = None) -> None:
        super().__init__(text)
        # With a fixed base, a relative path keeps its meaning after `chdir` and in another process.
        self._base = base or ("/" if os.path.isabs(text) else os.getcwd())
        self.path = os.path.join(self._base, self._text)

    def _with_text(self, text: str) -> Self:
        return type(self)(text, self._base)

    @property
    def canonical(self) -> str:
        return os.path.realpath(self.path)

    def exists(self) -> bool:
        return os.path.exists(self.path)

    def is_directory(self) -> bool:
        return os.path.isdir(self.path)

    def is_stream(self) -> bool:
        """Whether this is a named pipe or a device, such as /dev/stdin."""
        if not self.exists():
            return False
        mode = os.stat(self.path).st_mode
        return not stat.S_ISREG(mode) and not stat.S_ISDIR(mode)

    def names(self) -> list[str]:
        return os.listdir(self.path) if self.is_directory() else []

    def matches(self) -> list[Self]:
        return [self._with_text(text) for text in glob.glob(self._text, root_dir=self._base, recursive=True)]

    def open(self) -> File:
        if self.is_stream():
            return Pipe(open(self.path, "rb"), self._text, owns_file=True)
        return LocalFile(self.path, self._text)

    def create(self) -> Sink:
        os.makedirs(self.parent.path, exist_ok=True)
        self.remove()  # An existing file may be a link, and writing through it would change another file.
        return FileSink(self.path, "xb")

    def write_bytes(self, data: bytes) -> None:
        draft = self.parent / f".{self.name}.{os.urandom(4).hex()}"
        sink = draft.create()
        try:
            sink.write(data)
            sink.close()
            draft.take_permissions_of(self)
            draft.move_to(self)
        except BaseException:
            sink.abandon()
            draft.remove()
            raise
        self.parent.sync()

    def move_to(self, target: Self) -> None:
        os.makedirs(target.parent.path, exist_ok=True)
        os.replace(self.path, target.path)

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.path)

    def take_permissions_of(self, other: Self) -> None:
        if other.is_remote:
            return
        try:
            status = os.stat(other.path)
        except FileNotFoundError:
            return
        # The group is set separately, because a user may be allowed to change it but not the owner.
        for owners in ((-1, status.st_gid), (status.st_uid, -1)):
            with contextlib.suppress(OSError):
                os.chown(self.path, *owners)
        with contextlib.suppress(OSError):
            os.chmod(self.path, status.st_mode & 0o777)

    def remove_if_empty(self) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(self.path)

    def sync(self) -> None:
        # Some file systems cannot sync a directory, and do not need to.
        with contextlib.suppress(OSError):
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
