"""The table of stand-ins, and reading a pickle through it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from bale import _core
from bale.aliases import MAX_RECORD_SIZE, Buffer
from bale.errors import BaleError, CorruptError, UnsafeError

# Takes an object's arguments, its state, the elements appended to it, the pairs set in it, and whether only `__new__`
# is meant. The middle three are None if the pickle gives none.
Rebuild = Callable[[tuple[Any, ...], Any, list[Any] | None, dict[Any, Any] | None, bool], Any]


class StandIn:
    """What a global becomes. Without `rebuild` it can be passed to another stand-in, but not called."""

    __slots__ = ("name", "rebuild")

    def __init__(self, name: str, rebuild: Rebuild | None = None) -> None:
        self.name = name
        self.rebuild: Rebuild = rebuild or self.refuse

    def refuse(self, *parts: Any) -> Any:
        raise refusal(self.name)

    def __repr__(self) -> str:
        return f"<{self.name}>"


def refusal(name: str) -> UnsafeError:
    return UnsafeError(
        f"the pickle needs {name!r:.200}, which is not data. If you trust its source, pass allow_pickle=True"
    )


def of_arguments(function: Callable[..., Any]) -> Rebuild:
    """A stand-in for a call that takes arguments and nothing else."""

    def rebuild(arguments: tuple[Any, ...], state: Any, elements: Any, pairs: Any, is_new: bool) -> Any:
        if state is not None or elements is not None or pairs is not None:
            raise ValueError("a plain value is given more parts than it has")
        return function(*arguments)

    return rebuild


class PickleReader:
    """`table` maps `module.name` to a way of rebuilding it. `otherwise` may supply one for a name that is not there.

    `ignored_keys` are left out of every object's state unread, which is how a format cuts the cycles in its objects.
    """

    def __init__(
        self,
        table: Mapping[str, Rebuild | None],
        otherwise: Callable[[str, str], StandIn] | None = None,
        ignored_keys: Iterable[str] = (),
    ) -> None:
        self._stand_ins = {name: StandIn(name, rebuild) for name, rebuild in table.items()}
        self._otherwise = otherwise
        self._ignored_keys = frozenset(ignored_keys)

    def _resolve(self, module: str, name: str) -> StandIn:
        found = self._stand_ins.get(f"{module}.{name}")
        if found is None and self._otherwise is None:
            raise refusal(f"{module}.{name}")
        return found or self._otherwise(module, name)  # type: ignore[misc]

    def read_first(self, data: Buffer, max_size: int = MAX_RECORD_SIZE) -> tuple[Any, int]:
        """The value of the pickle that `data` begins with, and that pickle's size."""
        try:
            return _core.unpickle(data, self._resolve, self._ignored_keys, max_size)
        except (BaleError, MemoryError, ImportError):
            raise
        except Exception as error:
            raise CorruptError(f"the pickle is malformed: {error!s:.200}") from error

    def read(self, data: Buffer, max_size: int = MAX_RECORD_SIZE) -> Any:
        value, size = self.read_first(data, max_size)
        if size != len(data):
            raise CorruptError("there are bytes after the end of the pickle")
        return value
