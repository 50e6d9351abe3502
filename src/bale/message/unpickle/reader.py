"""`PickleReader`, which reads a pickle by replacing each global that it names with a stand-in."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from bale import _core
from bale.aliases import Buffer
from bale.errors import BaleError, CorruptError, UnsafeError
from bale.limits import MAX_RECORD_SIZE

# A function that builds an object from its pickled parts: (arguments, state, appended elements, assigned key-value
# pairs, whether the pickle calls only `__new__`). The middle three are None if the pickle has none.
Rebuild = Callable[[tuple[Any, ...], Any, list[Any] | None, dict[Any, Any] | None, bool], Any]


class StandIn:
    """The replacement for a global. Without `rebuild`, it can be an argument of another stand-in but not be called.

    The core looks up `rebuild` and `refuse` by name.
    """

    __slots__ = ("name", "rebuild")

    def __init__(self, name: str, rebuild: Rebuild | None = None) -> None:
        self.name = name
        self.rebuild: Rebuild = rebuild or self.refuse

    def refuse(self, *parts: Any) -> Any:
        raise unsafe_global_error(self.name)

    def __repr__(self) -> str:
        return f"<{self.name}>"


def unsafe_global_error(name: str) -> UnsafeError:
    """Return the error for a pickle that uses the global `name`."""
    return UnsafeError(
        f"the pickle needs {name!r:.200}, which is not data. If you trust its source, pass allow_pickle=True"
    )


def arguments_only(function: Callable[..., Any]) -> Rebuild:
    """Adapt `function` to a `Rebuild` that accepts only arguments, and no state, elements or pairs."""

    def rebuild(arguments: tuple[Any, ...], state: Any, elements: Any, pairs: Any, is_new: bool) -> Any:
        if state is not None or elements is not None or pairs is not None:
            raise ValueError("a plain value has unexpected state or items")
        return function(*arguments)

    return rebuild


class PickleReader:
    """Reads pickles that use only known globals.

    `table` maps each `module.name` to the function that rebuilds it, or to None if it may appear only as an argument.
    `fallback(module, name)` may supply a stand-in for any other global. `ignored_keys` are dropped from every object's
    state without being read, which lets a format break the reference cycles in its objects.
    """

    def __init__(
        self,
        table: Mapping[str, Rebuild | None],
        fallback: Callable[[str, str], StandIn] | None = None,
        ignored_keys: Iterable[str] = (),
    ) -> None:
        self._stand_ins = {name: StandIn(name, rebuild) for name, rebuild in table.items()}
        self._fallback = fallback
        self._ignored_keys = frozenset(ignored_keys)

    def _resolve(self, module: str, name: str) -> StandIn:
        stand_in = self._stand_ins.get(f"{module}.{name}")
        if stand_in is not None:
            return stand_in
        if self._fallback is None:
            raise unsafe_global_error(f"{module}.{name}")
        return self._fallback(module, name)

    def read_first(self, data: Buffer, max_size: int = MAX_RECORD_SIZE) -> tuple[Any, int]:
        """Read the pickle at the start of `data`, and return its value and its size in bytes."""
        try:
            return _core.unpickle(data, self._resolve, self._ignored_keys, max_size)
        except (BaleError, MemoryError, ImportError):
            raise
        except Exception as error:
            raise CorruptError(f"the pickle is malformed: {error!s:.200}") from error

    def read(self, data: Buffer, max_size: int = MAX_RECORD_SIZE) -> Any:
        """Read `data`, which must be exactly one pickle."""
        value, size = self.read_first(data, max_size)
        if size != len(data):
            raise CorruptError("there are bytes after the end of the pickle")
        return value
