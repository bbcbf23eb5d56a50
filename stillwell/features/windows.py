"""One-second windows by packet time, each with its merged rows and accesses."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array, Traffic, copied
from stillwell.core.state import Stateful
from stillwell.core.tables import Index, Table
from stillwell.features.cells import ACCESS, CELL, ROW, Familiar, Tallies, close_window
from stillwell.features.tally import tally


class Tally(NamedTuple):
    """`cells` say how often each of `keys` was seen in each window, in order of first sight."""

    keys: Array
    cells: Array

    def cells_of(self, chosen_keys: Array) -> Array:
        """The numbers of the cells whose key is chosen by a mask over the keys."""
        if not chosen_keys.any():
            return np.zeros(0, np.int64)
        return np.flatnonzero(chosen_keys[self.cells["key"]])


@dataclass(frozen=True)
class Windows:
    """Consecutive windows, empty ones too. The record types are described in `cells`."""

    windows: Array
    rows: Tally
    accesses: Tally
    values: Array
    columns: Array  # [window, column of a table, LOW or HIGH or LAST]

    def __len__(self) -> int:
        return len(self.windows)

    def where(self, is_chosen: Array) -> "Windows":
        """Some of the windows. Each stretch of them starts a segment."""
        windows, number = self.windows[is_chosen], np.cumsum(is_chosen) - 1
        windows["fresh"] |= np.diff(is_chosen, prepend=False)[is_chosen]

        def chosen(tally: Tally) -> Tally:
            cells = tally.cells[is_chosen[tally.cells["window"]]]
            cells["window"] = number[cells["window"]]
            return _compact(tally.keys, cells)

        tallies = (chosen(self.rows), chosen(self.accesses))
        return Windows(windows, *tallies, self.values, self.columns[is_chosen])

    def between(self, start: int, stop: int) -> "Windows":
        """Consecutive windows, which carry on from those before them."""

        def part(tally: Tally) -> Tally:
            first, last = (bisect_left(tally.cells["window"], at) for at in (start, stop))
            cells = tally.cells[first:last].copy()
            cells["window"] -= start
            return _compact(tally.keys, cells)

        tallies = (part(self.rows), part(self.accesses))
        windows = self.windows[start:stop].copy()
        return Windows(windows, *tallies, self.values, self.columns[start:stop])

    def batches(self, size: int) -> Iterator["Windows"]:
        return (self.between(start, start + size) for start in range(0, len(self), size))

    @classmethod
    def of_table(cls, windows: Array, columns: Array) -> "Windows":
        rows, accesses = (Tally(np.zeros(0, keys), np.zeros(0, CELL)) for keys in (ROW, ACCESS))
        return cls(windows, rows, accesses, np.zeros((0, 3)), columns)

    @classmethod
    def join(cls, batches: Sequence["Windows"]) -> "Windows":
        def joined(tallies: list[Tally]) -> Tally:
            cells = np.concatenate([part.cells for part in tallies], dtype=tallies[0].cells.dtype)
            for name, sizes in (
                ("window", [len(batch) for batch in batches]),
                ("key", [len(part.keys) for part in tallies]),
                ("values", [len(batch.values) for batch in batches]),
            ):
                starts = np.cumsum(sizes) - sizes
                cells[name] += np.repeat(starts, [len(part.cells) for part in tallies])
            keys = np.concatenate([part.keys for part in tallies])
            same = Index(*(keys[name] for name in (keys.dtype.names or ())[:-1]))
            cells["key"] = same.numbers.astype(np.int32)[cells["key"]]
            return Tally(keys[same.first], cells)

        if len(batches) == 1:
            return batches[0]
        return cls(
            np.concatenate([batch.windows for batch in batches], dtype=batches[0].windows.dtype),
            joined([batch.rows for batch in batches]),
            joined([batch.accesses for batch in batches]),
            np.concatenate([batch.values for batch in batches]),
            np.concatenate([batch.columns for batch in batches]),
        )


class Windower(Stateful):
    """Gathers traffic into batches of closed windows. The caller owns each batch.

    Windows start `offset_ns` after each whole second.
    """

    STATE = ("_tallies", "_sent")

    def __init__(
        self,
        counters: Array,
        familiar: Familiar | None = None,
        max_windows: int = 4096,
        offset_ns: int = 0,
    ) -> None:
        self._counters, self._offset_ns = counters, offset_ns
        self._familiar = familiar or Familiar(Table.empty(0, 1), Table.empty(0, 3))
        self._tallies = Tallies.empty(max_windows)
        self._sent = np.zeros(4, np.int64)  # windows, rows, accesses and values already handed out

    def push(self, traffic: Traffic) -> Iterator[Windows]:
        """Yields only full batches. `drain` gives the closed windows sooner."""
        done = 0
        while done < len(traffic.packets):
            done = tally(
                *traffic[1:], done, self._offset_ns, self._tallies, self._familiar, self._counters
            )
            if done < len(traffic.packets):
                yield from self._end_batch()

    def finish(self) -> Iterator[Windows]:
        if self._tallies.progress["is_open"][0]:
            close_window(self._tallies, True)
        return self._end_batch()

    def run(self, source: Iterable[Traffic]) -> Iterator[Windows]:
        for traffic in source:
            yield from self.push(traffic)
        yield from self.finish()

    def drain(self) -> Iterator[Windows]:
        tallies, progress = self._tallies, self._tallies.progress[0]
        closed = [
            progress[name] for name in ("window", "open_rows", "open_accesses", "open_values")
        ]
        windows, rows, accesses, values = map(slice, self._sent, closed)
        self._sent[:] = closed
        if windows.stop > windows.start:
            yield Windows(
                tallies.windows[windows].copy(),
                _extract(tallies.row_keys, ROW, tallies.rows[rows], windows, values),
                _extract(tallies.access_keys, ACCESS, tallies.accesses[accesses], windows, values),
                tallies.values[values].copy(),
                np.zeros((windows.stop - windows.start, 0, 3)),
            )

    def restore(self, state: Mapping[str, Array]) -> None:
        """Its batches take the size that the snapshot's had, which may be another model's."""
        self._tallies = Tallies.empty(len(state["_tallies.0"]) - 1)
        super().restore(state)

    def _end_batch(self) -> Iterator[Windows]:
        batches = list(self.drain())
        self._tallies.row_keys.clear()
        self._tallies.access_keys.clear()
        self._sent[:] = 0
        for name in ("rows", "accesses", "values"):
            self._tallies.progress[name] = self._tallies.progress[f"open_{name}"] = 0
        self._tallies.progress["window"] = 0
        return iter(batches)


def _extract(
    table: Table, key_type: np.dtype[np.void], cells: Array, windows: slice, values: slice
) -> Tally:
    """A copy of some cells, numbered from the start of their batch."""
    cells = copied(cells)
    cells["window"] -= windows.start
    cells["values"] -= values.start
    return _compact(table.entries[: table.size[0]].view(key_type)[:, 0], cells)


def _compact(keys: Array, cells: Array) -> Tally:
    """Keep just the keys that `cells` use, and renumber them in place."""
    is_used = np.zeros(len(keys), bool)
    is_used[cells["key"]] = True
    cells["key"] = (np.cumsum(is_used) - 1)[cells["key"]]
    return Tally(keys.take(np.flatnonzero(is_used)), cells)
