"""The order of an epoch, and how a checkpoint of an earlier release keeps its own."""

from collections.abc import Callable
from typing import NamedTuple

from bale.aliases import Int64s
from bale.views.order import Lanes
from bale.views.select import Select
from bale.views.shuffle import WINDOW_SIZE, default_window, shuffled_order
from bale.views.slice import Slice
from bale.views.view import Context, View

STATE_VERSION = 2
# Lanes that the user chose divide the window among them, since one rank may read several. More would get too little.
_MAX_WINDOW_SHARES = 8


class Ordering(NamedTuple):
    """With the seed and the epoch, all that decides the order.

    `kind` is "none", "global" or "blocks". `window` is what `blocks=` takes. `version` is that of the state.
    """

    kind: str
    lanes: int | None
    window: bool | int = False
    version: int = STATE_VERSION

    def rows_at(self, view: View, key: int) -> Callable[[Int64s], Int64s]:
        """A function from positions in the epoch to rows of the view."""
        lanes = Lanes(len(view), self.lanes or 1)
        if self.kind == "none":
            return lanes.places
        shuffle = shuffled_order(len(view), view.blocks() if self.window else None, self.window, key, lanes)
        return lambda positions: shuffle(lanes.places(positions))


def window_for(view: View, chosen_lanes: int | None) -> int:
    return default_window(view, WINDOW_SIZE / min(chosen_lanes or 1, _MAX_WINDOW_SHARES))


def as_released(view: View, context: Context) -> View:
    """The same views with the default orders of bale 0.1, which states of version 1 describe."""
    return view.as_released([as_released(parent, context) for parent in view.parents], context)


def has_other_records(view: View, released: View) -> bool:
    """Whether a slice or a selection gets other records from the released order than from today's."""
    pairs = zip(view.walk(), released.walk(), strict=True)
    return any(isinstance(own, Slice | Select) and own.describe() != other.describe() for own, other in pairs)
