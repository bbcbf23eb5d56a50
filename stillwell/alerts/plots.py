"""The recent past of each signal and conversation, from which an incident gets its plot."""

from bisect import bisect_left
from collections import deque
from typing import NamedTuple

import numpy as np

from stillwell.alerts.outputs import Document
from stillwell.core.addresses import FAMILY, MAC, MANY, NAMED, NOBODY
from stillwell.core.batches import Array
from stillwell.detectors import phrases
from stillwell.detectors.contract import Subject
from stillwell.detectors.kinds import KINDS, Scope
from stillwell.features.extractor import Extractor, Features
from stillwell.features.windows import Tally

BEFORE, AFTER = 120, 60  # windows
MOST_CELLS = 1 << 20  # kept, besides the latest batch: a flood shortens the past


class _Stretch(NamedTuple):
    seconds: Array
    values: Array
    rows: Tally


class Past:
    def __init__(self, extractor: Extractor) -> None:
        self._extractor, self._stretches = extractor, deque[_Stretch]()
        self._window_s = int(extractor.layout.window_s)

    def add(self, features: Features) -> None:
        readings, windows = features.readings, features.windows
        values = np.where(np.isnan(readings.written), readings.last, readings.written)
        self._stretches.append(_Stretch(windows.windows["second"], values, windows.rows))

    def trim(self) -> None:
        stretches, windows, cells = self._stretches, 0, 0
        for count, stretch in enumerate(reversed(stretches), 1):
            windows, cells = windows + len(stretch.seconds), cells + len(stretch.rows.cells)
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
                values += (
                    stretch.values[near, signal] if signal >= 0 else _rates(stretch, subject, near)
                ).tolist()
        points = sorted(
            (at, value) for at, value in zip(times, values, strict=True) if np.isfinite(value)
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


def _rates(stretch: _Stretch, subject: Subject, windows: Array) -> Array:
    keys, cells = stretch.rows
    is_counted = np.ones(len(keys), bool)
    for host in _hosts(subject):
        ends = [
            keys[f"{end}_mac"] | MAC if host & FAMILY == MAC else keys[end]
            for end in ("src", "dst")
        ]
        is_counted &= (ends[0] == host) | (ends[1] == host)
    cells = cells[
        slice(*(bisect_left(cells["window"], at) for at in (windows[0], windows[-1] + 1)))
    ]
    return np.bincount(
        cells["window"], cells["count"] * is_counted[cells["key"]], len(stretch.seconds)
    )[windows]
