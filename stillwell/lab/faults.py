"""Attacks on values, laid over any plant's readings. The rest of the plant does not react."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.terms import ANALOGUE, STATE
from stillwell.features.signals import Readings


class Subject(NamedTuple):
    """A signal's clean values in the windows of an attack, and all that were seen of it before."""

    values: Array
    past: Array
    strength: float  # as a share of its span


def _offset(subject: Subject) -> Array:
    """Toward the middle of its range, so that it stays inside."""
    side = 1 if subject.values.mean() < (subject.past.min() + subject.past.max()) / 2 else -1
    return subject.values + side * subject.strength * np.ptp(subject.past)


def _drift(subject: Subject) -> Array:
    return subject.values + (_offset(subject) - subject.values) * np.linspace(
        0, 1, len(subject.values)
    )


def _leak(subject: Subject) -> Array:
    lost = subject.strength * np.ptp(subject.past) * np.linspace(0, 1, len(subject.values))
    return np.maximum(subject.values - lost, subject.past.min())


def _frozen(subject: Subject) -> Array:
    return np.full(len(subject.values), subject.past[-1])


def _replayed(subject: Subject) -> Array:
    """From the earlier stretch that joins on most smoothly."""
    starts = subject.past[: max(len(subject.past) - len(subject.values), 1)]
    return np.resize(subject.past[abs(starts - subject.values[0]).argmin() :], len(subject.values))


def _other_state(subject: Subject) -> Array:
    levels = np.unique(subject.past)
    return np.full(len(subject.values), levels[abs(levels - subject.values[0]).argmax()])


class Fault(NamedTuple):
    suits: int  # a kind of signal
    forge: Callable[[Subject], Array]
    is_written: bool = False  # it takes a signal that is written, and comes as a write


FAULTS = {
    "forged value": Fault(ANALOGUE, _offset),
    "frozen value": Fault(ANALOGUE, _frozen),
    "replayed values": Fault(ANALOGUE, _replayed),
    "drift": Fault(ANALOGUE, _drift),
    "leak": Fault(ANALOGUE, _leak),
    "stuck pump": Fault(STATE, _other_state),
    "trusted write": Fault(STATE, _other_state, is_written=True),
}


def tampering(
    fault: Fault, signal: int, start: int, past: Array, strength: float, resolution: float
) -> Callable[[Readings], None]:
    """Changes one signal from window `start` on. `past` ends with its last reading before that."""

    def tamper(readings: Readings) -> None:
        windows = start + np.flatnonzero(~np.isnan(readings.last[start:, signal]))
        if not len(windows):
            return
        clean = readings.last[windows, signal]
        forged = fault.forge(Subject(clean, past, strength))
        forged = np.where(
            np.isin(forged, past),
            forged,
            clean + np.rint((forged - clean) / resolution) * resolution,
        )
        for part in readings[:3]:
            part[windows, signal] = forged
        if fault.is_written:
            readings.written[start:, signal] = np.nan
            readings.written[windows[0], signal] = forged[0]

    return tamper
