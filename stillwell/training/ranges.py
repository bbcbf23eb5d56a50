"""Which signals a plant has, how often each is read, and the range that it may move in."""

from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.errors import StillwellError
from stillwell.core.tables import Index, fields
from stillwell.core.terms import SPACE_BITS
from stillwell.features.known import SIGNAL, SIGNAL_KEY
from stillwell.features.signals import Reader, addressed, signed
from stillwell.features.windows import Windows

MAX_SIGNALS = 100_000
LIVELY_CHANGES = 10  # a signal that changed less often has not shown how it moves
_BLOCKS = 4
_MARGIN = 0.25
_DORMANT_MARGIN = 16


class Survey(NamedTuple):
    signals: Array
    stale_after: Array


def is_counter(steps: Array) -> bool:
    return bool(np.count_nonzero(steps) >= LIVELY_CHANGES and steps.min() >= 0)


def survey_signals(windows: Windows) -> Survey:
    keys = windows.accesses.keys
    keys = addressed(keys[Index(*fields(keys, f"{SIGNAL_KEY} n_values")).first])
    keys = np.sort(keys[Index(*fields(keys, SIGNAL_KEY)).first], order=SIGNAL_KEY.split())
    if len(keys) > MAX_SIGNALS:
        raise StillwellError(f"the traffic has {len(keys):,} signals; the limit is {MAX_SIGNALS:,}")
    signals = np.zeros(len(keys), SIGNAL)
    for name in SIGNAL_KEY.split():
        signals[name] = keys[name]
    readings, stale_after = Reader(signals).of(windows), np.zeros(len(keys), np.int64)
    for column, signal in enumerate(signals):
        seen = np.stack([part[:, column] for part in readings], axis=1)
        when = np.flatnonzero(~np.isnan(readings.last[:, column]))
        if len(when) > 1:
            stale_after[column] = 2 * np.median(np.diff(when)) + 1
        signal["low"], signal["high"] = -np.inf, np.inf
        if SPACE_BITS[signal["space"]] > 1:
            signal["signed"] = _span(signed(seen)) < _span(seen) / 2
            seen = signed(seen) if signal["signed"] else seen
            steps = np.diff(seen[when, readings._fields.index("last")])
            if not is_counter(steps):
                signal["low"], signal["high"] = _range(seen, steps, signal["signed"])
    return Survey(signals, stale_after)


def _span(values: Array) -> float:
    return float(np.nanmax(values) - np.nanmin(values))


def _range(seen: Array, steps: Array, is_signed: bool) -> tuple[float, float]:
    """The extremes seen, widened by more than any one stretch of time went beyond the others."""
    low, high = float(np.nanmin(seen)), float(np.nanmax(seen))
    blocks = np.array_split(seen[~np.isnan(seen).all(axis=1)], _BLOCKS)
    lows = np.sort([np.nanmin(block) for block in blocks if len(block)])
    highs = np.sort([np.nanmax(block) for block in blocks if len(block)])
    overshoot = max(np.ptp(lows[:2]), np.ptp(highs[-2:]))
    margin = max(_MARGIN * (high - low) + 2 * overshoot, _MARGIN * max(-low, high), 2)
    if np.count_nonzero(steps) < LIVELY_CHANGES:
        margin = max(margin, high - low, _DORMANT_MARGIN)
    floor = np.floor(low - margin)
    return floor if is_signed else max(floor, 0), np.ceil(high + margin)
