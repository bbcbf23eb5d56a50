"""Register and coil values as a table of windows by signals. NaN is missing, which is not zero."""

from typing import Any, NamedTuple

import numpy as np

from stillwell.core.batches import Array, ranges
from stillwell.core.jit import helper, kernel
from stillwell.core.state import Stateful
from stillwell.core.tables import Index, fields
from stillwell.core.terms import READ, WRITE
from stillwell.features.known import SIGNAL_KEY
from stillwell.features.tally import HIGH, LAST, LOW
from stillwell.features.windows import Windows

_WORD = 1 << 16


class Readings(NamedTuple):
    """`[window, signal]`: the extremes and the last of the values read, and the last written."""

    low: Array
    high: Array
    last: Array
    written: Array


class History(NamedTuple):
    """`[window, signal]`: what was known of each signal as the window began."""

    before: Array  # its latest value, unless that had gone stale
    trend: Array  # the step that brought it there


def addressed(keys: Array) -> Array:
    """The access keys repeated, once for each of their values, each with that value's address."""
    each = np.repeat(keys, keys["n_values"])
    each["address"] = ranges(keys["address"], keys["n_values"])
    return each


@helper
def signed(value: Any) -> Any:
    """A 16-bit word, or an array of them, as two's complement."""
    return value - _WORD * (value >= _WORD // 2)


class Reader:
    def __init__(self, signals: Array) -> None:
        self.index = Index(*fields(signals, SIGNAL_KEY))
        self._is_signed = signals["signed"] == 1

    def of(self, windows: Windows) -> Readings:
        keys, cells = windows.accesses
        readings = Readings(*np.full((4, len(windows), len(self._is_signed)), np.nan, np.float32))
        columns = self.index.find(*fields(addressed(keys), SIGNAL_KEY))
        first_columns = np.cumsum(keys["n_values"]) - keys["n_values"]
        order = windows.accesses.cells_of(keys["n_values"] > 0)
        order = order[np.argsort(cells["last_ns"][order], kind="stable")]
        _spread(
            keys, cells, order, windows.values, columns, first_columns, self._is_signed, readings
        )
        return readings


@kernel
def _spread(
    keys: Array,
    cells: Array,
    order: Array,
    values: Array,
    columns: Array,
    first_columns: Array,
    is_signed: Array,
    out: Readings,
) -> None:
    for number in order:
        cell = cells[number]
        key = keys[cell.key]
        for position in range(key.n_values):
            column = columns[first_columns[cell.key] + position]
            if column < 0:
                continue
            seen, at = values[cell.values + position], (cell.window, column)
            low, high, last = seen[LOW], seen[HIGH], seen[LAST]
            if is_signed[column]:
                low, high, last = signed(low), signed(high), signed(last)
                low, high = min(low, high, last), max(low, high, last)
            if key.action == WRITE:
                out.written[at] = last
            elif key.action == READ:
                out.low[at] = out.low[at] if out.low[at] < low else low
                out.high[at] = out.high[at] if out.high[at] > high else high
                out.last[at] = last


class Memory(Stateful):
    """Carries each signal from one reading to the next. A write makes it start afresh."""

    STATE = ("_value", "_trend", "_age")

    def __init__(self, stale_after: Array) -> None:
        self._stale_after = stale_after
        self._value, self._trend = np.full((2, len(stale_after)), np.nan, np.float32)
        self._age = np.zeros(len(stale_after), np.int64)

    def of(self, is_fresh: Array, readings: Readings) -> History:
        history = History(*np.empty((2, *readings.last.shape), np.float32))
        state = (self._value, self._trend, self._age)
        _remember(np.ascontiguousarray(is_fresh), readings, self._stale_after, *state, history)
        return history


@kernel
def _remember(
    is_fresh: Array,
    readings: Readings,
    stale_after: Array,
    value: Array,
    trend: Array,
    age: Array,
    out: History,
) -> None:
    for window in range(len(is_fresh)):
        for signal in range(len(value)):
            at = (window, signal)
            age[signal] += 1
            is_written = not np.isnan(readings.written[at])
            if is_fresh[window] or is_written or age[signal] > stale_after[signal]:
                value[signal] = trend[signal] = np.nan
            out.before[at], out.trend[at] = value[signal], trend[signal]
            # In the window of a write, a reading may date from either side of it.
            if not np.isnan(readings.last[at]) and not is_written:
                trend[signal] = readings.last[at] - value[signal]
                value[signal], age[signal] = readings.last[at], 0
