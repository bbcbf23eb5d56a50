"""Registers, coils and a table's columns as windows by signals. NaN is missing, and not zero."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array, ranges, record
from stillwell.core.jit import helper, kernel
from stillwell.core.spaces import NO_SPACE, is_held, strides
from stillwell.core.tables import MISSING, Index, fields
from stillwell.core.terms import (
    FLOAT32,
    INT16,
    INT32,
    READ,
    RESPONSE,
    SECOND_NS,
    SWAPPED,
    UINT32,
    WRITE,
)
from stillwell.features.cells import HIGH, LAST, LOW
from stillwell.features.known import DEVICE_KEY, SIGNAL_KEY
from stillwell.features.windows import Windows

WORD = 1 << 16
_LARGEST = 1e30  # stands for any float beyond it, and keeps sums of them finite

# What one access cell gave one signal.
SAMPLE = record(i8="cell signal", f8="low high last")


class Readings(NamedTuple):
    """`[window, signal]`: the extremes and the last of the values read, and the last written."""

    low: Array
    high: Array
    last: Array
    written: Array
    second: Array  # when the latest of them came


def addressed(keys: Array) -> Array:
    """The access keys repeated, once for each of their values, each with that value's address."""
    each = np.repeat(keys, keys["n_values"])
    each["address"] += ranges(np.zeros(len(keys), int), keys["n_values"]) * strides(each["space"])
    return each


class Reader:
    """`columns` are those of the input's table. Each feeds the signal of the same name."""

    def __init__(
        self,
        signals: Array,
        names: Sequence[str] = (),
        columns: Sequence[str] = (),
        n_learned: int | None = None,
    ):
        self._index, self._types = Index(*fields(signals, SIGNAL_KEY)), signals["type"].copy()
        by_name = {name.casefold(): number for number, name in enumerate(names)}
        self.fed = np.array([by_name.get(name.casefold(), MISSING) for name in columns], np.int64)
        self._held = np.flatnonzero(is_held(signals["space"][:n_learned]))
        self._holders = Index(*fields(signals[self._held], DEVICE_KEY))
        self._last_lookup = (b"", np.zeros(0, np.int64))

    def of(self, windows: Windows, reported: Array | None = None) -> Readings:
        """`reported` carries each signal's latest value from one batch to the next."""
        keys, cells = windows.accesses
        readings = Readings(*np.full((5, len(windows), len(self._types)), np.nan))
        _spread(keys, cells, self.samples(windows, keys["n_values"] > 0), readings)
        if len(self._held):
            self._hold(
                windows,
                readings,
                np.full(len(self._types), np.nan) if reported is None else reported,
            )
        if windows.columns.size:
            fed = np.flatnonzero(self.fed >= 0)
            _feed(windows.windows, windows.columns, fed, self.fed[fed], readings)
        return readings

    def _hold(self, windows: Windows, readings: Readings, reported: Array) -> None:
        """A report of changes alone is also a reading of each point that it leaves out."""
        keys, cells = windows.accesses
        is_report = (keys["action"] == READ) & (keys["outcome"] == RESPONSE)
        holder = self._holders.group_of(*fields(keys, DEVICE_KEY))
        cells = cells[
            windows.accesses.cells_of(is_report & (keys["space"] == NO_SPACE) & (holder >= 0))
        ]
        when = np.full((len(windows), len(self._holders)), np.nan)
        when[cells["window"], holder[cells["key"]]] = (
            cells["ts_ns"] + cells["span_ns"]
        ) / SECOND_NS
        _repeat(windows.windows, when, self._held, self._holders.numbers, reported, readings)

    def samples(self, windows: Windows, is_chosen: Array) -> Array:
        """The values of the chosen access keys, each as its signal's type, in time order."""
        keys, cells = windows.accesses
        if not (sizes := keys["n_values"] * is_chosen).any():
            return np.empty(0, SAMPLE)
        firsts, signals = np.cumsum(sizes) - sizes, self._signals_in(keys[is_chosen])
        found = np.append(0, np.cumsum(signals >= 0))
        found = found[firsts + sizes] - found[firsts]
        order = windows.accesses.cells_of(found > 0)
        order = order[np.argsort(cells["ts_ns"][order] + cells["span_ns"][order], kind="stable")]
        samples = np.empty(found[cells["key"][order]].sum(), SAMPLE)
        # Called even with nothing to do, or a live sensor would stop to compile it later.
        count = _decode(keys, cells, order, windows.values, signals, firsts, self._types, samples)
        return samples[:count]

    def _signals_in(self, keys: Array) -> Array:
        """The signal of each value of each key. Most batches have the keys of the one before."""
        keys["cell"] = 0
        if keys.tobytes() != self._last_lookup[0]:
            found = self._index.find(*fields(addressed(keys), SIGNAL_KEY))
            self._last_lookup = (keys.tobytes(), found)
        return self._last_lookup[1]


