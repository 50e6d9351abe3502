"""The steps of a scan, which let several threads share the reading of one shard."""

from collections.abc import Callable, Iterable, Iterator

from bale.formats.base.block import Block


class ScanTask:
    """Any thread may call `load` early. Then `blocks` is called once for each task, in the order of the scan.

    This base class holds a block that has been read already. `size` is about how many bytes the task reads.
    """

    # How many records it has, or 0 if only reading tells.
    rows = 0

    def __init__(self, block: Block) -> None:
        self._block, self.size, self.rows = block, block.size, len(block)

    def load(self) -> None:
        pass

    def blocks(self) -> Iterator[Block]:
        yield self._block

    def then(self, change: Callable[[Block], Block]) -> "ScanTask":
        """A task whose blocks pass through `change`, which sees all blocks of the scan in order."""
        return _ChangedTask(self, change)


class DeferredScanTask(ScanTask):
    """Reads records whose positions are known."""

    def __init__(self, read: Callable[[], Iterable[Block]], size: int) -> None:
        self._read, self.size = read, size
        self._loaded: list[Block] | None = None

    def load(self) -> None:
        self._loaded = list(self._read())

    def blocks(self) -> Iterator[Block]:
        loaded, self._loaded = self._loaded, None
        return iter(self._read() if loaded is None else loaded)


class _ChangedTask(ScanTask):
    def __init__(self, task: ScanTask, change: Callable[[Block], Block]) -> None:
        self._task, self._change, self.size, self.rows = task, change, task.size, task.rows

    def load(self) -> None:
        self._task.load()

    def blocks(self) -> Iterator[Block]:
        return filter(len, map(self._change, self._task.blocks()))
