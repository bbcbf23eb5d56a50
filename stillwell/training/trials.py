"""Attacks on values, each injected into a short stretch of clean windows."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.terms import STATE
from stillwell.features.extractor import SETTLING_WINDOWS, Extractor
from stillwell.features.signals import Readings
from stillwell.features.windows import Windows
from stillwell.lab.faults import FAULTS, tampering
from stillwell.training.strips import readings_by_signal

LEAD_READINGS, ATTACK_READINGS = 120, 48
MIN_CHANGES = 3  # a signal that changed less often has no other state to show


class Trial(NamedTuple):
    kind: str
    windows: Windows
    start: int  # the attack lasts from this window to the last
    tamper: Callable[[Readings], None] | None = None
    signal: int = -1


class Stage:
    """Clean windows to hold trials on."""

    def __init__(self, windows: Windows, extractor: Extractor) -> None:
        self._windows, self._layout = windows, extractor.layout
        self._names, self._columns = extractor.names, extractor.feed.columns
        facts = [
            (_changes(readings.last) >= MIN_CHANGES, not np.isnan(readings.written).all())
            for readings in self._readings(slice(len(self._layout.signals)))
        ]
        self._is_lively, self._is_written = np.array(facts, bool).reshape(-1, 2).T

    def _readings(self, signals: slice) -> Iterator[Readings]:
        return readings_by_signal(
            self._windows, self._layout.signals[signals], self._names[signals], self._columns
        )

    def targets(self, kind: str) -> Array:
        fault, kinds = FAULTS[kind], self._layout.traits["kind"]
        suits = self._is_written if fault.is_written else (kinds == fault.suits) & ~self._is_written
        return np.flatnonzero(self._is_lively & suits)

    def trial(
        self, kind: str, signal: int, strength: float, random: np.random.Generator
    ) -> Iterator[Trial]:
        """None if there is no room for it, or if it would change nothing."""
        last = next(self._readings(slice(signal, signal + 1))).last
        read = np.flatnonzero(~np.isnan(last))
        length = min(ATTACK_READINGS, len(read) // 3)
        lead = min(LEAD_READINGS, len(read) - length - 1)
        if length < 2 or read[lead] - read[0] < min(SETTLING_WINDOWS, len(last) // 2):
            return
        at = int(random.integers(lead, len(read) - length))
        first, start, stop = read[[at - lead, at, at + length]]
        windows, values = self._windows.between(first, stop), last[read]
        windows.windows["fresh"][0] = True
        traits, fault = self._layout.traits[signal], FAULTS[kind]
        # A replay must be of something that the sensor saw in this trial.
        past = (
            values[at - lead : at]
            if kind == "replayed values"
            else np.append(values, values[at - 1])
        )
        how = (start - first, past, strength, traits["resolution"])
        shown = Readings(*np.repeat(last[None, first:stop, None], len(Readings._fields), axis=0))
        tampering(fault, 0, *how)(shown)
        changed = np.flatnonzero(abs(shown.last[:, 0] - last[first:stop]) > 0)
        if len(changed) >= (1 if traits["kind"] == STATE else length // 2):
            yield Trial(kind, windows, int(changed[0]), tampering(fault, signal, *how), signal)


def _changes(values: Array) -> int:
    return int(np.count_nonzero(np.diff(values[~np.isnan(values)])))
