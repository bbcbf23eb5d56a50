"""Telling a register's type from its clean values: signed or not, alone or half of a pair."""

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.spaces import is_raw_word, strides
from stillwell.core.tables import fields
from stillwell.core.terms import FLOAT32, INT16, INT32, SWAPPED, UINT16, UINT32
from stillwell.features.known import DEVICE_KEY
from stillwell.features.signals import WORD
from stillwell.features.windows import Windows
from stillwell.training.strips import readings_by_strip

MIN_CARRIES = 2
MIN_CHANGES = 10
_RANDOM_STEP = WORD // 16  # the low word of a noisy float jumps about like a random number
_PLAUSIBLE = (0x3800, 0x4C00)  # high words of floats from 0.00003 to 30 million


def guess_types(signals: Array, windows: Windows, given: dict[int, int]) -> dict[int, int]:
    """The type of each signal, less the second registers of pairs. `signals` are sorted."""
    same = [np.diff(column) == 0 for column in fields(signals, f"{DEVICE_KEY} space")]
    is_next = np.diff(signals["address"]) == strides(signals["space"])[1:]
    has_next = np.append(np.all([*same, is_next], axis=0), False)
    is_word = is_raw_word(signals["space"])
    pairs, alone = dict[int, tuple[float, int]](), {}
    for own, words in readings_by_strip(windows, signals, overlap=1):
        seen = np.stack([part.T for part in words[:4]], axis=1)
        latest = np.where(np.isnan(words.last), words.written, words.last).T.copy()
        for at in np.flatnonzero(is_word[own]).tolist():
            number, pair = own.start + at, latest[at : at + 2]
            alone[number] = _word_type(seen[at])
            if has_next[number]:
                doubt, kind = min(_as_pair(pair), _as_pair(pair[::-1], SWAPPED))
                pairs |= {number: (doubt, kind)} if kind else {}
    types = dict(given)
    taken = {*given, *(n + 1 for n in given if given[n] >= UINT32 and has_next[n])}
    for number in _best_pairing({n: p[0] for n, p in pairs.items() if not {n, n + 1} & taken}):
        types[number] = pairs[number][1]
        taken |= {number, number + 1}
    types |= {number: alone.get(number, UINT16) for number in set(range(len(signals))) - taken}
    return dict(sorted(types.items()))


def _best_pairing(doubts: dict[int, float]) -> list[int]:
    """In a row of floats, a low word also seems to go with the next high one. Most pairs win."""
    chosen, run = [], list[int]()
    for number in [*doubts, -2]:
        if run and number != run[-1] + 1:
            chosen += min(
                run[::2],
                run[1::2],
                key=lambda part: (-len(part), sum(map(doubts.__getitem__, part))),
            )
            run = []
        run.append(number)
    return chosen


def _word_type(seen: Array) -> int:
    seen = seen[~np.isnan(seen)]
    if seen.max(initial=0) < WORD // 2:
        return UINT16
    signed = seen - WORD * (seen >= WORD // 2)
    return INT16 if np.ptp(signed) < np.ptp(seen) / 2 else UINT16


def _as_pair(pair: Array, swapped: int = 0) -> tuple[float, int]:
    """The share of the low word's wraps that carry nothing, and the pair's type, or 0 for none."""
    high, low = pair[:, ~np.isnan(pair[0] + pair[1])]
    high_steps, low_steps = (np.diff(high) + WORD // 2) % WORD - WORD // 2, np.diff(low)
    if np.count_nonzero(low_steps) < MIN_CHANGES:
        return np.inf, 0
    size = high % (WORD // 2)
    is_float = np.all(((_PLAUSIBLE[0] <= size) & (size <= _PLAUSIBLE[1])) | (size + low == 0))
    is_noise = np.median(abs(low_steps[low_steps != 0])) > _RANDOM_STEP
    wraps = abs(low_steps) > WORD // 2
    carries = wraps & (high_steps == -np.sign(low_steps))
    is_carried = carries.sum() >= max(
        MIN_CARRIES, 0.9 * np.count_nonzero(wraps | (high_steps != 0))
    )
    doubt = 1 - carries.sum() / (wraps.sum() + 1)
    if is_float and high.any() and (is_noise or is_carried):
        return doubt, FLOAT32 + swapped
    if is_carried:
        return doubt, (INT32 if high.max() >= WORD // 2 else UINT32) + swapped
    return np.inf, 0
