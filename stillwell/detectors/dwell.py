"""How long a pump or valve stays as it is, and signals that never changed at all."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array, record
from stillwell.core.jit import kernel
from stillwell.core.model import Model
from stillwell.core.state import Stateful
from stillwell.detectors import kinds, phrases
from stillwell.detectors.contract import Reason, Scores
from stillwell.detectors.subjects import score_signals
from stillwell.features.extractor import Course, Features
from stillwell.features.history import N_VIEWS, NOW

BLIP = 2  # windows: contacts chatter

# A signal's spells at one value, in windows. `width` is their spread on a log scale, and
# `shortest` is 0 where they were too irregular for a short one to mean anything.
SPELL = record(i8="signal", f8="value shortest longest width")
CONSTANT = record(i8="signal", f8="value slack")
_RUN = record(f8="value", i8="length is_whole")


class Spells(NamedTuple):
    spells: Array
    constants: Array


class Runs(Stateful):
    """Follows, for some signals, how long each has held its value."""

    STATE = ("_runs",)

    def __init__(self, signals: Array) -> None:
        self._signals, self._runs = signals, np.zeros(len(signals), _RUN)

    def of(self, course: Course) -> tuple[Array, Array, Array]:
        """`[signal, window]`: a value, how long it has lasted, and whether it has just ended."""
        values = course.views[self._signals * N_VIEWS + NOW]
        lengths, is_over = np.empty(values.shape, np.int32), np.empty(values.shape, bool)
        _follow(course.windows.windows, self._runs, values, lengths, is_over)
        return values, lengths, is_over


@kernel
def _follow(windows: Array, runs: Array, values: Array, lengths: Array, is_over: Array) -> None:
    for row in range(len(runs)):
        run = runs[row]
        for window in range(len(windows)):
            value = values[row, window]
            if windows[window].fresh or np.isnan(value + run.value):
                run.value, run.length, run.is_whole = value, 0, False
            is_over[row, window] = abs(value - run.value) > 0 and run.is_whole
            values[row, window], lengths[row, window] = run.value, run.length
            if abs(value - run.value) > 0:
                run.value, run.length, run.is_whole = value, 0, True
            run.length += 1


class Dwell(Stateful):
    """A changed rhythm is news once. Until the old one returns, it is only recorded."""

    STATE = ("_runs", "_was_odd")

    def __init__(self, model: Model) -> None:
        self._spells, self._constants = model.part(Spells)
        self._runs = Runs(self._spells["signal"])
        self._threshold = model.thresholds.get("local.dwell", np.inf)
        self._was_odd = np.zeros((len(self._spells), 1), bool)  # each one's last whole spell

    def score(self, features: Features) -> Iterator[Scores]:
        yield self._spell_lengths(features)
        yield self._first_changes(features)

    def _spell_lengths(self, features: Features) -> Scores:
        values, lengths, is_over = self._runs.of(features)
        extractor, of_row = features.extractor, self._spells[:, None]
        is_own = values == of_row["value"]
        # A poll's timing adds or takes a window.
        short = of_row["shortest"] / (lengths + 1) * (is_over & (lengths > BLIP))
        ratio = np.maximum(lengths / (of_row["longest"] + 1), short) * is_own
        row, window = np.nonzero(ratio > 1)
        spells, length = self._spells[row], lengths[row, window]
        score = np.log(ratio[row, window]) / spells["width"]
        is_odd = np.zeros_like(is_over)
        is_odd[row, window] = score > self._threshold
        is_old_news = self._follow_odd(is_odd, is_over & is_own)[row, window]

        def reason(item: int) -> Reason:
            spell, window_s = spells[item], int(extractor.layout.window_s)
            name = phrases.signal(extractor, spell["signal"])
            state = phrases.reading(extractor, spell["signal"], spell["value"])
            lasted, longest, shortest = (
                phrases.duration(n * window_s)
                for n in (length[item], spell["longest"], spell["shortest"])
            )
            if length[item] > spell["longest"]:
                return Reason(f"{name} has been {state} for {lasted}", f"at most {longest}", name)
            return Reason(f"{name} was {state} for only {lasted}", f"at least {shortest}", name)

        scores = score_signals(
            "local.dwell", kinds.ODD_DWELL, features, window, spells["signal"], score, reason
        )

        def subjects(items: Array) -> Array:
            found = scores.subjects(items)
            found["severity"][is_old_news[items]] = 3
            return found

        return replace(scores, subjects=subjects)

    def _follow_odd(self, is_odd: Array, is_end: Array) -> Array:
        """`[spell, window]`: whether its signal's last whole spell, at either value, was odd."""
        is_odd, is_end = np.hstack([self._was_odd, is_odd]), np.pad(is_end, ((0, 0), (1, 0)))
        latest = np.maximum.accumulate(is_end * np.arange(is_end.shape[1]), axis=1)
        was_odd = np.take_along_axis(is_odd, latest, axis=1)
        self._was_odd[:] = was_odd[:, -1:]
        signal = self._spells["signal"]
        return (
            was_odd[np.searchsorted(signal, signal)]
            | was_odd[np.searchsorted(signal, signal, "right") - 1]
        )

    def _first_changes(self, features: Features) -> Scores:
        extractor, values = features.extractor, features.readings.last[:, self._constants["signal"]]
        window, column = np.nonzero(
            abs(values - self._constants["value"]) > self._constants["slack"]
        )
        signal = self._constants["signal"][column]

        def reason(item: int) -> Reason:
            name = phrases.signal(extractor, signal[item])
            seen, usual = (
                phrases.reading(extractor, signal[item], value)
                for value in (
                    values[window[item], column[item]],
                    self._constants["value"][column[item]],
                )
            )
            return Reason(f"{name} read {seen}", f"{usual}, as it always did", name)

        score = np.ones(len(window))
        return score_signals(
            "local.constant", kinds.NEW_STATE, features, window, signal, score, reason
        )
