"""A noisy signal that repeats a stretch of its own past exactly, as only a recording would."""

from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array, record
from stillwell.core.jit import kernel
from stillwell.core.model import Model
from stillwell.core.state import Stateful
from stillwell.core.tables import Cache, claim, mix
from stillwell.detectors import kinds, phrases
from stillwell.detectors.contract import Reason, Scores
from stillwell.detectors.subjects import score_signals
from stillwell.features.extractor import Course, Features
from stillwell.features.history import BLUR, N_VIEWS

# One stretch in four is remembered, so together the noisy signals look back a million readings.
MEMORY, _SAMPLING = 1 << 18, 3
_TRACE = record(f8="value", i8="digest changes matches since")


class Noisy(NamedTuple):
    signals: Array
    lengths: Array  # how many changes on end could not come again by chance
    blurs: Array  # with more rounding than this, they could


class Repeats(Stateful):
    STATE = ("_traces", "_cache", "_seen_at", "_clock")

    def __init__(self, noisy: Noisy) -> None:
        self._noisy, self._traces = noisy, np.zeros(len(noisy.signals), _TRACE)
        self._cache, self._seen_at = Cache.empty(MEMORY), np.zeros(MEMORY, np.int64)
        self._clock = np.zeros(2, np.int64)  # windows and segments so far

    def of(self, course: Course) -> tuple[Array, Array]:
        """`[window, signal]`: how many stretches on end were seen before, and how long before."""
        values = np.take(course.readings.last, self._noisy.signals, axis=1)
        values[self._noisy.blurs < course.views[self._noisy.signals * N_VIEWS + BLUR].T] = np.nan
        matches, since = np.zeros((2, *values.shape), np.int32)
        state = (self._traces, self._cache, self._seen_at, self._clock)
        _follow(course.windows.windows, values, self._noisy.lengths, *state, matches, since)
        return matches, since


@kernel
def _follow(
    windows: Array,
    values: Array,
    lengths: Array,
    traces: Array,
    cache: Cache,
    seen_at: Array,
    clock: Array,
    matches: Array,
    since: Array,
) -> None:
    for window in range(len(windows)):
        clock[0] += 1
        clock[1] += windows[window].fresh  # files that overlap in time are no replay
        for column in range(len(traces)):
            trace, value = traces[column], values[window, column]
            if windows[window].fresh:
                trace.changes = trace.matches = 0
            if np.isnan(value) or value == trace.value:
                continue
            # Each value is shifted out of the digest again after about `length` more.
            word = mix(mix(1, int(np.float64(value).view(np.int64))), 1)
            trace.digest = (trace.digest << 64 // lengths[column]) + word
            trace.value, trace.changes = value, trace.changes + 1
            tag = mix(mix(mix(clock[1], column << 32), trace.digest), 1)
            if trace.changes >= lengths[column] and tag >> 8 & _SAMPLING == 0:
                slot, is_new = claim(cache, tag, clock[0])
                trace.matches, trace.since = (
                    0 if is_new else trace.matches + 1,
                    clock[0] - seen_at[slot],
                )
                seen_at[slot] = clock[0]
            matches[window, column], since[window, column] = trace.matches, trace.since


class Replay(Stateful):
    STATE = ("_repeats",)

    def __init__(self, model: Model) -> None:
        self._signals, self._repeats = model.part(Noisy).signals, Repeats(model.part(Noisy))

    def score(self, features: Features) -> Scores:
        extractor, (matches, since) = features.extractor, self._repeats.of(features)
        window, column = at = np.nonzero(matches)
        signal = self._signals[column]

        def reason(item: int) -> Reason:
            name = phrases.signal(extractor, signal[item])
            seen = phrases.reading(
                extractor, signal[item], features.readings.last[window[item], signal[item]]
            )
            ago = phrases.duration(
                since[window[item], column[item]] * int(extractor.layout.window_s)
            )
            return Reason(
                f"{name} read {seen}, repeating its readings of {ago} before, digit for digit",
                "fresh readings, whose noise never repeats",
                name,
            )

        return score_signals(
            "local.replay", kinds.REPLAY, features, window, signal, matches[at], reason
        )
