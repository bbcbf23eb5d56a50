"""Each signal's latest reading and recent past, as the columns that predictors draw on.

A column is one view of one signal: row `signal * N_VIEWS + view` of a `[column, window]` table.
The time of day follows the last signal, as one more.
"""

import math

import numpy as np

from stillwell.core.batches import Array, Record, record
from stillwell.core.jit import helper, kernel
from stillwell.core.spaces import is_held
from stillwell.core.state import Stateful
from stillwell.core.terms import COUNTER, DAY_S, STATE
from stillwell.features.layout import Layout
from stillwell.features.signals import Readings

N_VIEWS = 8
(
    NOW,  # the latest value, until it goes stale
    BEFORE,  # the one before it
    STEP,  # from that to this
    PRIOR,  # the step before that
    TREND,  # the earlier steps, smoothed
    AGE,  # how many readings it has been unchanged for, up to MAX_AGE
    BLUR,  # how far rounding, or a late or lost poll, may have moved the views above
    SWING,  # how far the window's readings went beyond BEFORE and NOW; NaN if it has none
) = range(N_VIEWS)

MAX_AGE = 32  # enough for a pipe's delay, too little to learn a cycle's timetable by heart
CLOCK_BLUR_H = 1.0  # summer time
_TREND_SHARE = 0.25
_GAP_SLACK = 0.3

_PAST = record(
    f8="now before step prior trend second unchanged jolt last_jolt",
    i8="grain has_changed is_written is_held",
)


class History(Stateful):
    STATE = ("_past",)

    def __init__(self, layout: Layout) -> None:
        self._traits, self._window_s = layout.traits, int(layout.window_s)
        self._past = np.zeros(len(layout.traits), _PAST)
        self._past["second"], self._past["is_held"] = -np.inf, is_held(layout.signals["space"])

    def of(self, windows: Array, readings: Readings) -> Array:
        views = np.empty((len(self._past) + 1, N_VIEWS, len(windows)), np.float32)
        _remember(windows, self._window_s, readings, self._traits, self._past, views)
        views[-1] = np.nan
        views[-1, NOW], views[-1, BLUR] = windows["second"] % DAY_S / 3600, CLOCK_BLUR_H
        return views.reshape(-1, len(windows))


@helper
def _forget(past: Record) -> None:
    past.now = past.before = past.step = past.prior = past.trend = np.nan
    past.unchanged = past.has_changed = past.jolt = past.last_jolt = 0


@helper
def _take(past: Record, traits: Record, value: float, second: float) -> None:
    step, gap_s = value - past.now, second - past.second
    if not np.isnan(past.step):
        is_new = np.isnan(past.trend)
        past.trend = past.step if is_new else past.trend + _TREND_SHARE * (past.step - past.trend)
    past.before, past.now, past.prior, past.second = past.now, value, past.step, second
    # A commanded change, or a counter starting over, is no step that the process took.
    is_reset = past.is_written or (
        traits.kind == COUNTER and step < 0 and value <= 3 * traits.reach
    )
    past.step, past.is_written = np.nan if is_reset else step, False
    past.has_changed |= abs(step) > 0
    past.unchanged = past.unchanged + 1 if step == 0 else 0

    past.last_jolt, past.jolt = past.jolt, 0.0
    if not np.isnan(step) and traits.long_gap_s > 0:
        if gap_s > (1 + _GAP_SLACK) * traits.long_gap_s:
            past.jolt = traits.reach * gap_s / traits.long_gap_s
        elif gap_s < (1 - _GAP_SLACK) * traits.short_gap_s:
            past.jolt = traits.reach

    # An export may be rounded more than the learned data was. Zero tells nothing of that.
    if past.grain != traits.grain and traits.kind != STATE and 0 < abs(value) < 1e18 * traits.tick:
        grain = math.gcd(past.grain or traits.coarsest, round(abs(value) / traits.tick))
        past.grain = max(grain, traits.grain)


@kernel
def _remember(
    windows: Array, window_s: int, readings: Readings, all_traits: Array, pasts: Array, out: Array
) -> None:
    for signal in range(len(pasts)):
        past, traits, views = pasts[signal], all_traits[signal], out[signal]
        for window in range(len(windows)):
            at, start = (window, signal), windows[window].second
            if windows[window].fresh:
                past.grain = 0
            lasts_s = np.inf if past.is_held else traits.long_gap_s
            if windows[window].fresh or start - past.second > 2 * lasts_s:
                _forget(past)
            value, is_written = readings.last[at], not np.isnan(readings.written[at])
            if traits.is_driven and is_written:
                value, is_written = readings.written[at], False
            # In the window of a write, a reading may date from either side of it.
            is_read = not np.isnan(value) and not is_written
            past.is_written |= is_written
            views[SWING, window] = np.nan
            if is_read:
                _take(past, traits, value, readings.second[at])
                above = readings.high[at] - max(past.now, past.before)
                swing = max(above, min(past.now, past.before) - readings.low[at])
                views[SWING, window] = swing if swing > 0 else 0.0
            blur = max(past.jolt, past.last_jolt)
            if past.is_written or (not is_read and start + window_s - past.second > lasts_s):
                blur += traits.reach
            if past.grain > traits.grain:
                blur += past.grain * traits.tick
            is_dated = past.has_changed or past.unchanged >= MAX_AGE
            views[NOW, window], views[BEFORE, window] = past.now, past.before
            views[STEP, window], views[PRIOR, window] = past.step, past.prior
            views[TREND, window], views[BLUR, window] = past.trend, blur
            views[AGE, window] = min(past.unchanged, MAX_AGE) if is_dated else np.nan
