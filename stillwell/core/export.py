"""A historian's table, once read."""

from typing import NamedTuple

from stillwell.core.batches import Array
from stillwell.core.events import Event

MAX_CELLS = 1 << 27


class Export(NamedTuple):
    names: list[str]
    ts_ns: Array  # in order
    values: Array  # [row, column], NaN where missing
    period_s: int | None  # the usual time between rows, if there are enough to tell
    events: list[Event] | None = None  # None if it has no label column
    date_order: str | None = None  # if its dates needed one
