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
        readings = extractor.reader.of(windows)
        self._last = readings.last[:, : len(self._layout.signals)]
        self._is_written = ~np.isnan(readings.written[:, : self._last.shape[1]]).all(axis=0)
        changes = [np.count_nonzero(np.diff(values[~np.isnan(values)])) for values in self._last.T]
        self._is_lively = np.array(changes, int) >= MIN_CHANGES

    def targets(self, kind: str) -> Array:
        fault, kinds = FAULTS[kind], self._layout.traits["kind"]
        suits = self._is_written if fault.is_written else (kinds == fault.suits) & ~self._is_written
        return np.flatnonzero(self._is_lively & suits)

    def trial(
        self, kind: str, signal: int, strength: float, random: np.random.Generator
    ) -> Iterator[Trial]:
        """None if there is no room for it, or if it would change nothing."""
        read = np.flatnonzero(~np.isnan(self._last[:, signal]))
        length = min(ATTACK_READINGS, len(read) // 3)
        lead = min(LEAD_READINGS, len(read) - length - 1)
        if length < 2 or read[lead] - read[0] < min(SETTLING_WINDOWS, len(self._last) // 2):
            return
        at = int(random.integers(lead, len(read) - length))
        first, start, stop = read[[at - lead, at, at + length]]
        windows, values = self._windows.between(first, stop), self._last[read, signal]
        windows.windows["fresh"][0] = True
        traits, fault = self._layout.traits[signal], FAULTS[kind]
        # A replay must be of something that the sensor saw in this trial.
        past = (
            values[at - lead : at]
            if kind == "replayed values"
            else np.append(values, values[at - 1])
        )
        tamper = tampering(fault, signal, start - first, past, strength, traits["resolution"])
        shown = Readings(*np.repeat(self._last[None, first:stop], len(Readings._fields), axis=0))
        tamper(shown)
        changed = np.flatnonzero(abs(shown.last - self._last[first:stop])[:, signal] > 0)
        if len(changed) >= (1 if traits["kind"] == STATE else length // 2):
            yield Trial(kind, windows, int(changed[0]), tamper, signal)
