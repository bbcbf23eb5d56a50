"""The recent past of each signal and conversation, from which an incident gets its plot."""

import math
from collections import deque
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stillwell.alerts.outputs import Document
from stillwell.core.addresses import FAMILY, MAC, MANY, NAMED, NOBODY
from stillwell.core.batches import Array, ranges
from stillwell.core.tables import Index
from stillwell.detectors import phrases
from stillwell.detectors.contract import Subject
from stillwell.detectors.kinds import KINDS, Scope
from stillwell.features.extractor import Extractor, Features

BEFORE, AFTER = 120, 60  # windows
MOST_CELLS = 1 << 17  # kept, besides the latest batch: a flood shortens the past


@dataclass
class _Stretch:
    seconds: Array
    values: Array
    ends: Array  # [address, row key]: of the sender and the receiver, then their MACs
    cells: Array

    @cached_property
    def _pairs(self) -> tuple[Array, Array, Array]:
        """Each pair's addresses; the cells, pair by pair; and where each pair's start."""
        ends, cells = self.ends, self.cells
        pairs = Index(*ends)
        pair = pairs.numbers[cells["key"]]
        sizes = np.bincount(pair + 1, minlength=len(pairs) + 1)
        return ends[:, pairs.first], cells.take(np.argsort(pair)), np.cumsum(sizes)

    def rates(self, hosts: list[int]) -> Array:
        """For each window, the packets that involve all these hosts."""
        ends, cells, starts = self._pairs
        is_counted = np.ones(ends.shape[1], bool)
        for host in hosts:
            is_counted &= ((ends[2:] if host & FAMILY == MAC else ends[:2]) == host).any(axis=0)
        pairs = np.flatnonzero(is_counted)
        cells = cells.take(ranges(starts[pairs], starts[pairs + 1] - starts[pairs]))
        return np.bincount(cells["window"], cells["count"], len(self.seconds))


class Past:
    def __init__(self, extractor: Extractor) -> None:
        self._extractor, self._stretches = extractor, deque[_Stretch]()
        self._window_s = int(extractor.layout.window_s)

    def add(self, features: Features) -> None:
        readings, windows = features.readings, features.windows
        values = np.where(np.isnan(readings.written), readings.last, readings.written)
        keys, cells = windows.rows
        ends = np.array([keys["src"], keys["dst"], keys["src_mac"] | MAC, keys["dst_mac"] | MAC])
        self._stretches.append(_Stretch(windows.windows["second"], values, ends, cells))

    def trim(self) -> None:
        stretches, windows, cells = self._stretches, 0, 0
        for count, stretch in enumerate(reversed(stretches), 1):
            windows, cells = windows + len(stretch.seconds), cells + len(stretch.cells)
            if windows > BEFORE + AFTER or cells > MOST_CELLS:
                self._stretches = deque(list(stretches)[-count:])
                return

    def plot(self, subject: Subject, signal: int, second: int) -> Document | None:
        """The signal if there is one, and otherwise the packets of its hosts."""
        if signal < 0 and (
            subject.target & FAMILY == NAMED or not self._extractor.feed.has_packets
        ):
            return None
        times, values, window_s = [], [], self._window_s
        for stretch in self._stretches:
            into = (stretch.seconds - second) // window_s
            if len(near := np.flatnonzero((into >= -BEFORE) & (into <= AFTER))):
                times += (stretch.seconds[near] - second).tolist()
                all_values = (
                    stretch.values[:, signal] if signal >= 0 else stretch.rates(_hosts(subject))
                )
                values += all_values[near].tolist()
        points = sorted(
            (at, value) for at, value in zip(times, values, strict=True) if math.isfinite(value)
        )
        plot: Document = {"second": second, "points": points, "is_rate": signal < 0}
        if signal < 0:
            return plot | {"title": self._rate_title(subject)}
        limits = self._extractor.signals[["low", "high"]][signal].tolist()
        title = phrases.signal(self._extractor, signal)
        return plot | {"title": title, "limits": list(filter(np.isfinite, limits))}

    def _rate_title(self, subject: Subject) -> str:
        names = list(map(self._extractor.known.book.text, _hosts(subject)))
        which = (
            f" between {names[0]} and {names[1]}"
            if names[1:]
            else f" to and from {names[0]}"
            if names
            else ""
        )
        return f"Packets a second{which}"


def _hosts(subject: Subject) -> list[int]:
    scope = KINDS[subject.kind].scope
    ends = [subject.actor, subject.target] if scope.has_actor else [subject.target]
    ends = [host for host in ends if host not in (NOBODY, MANY)]
    return ends[:1] if scope is Scope.ACTOR else ends
