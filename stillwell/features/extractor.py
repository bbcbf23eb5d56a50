"""All the features of a batch of windows. The sensor and `learn` both get theirs here."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.state import Stateful
from stillwell.core.tables import Index, fields, pick
from stillwell.features import rows, vectors
from stillwell.features.conversations import Standing, Sums
from stillwell.features.known import CONVERSATION_KEY, SIGNAL_KEY, Known, Layout
from stillwell.features.rows import Rows
from stillwell.features.signals import History, Memory, Reader, Readings
from stillwell.features.symbols import Codebook, Scaling, Symbols
from stillwell.features.vectors import Vectors
from stillwell.features.windows import Windows

SCHEMA = {
    "rows": list(rows.COLUMNS),
    "classes": list(rows.CLASSES),
    "vectors": list(vectors.COLUMNS),
}
SETTLING_WINDOWS = 32  # after a start or a blackout, a device's recent past says little


class Extractor(Stateful):
    STATE = ("_memory", "_idle", "_steady")

    def __init__(
        self, known: Known, layout: Layout, coding: tuple[Scaling, Codebook] | None = None
    ) -> None:
        self.known, self.layout, self.coding = known, layout, coding
        learned = Index(*fields(layout.conversations, CONVERSATION_KEY))
        self.is_accepted = ~learned.has(*fields(known.conversations, CONVERSATION_KEY))
        self.signals = _with_edits(layout.signals, known.signals)
        self.reader = Reader(self.signals)
        self.vectors = Vectors(layout.devices, known, self.is_accepted)
        self._memory = Memory(
            np.pad(layout.stale_after, (0, len(self.signals) - len(layout.signals)))
        )
        self._idle, self._steady = np.zeros((2, 1), np.int64)

    def extract(self, windows: Windows) -> "Features":
        is_fresh = windows.windows["fresh"] == 1
        idle = run_lengths((windows.windows["packets"] == 0) & ~is_fresh, self._idle)
        is_blind = idle >= (self.known.baseline.quiet_after_s or np.inf)
        steady = run_lengths(~is_blind & ~is_fresh, self._steady)
        readings = self.reader.of(windows)
        history = self._memory.of(is_fresh, readings)
        return Features(
            self, windows, idle, is_blind, steady >= SETTLING_WINDOWS, readings, history
        )


def _with_edits(learned: Array, listed: Array) -> Array:
    """The learned signals with the ranges that the baseline now gives them, then any it adds."""
    entry = Index(*fields(listed, SIGNAL_KEY)).find(*fields(learned, SIGNAL_KEY))
    signals = learned.copy()
    signals["low"] = pick(listed["low"], entry, -np.inf)
    signals["high"] = pick(listed["high"], entry, np.inf)
    signals["signed"] = np.where(entry < 0, signals["signed"], pick(listed["signed"], entry, 0))
    return np.concatenate([signals, np.delete(listed, entry[entry >= 0])])


def run_lengths(holds: Array, carried: Array) -> Array:
    """For how many windows on end something has held. `carried` joins one batch to the next."""
    position = np.arange(1, len(holds) + 1).reshape(-1, *[1] * (holds.ndim - 1))
    lengths = position - np.maximum.accumulate(np.where(holds, -carried, position))
    carried[:] = lengths[-1]
    return lengths


@dataclass(frozen=True)
class Features:
    """What only some detectors need is worked out when the first of them asks."""

    extractor: Extractor
    windows: Windows
    idle: Array  # for each window, how many on end have been empty
    is_blind: Array  # too many have: the mirror is dead
    is_settled: Array
    readings: Readings
    history: History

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
    def values(self) -> Array:
        """Each signal's value as the window ends."""
        return np.where(np.isnan(self.readings.last), self.history.before, self.readings.last)

    @cached_property
    def is_telling(self) -> Array:
        """Windows whose counts can be judged. An empty one may be the start of a blackout."""
        return (self.idle == 0) & (self.windows.windows["partial"] == 0)

    @cached_property
    def symbols(self) -> Symbols:
        assert self.extractor.coding, "symbols need a fitted codebook"
        scaling, codebook = self.extractor.coding
        return Symbols.of(scaling.vectors(self.traffic, self.values), codebook)
