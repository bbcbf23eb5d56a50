"""All the features of a batch of windows. The sensor and `learn` both get theirs here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stillwell.core.addresses import FAMILY, NAMED, NOBODY, name_id
from stillwell.core.batches import Array
from stillwell.core.errors import StillwellError
from stillwell.core.state import Stateful
from stillwell.core.tables import Index, fields, pick
from stillwell.core.terms import NO_UNIT
from stillwell.features import rows, vectors
from stillwell.features.conversations import Standing, Sums
from stillwell.features.directions import Directions
from stillwell.features.history import N_VIEWS, NOW, History
from stillwell.features.known import CONVERSATION_KEY, DEVICE, DEVICE_KEY, SIGNAL_KEY, Known
from stillwell.features.layout import Layout
from stillwell.features.pairs import as_partners
from stillwell.features.rows import Rows
from stillwell.features.signals import Reader, Readings
from stillwell.features.symbols import Codebook, Scaling, Symbols
from stillwell.features.vectors import Vectors
from stillwell.features.windows import Windows

SCHEMA = {
    "rows": list(rows.COLUMNS),
    "classes": list(rows.CLASSES),
    "vectors": list(vectors.COLUMNS),
}
SETTLING_WINDOWS = 32  # after a start or a blackout, a device's recent past says little


class Feed(NamedTuple):
    """What an input holds."""

    has_packets: bool = True
    columns: Sequence[str] = ()


PACKETS_ONLY = Feed()


class Extractor(Stateful):
    """`signals` and `names` are the learned signals, then any that the baseline has gained."""

    STATE = ("_history", "_idle", "_steady", "_directions", "_reported")

    def __init__(
        self,
        known: Known,
        layout: Layout,
        feed: Feed = PACKETS_ONLY,
        coding: tuple[Scaling, Codebook] | None = None,
    ) -> None:
        self.known, self.layout, self.feed, self.coding = known, layout, feed, coding
        learned = Index(*fields(layout.conversations, CONVERSATION_KEY))
        self.is_accepted = ~learned.has(*fields(known.conversations, CONVERSATION_KEY))
        self.signals, self.names = _with_edits(layout, known)
        self.reader = Reader(self.signals, self.names, feed.columns, len(layout.signals))
        is_column = self.signals["server"] == NOBODY
        is_fed = np.isin(np.arange(len(self.signals)), self.reader.fed)
        self.is_absent = ~is_fed & (is_column | (not feed.has_packets))
        self.homes = self._homes(is_column)
        self.vectors = Vectors(layout.devices, known, self.is_accepted)
        self._history, self._directions = History(layout), Directions(known)
        self._reported = np.full(len(layout.signals), np.nan)
        self._idle, self._steady = np.zeros((2, 1), np.int64)

    def _homes(self, is_column: Array) -> Array:
        """The device that each signal's alerts are about: its server, or else its group."""
        homes = self.signals[DEVICE_KEY.split()].astype(DEVICE)
        owners = self.layout.devices[self.layout.traits["owner"]]
        for name in self.layout.groups.tolist():
            self.known.book.pin_name(name)
        for signal in np.flatnonzero(is_column):
            if signal < len(owners):
                homes[signal] = owners[signal]
            else:
                self.known.book.pin_name(self.names[signal])
                homes[signal] = (name_id(self.names[signal]), 0, NO_UNIT)
        return homes

    def extract(
        self, windows: Windows, tamper: Callable[[Readings], None] | None = None
    ) -> "Features":
        """`tamper` may change the readings first, as an injected attack does."""
        windows, is_fresh = as_partners(windows, self.known), windows.windows["fresh"] == 1
        idle = run_lengths((windows.windows["packets"] == 0) & ~is_fresh, self._idle)
        is_blind = idle >= ((self.feed.has_packets and self.known.baseline.quiet_after_s) or np.inf)
        steady = run_lengths(~is_blind & ~is_fresh, self._steady)
        readings = self.reader.of(windows, self._reported)
        if tamper:
            tamper(readings)
        views = self._history.of(windows.windows, readings)
        one_way = self._directions.one_way(windows, is_fresh | is_blind)
        is_settled = steady >= SETTLING_WINDOWS
        return Features(windows, readings, views, self, idle, is_blind, one_way, is_settled)


