"""A historian's table, once read."""

from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.events import Event
from stillwell.core.terms import SECOND_NS


class Export(NamedTuple):
    names: list[str]
    ts_ns: Array  # in order
    values: Array  # [row, column], NaN where missing
    events: list[Event] | None = None  # None if it has no label column
    date_order: str | None = None  # if its dates needed one

    @property
    def period_s(self) -> int | None:
        """The usual time between rows, to the second, if there are enough to tell."""
        gaps = np.diff(self.ts_ns)
        gaps = gaps[gaps > 0]
        return max(round(np.median(gaps) / SECOND_NS), 1) if len(gaps) > 2 else None