@helper
def _wide(values: Array, row: int, column: int) -> float:
    """A recording keeps its values in a narrower type, where that loses nothing."""
    return np.float64(values[row, column])


@helper
def _signed(value: float, size: int) -> float:
    return value - size * (value >= size // 2)


@helper
def _joined(first: float, second: float, kind: int) -> float:
    if kind > FLOAT32:
        first, second, kind = second, first, kind - SWAPPED
    bits = first * WORD + second
    if kind == FLOAT32:
        number = float(np.uint32(bits).view(np.float32))
        return number if np.isnan(number) else min(max(number, -_LARGEST), _LARGEST)
    return _signed(bits, WORD * WORD) if kind == INT32 else bits


@kernel
def _decode(
    keys: Array,
    cells: Array,
    order: Array,
    values: Array,
    signals: Array,
    firsts: Array,
    types: Array,
    out: Array,
) -> int:
    count = 0
    for number in order:
        cell = cells[number]
        size = keys[cell.key].n_values
        for position in range(size):
            signal, at = signals[firsts[cell.key] + position], cell.values + position
            if signal < 0 or (types[signal] >= UINT32 and position + 1 == size):
                continue
            low, high, last = (
                _wide(values, at, LOW),
                _wide(values, at, HIGH),
                _wide(values, at, LAST),
            )
            if types[signal] >= UINT32:  # each word's extremes say nothing of the pair's
                low = high = last = _joined(last, _wide(values, at + 1, LAST), types[signal])
            elif types[signal] == INT16:
                low, high, last = _signed(low, WORD), _signed(high, WORD), _signed(last, WORD)
                low, high = min(low, high, last), max(low, high, last)
            elif not abs(low) + abs(high) <= _LARGEST and not np.isnan(last):
                last = min(max(last, -_LARGEST), _LARGEST)
                low = min(max(low, -_LARGEST), last) if low <= last else last
                high = max(min(high, _LARGEST), last) if high >= last else last
            if np.isnan(last) and keys[cell.key].action == WRITE:
                low = high = last = _LARGEST  # no sound command writes a NaN
            sample = out[count]
            sample.cell, sample.signal = number, signal
            sample.low, sample.high, sample.last = low, high, last
            count += not np.isnan(last)
    return count


@kernel
def _repeat(
    windows: Array, when: Array, held: Array, holders: Array, reported: Array, out: Readings
) -> None:
    for window in range(len(windows)):
        for number, signal in enumerate(held):
            at, second = (window, signal), when[window, holders[number]]
            if windows[window].fresh or not np.isnan(out.last[at]):
                reported[signal] = out.last[at]
            elif not np.isnan(second + reported[signal]):
                out.low[at] = out.high[at] = out.last[at] = reported[signal]
                out.second[at] = second


@kernel
def _feed(windows: Array, table: Array, columns: Array, signals: Array, out: Readings) -> None:
    for window in range(len(windows)):
        for number, column in enumerate(columns):
            at, given = (window, signals[number]), table[window, column]
            if not np.isnan(given[LAST]):
                out.low[at], out.high[at], out.last[at] = given[LOW], given[HIGH], given[LAST]
                out.second[at] = windows[window].second


@kernel
def _spread(keys: Array, cells: Array, samples: Array, out: Readings) -> None:
    for sample in samples:
        cell = cells[sample.cell]
        at = (cell.window, sample.signal)
        out.second[at] = (cell.ts_ns + cell.span_ns) / SECOND_NS
        if keys[cell.key].action == WRITE:
            out.written[at] = sample.last
        elif keys[cell.key].action == READ:
            out.low[at] = out.low[at] if out.low[at] < sample.low else sample.low
            out.high[at] = out.high[at] if out.high[at] > sample.high else sample.high
            out.last[at] = sample.last