def _with_edits(layout: Layout, known: Known) -> tuple[Array, list[str]]:
    listed, names = known.signals, [entry.name for entry in known.baseline.signals]
    entry = Index(*fields(listed, SIGNAL_KEY)).find(*fields(layout.signals, SIGNAL_KEY))
    signals = layout.signals.copy()
    signals["low"] = pick(listed["low"], entry, -np.inf)
    signals["high"] = pick(listed["high"], entry, np.inf)
    for changed in entry[(entry >= 0) & (pick(listed["type"], entry, 0) != signals["type"])]:
        raise StillwellError(
            f"baseline.yaml: signals: entry {changed + 1}: the models were fitted on another "
            "`type`; set the new one in stream.yaml and learn again"
        )
    added = np.setdiff1d(np.arange(len(listed)), entry)
    learned = [
        (at >= 0 and names[at]) or name
        for at, name in zip(entry, layout.names.tolist(), strict=True)
    ]
    return np.concatenate([signals, listed[added]]), learned + [names[at] for at in added]


def run_lengths(holds: Array, carried: Array) -> Array:
    """For how many windows on end something has held. `carried` joins one batch to the next."""
    position = np.arange(1, len(holds) + 1).reshape(-1, *[1] * (holds.ndim - 1))
    lengths = position - np.maximum.accumulate(np.where(holds, -carried, position))
    carried[:] = lengths[-1]
    return lengths


@dataclass(frozen=True)
class Course:
    """What some signals did in some windows."""

    windows: Windows
    readings: Readings
    views: Array  # see `history`

    @property
    def values(self) -> Array:
        """`[window, signal]`: each learned signal's value as the window ends."""
        return self.views[NOW::N_VIEWS][:-1].T


@dataclass(frozen=True)
class Features(Course):
    """What only some detectors need is worked out when the first of them asks."""

    extractor: Extractor
    idle: Array  # for each window, how many on end have been empty
    is_blind: Array  # too many have: the mirror is dead
    one_way: Array  # see `directions`
    is_settled: Array

    @cached_property
    def standing(self) -> Standing:
        return Standing.of(self.windows.rows.keys, self.extractor.known, self.extractor.is_accepted)

    @cached_property
    def sums(self) -> Sums:
        return Sums.of(self.windows.rows, self.standing, self.extractor.known)

    @cached_property
    def rows(self) -> Rows:
        return Rows.of(self.windows.rows, self.standing, self.sums)

    @cached_property
    def traffic(self) -> Array:
        return self.extractor.vectors.of(self.windows, self.standing, self.sums)

    @cached_property
    def is_telling(self) -> Array:
        """`[window, device]`: whether its state can be judged.

        An empty window may be the start of a blackout, and a group is nothing but its signals.
        """
        assert self.extractor.coding, "states need a fitted codebook"
        signal = self.extractor.coding[0].signal
        is_group = self.extractor.layout.devices["server"] & FAMILY == NAMED
        is_telling = np.full((len(self.windows), len(signal)), self.extractor.feed.has_packets)
        is_gap = np.pad(np.isnan(self.values), ((0, 0), (0, 1)))
        is_telling[:, is_group] = ~is_gap[:, signal[is_group]].any(axis=-1)
        is_whole = (self.windows.windows["partial"] == 0) & (self.one_way == 0)
        return is_telling & ((self.idle == 0) & is_whole)[:, None]

    @cached_property
    def symbols(self) -> Symbols:
        assert self.extractor.coding, "symbols need a fitted codebook"
        scaling, codebook = self.extractor.coding
        return Symbols.of(scaling.vectors(self.traffic, self.values), codebook)
