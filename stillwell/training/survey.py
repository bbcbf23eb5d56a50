"""Which signals a plant has, what kind each is, and the range that it may move in."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array, Record
from stillwell.core.errors import StillwellError
from stillwell.core.spaces import is_bit, is_raw_word
from stillwell.core.tables import Index, fields
from stillwell.core.terms import ANALOGUE, COUNTER, IGNORED, SIGNAL_KINDS, STATE, TYPES, UINT16
from stillwell.features.known import SIGNAL, SIGNAL_KEY, column_key, signal_key
from stillwell.features.layout import TRAITS
from stillwell.features.signals import Readings, addressed
from stillwell.features.windows import Windows
from stillwell.sensor.settings import SignalSetting
from stillwell.training.relatives import LIVELY_CHANGES
from stillwell.training.strips import readings_by_signal
from stillwell.training.words import guess_types

MAX_SIGNALS = 100_000
MAX_STATES = 16
_DIGITS = 10  # of a value, that rounding is looked for in
_SMALLEST = 1e-30
_BLOCKS = 4
_MARGIN = 0.25
_DORMANT_MARGIN = 16  # in last digits


class Survey(NamedTuple):
    signals: Array
    names: list[str]
    traits: Array
    groups: list[str]  # for each signal, the device that the settings put it in, or ""
    columns: Sequence[str]  # of the input's table

    def readings(self, windows: Windows) -> Iterator[Readings]:
        """Of one signal after another."""
        return readings_by_signal(windows, self.signals, self.names, self.columns)


def survey_signals(
    windows: Windows, columns: Sequence[str] = (), settings: Sequence[SignalSetting] = ()
) -> Survey:
    wanted = {signal_key(setting): setting for setting in settings}
    signals = _registers(windows, wanted)
    keys = signals[SIGNAL_KEY.split()].tolist()
    names = [wanted[key].name if key in wanted else "" for key in keys]
    taken = {name.casefold() for name in names}
    own = [name for name in columns if name.casefold() not in taken]
    keys += map(column_key, own)
    for key in sorted(wanted.keys() - set(keys)):
        raise StillwellError(
            f"{wanted[key]} is in the settings, but is not in the input or is half of a pair"
        )
    signals = np.append(signals, np.array([(*column_key(n), 0, 0, 0) for n in own], SIGNAL))
    groups = [wanted[key].device if key in wanted else "" for key in keys]
    survey = Survey(signals, names + own, np.zeros(len(signals), TRAITS), groups, columns)
    described = zip(keys, signals, survey.traits, survey.readings(windows), strict=True)
    for key, signal, traits, readings in described:
        _describe(readings, traits)
        if key in wanted and wanted[key].kind:
            traits["kind"] = SIGNAL_KINDS.index(wanted[key].kind)
        _set_range(signal, traits, readings)
    return survey


def _registers(windows: Windows, wanted: dict[tuple[int, ...], SignalSetting]) -> Array:
    keys = windows.accesses.keys
    keys = addressed(keys[Index(*fields(keys, f"{SIGNAL_KEY} n_values")).first])
    keys = np.sort(keys[Index(*fields(keys, SIGNAL_KEY)).first], order=SIGNAL_KEY.split())
    if len(keys) > MAX_SIGNALS:
        raise StillwellError(f"the traffic has {len(keys):,} signals; the limit is {MAX_SIGNALS:,}")
    signals = np.zeros(len(keys), SIGNAL)
    for name in SIGNAL_KEY.split():
        signals[name] = keys[name]
    given = {
        number: TYPES.index(kind)
        for number, key in enumerate(signals[SIGNAL_KEY.split()].tolist())
        if key in wanted and (kind := wanted[key].type)
    }
    for number in (number for number in given if not is_raw_word(signals["space"][number])):
        setting = wanted[signals[SIGNAL_KEY.split()][number].item()]
        raise StillwellError(f"{setting} has its type on the wire; `type` is for plain words")
    types = guess_types(signals, windows, given) if len(signals) else {}
    signals = signals[list(types)]
    signals["type"] = list(types.values())
    return signals


def _describe(readings: Readings, traits: Record) -> None:
    is_read, is_written = ~np.isnan(readings.last), ~np.isnan(readings.written)
    traits["is_driven"] = 2 * is_written.sum() > is_read.sum()
    is_taken = is_read | (is_written & bool(traits["is_driven"]))
    values = np.where(is_read, readings.last, readings.written)[is_taken]
    if len(values) > 1:
        gaps = abs(np.diff(readings.second[is_taken]))
        traits["short_gap_s"], traits["long_gap_s"] = np.quantile(gaps, (0.1, 0.9))
    levels, steps = np.unique(np.append(values, [0] * (not len(values)))), np.diff(values)
    traits["lowest"], traits["highest"] = levels[[0, -1]]
    stays = values[1:][steps == 0]
    is_stop = [
        level == 0 or np.count_nonzero(stays == level) >= LIVELY_CHANGES
        for level in levels[[0, -1]]
    ]
    traits["floor"], traits["ceiling"] = np.where(is_stop, levels[[0, -1]], (-np.inf, np.inf))
    traits["kind"] = _kind(levels, steps[steps != 0])
    traits["reach"] = (steps if traits["kind"] == COUNTER else abs(steps)).max(initial=0)
    magnitude = int(np.floor(np.log10(max(abs(levels).max() or 1, _SMALLEST))))
    span = int(np.floor(np.log10(max(np.ptp(levels) or 10.0**magnitude, _SMALLEST))))
    traits["tick"] = tick = 10.0 ** (magnitude - _DIGITS)
    traits["coarsest"] = 10 ** max(span + 2 - magnitude + _DIGITS, 0)
    traits["grain"] = np.gcd.reduce(
        np.append(np.rint(levels / tick).astype(np.int64), traits["coarsest"])
    )
    traits["resolution"] = (
        np.diff(levels).min() if len(levels) > 1 else min(traits["grain"] * tick, 1)
    )


def _kind(levels: Array, changes: Array) -> int:
    """A counter only rises, but for the odd wrap or reset. A slow analogue value never skips."""
    if len(levels) <= 2:
        return STATE
    falls = changes[changes < 0]
    if len(changes) - len(falls) >= LIVELY_CHANGES * (1 + len(falls)) and np.all(
        -falls > np.ptp(levels) / 2
    ):
        return COUNTER
    skips = abs(changes).max() > 1.5 * np.diff(levels).min()
    recurs = len(changes) >= 2 * len(levels)
    return STATE if len(levels) <= MAX_STATES and skips and recurs else ANALOGUE


def ranged(survey: Survey, windows: Windows) -> Array:
    """The signals, each with the range that it shows in these windows."""
    signals = survey.signals.copy()
    for signal, traits, readings in zip(
        signals, survey.traits, survey.readings(windows), strict=True
    ):
        _set_range(signal, traits, readings)
    return signals


def _set_range(signal: Record, traits: Record, readings: Readings) -> None:
    signal["low"], signal["high"] = -np.inf, np.inf
    lows, highs = (extreme.reduce(readings[:4]) for extreme in (np.fmin, np.fmax))
    is_seen = ~np.isnan(lows)
    if is_seen.any() and not is_bit(signal["space"]) and traits["kind"] not in (COUNTER, IGNORED):
        digit = min(traits["grain"] * traits["tick"], 1)
        low, signal["high"] = _range(lows[is_seen], highs[is_seen], digit)
        is_unsigned = (
            is_raw_word(signal["space"]) and TYPES[signal["type"]][:4] == TYPES[UINT16][:4]
        )
        signal["low"] = max(low, 0) if is_unsigned else low


def _range(lows: Array, highs: Array, digit: float) -> tuple[float, float]:
    """The extremes seen, widened by more than any one stretch of time went beyond the others."""
    blocks = min(_BLOCKS, len(lows))
    least = np.sort([block.min() for block in np.array_split(lows, blocks)])
    most = np.sort([block.max() for block in np.array_split(highs, blocks)])
    low, high, overshoot = least[0], most[-1], max(np.ptp(least[:2]), np.ptp(most[-2:]))
    margin = max(_MARGIN * (high - low) + 2 * overshoot, _MARGIN * max(-low, high), 2 * digit)
    if np.count_nonzero(np.diff(highs)) < LIVELY_CHANGES:
        margin = max(margin, high - low, _DORMANT_MARGIN * digit)
    decimals = max(2 - int(np.floor(np.log10(max(margin, _SMALLEST)))), 0) * (digit < 1)
    scale = 10.0**decimals
    return np.floor((low - margin) * scale) / scale, np.ceil((high + margin) * scale) / scale
