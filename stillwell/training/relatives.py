"""Which signals move together."""

from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.terms import DAY_S, IGNORED, STATE
from stillwell.features.history import BEFORE, N_VIEWS, NOW, STEP, SWING

LIVELY_CHANGES = 10  # a signal that changed less often has not shown how it moves
STATE_CHANGES = 1  # but a pump that started just once may still explain much
MAX_RELATIVES = 48
# Among thousands of cycles, some keep in step for hours by chance. Until it has been seen for a
# day, a signal of a large plant is compared only with those nearest to it by address or column.
NEIGHBOURS = 64  # on each side
GROUP_SIZE, GROUP_LIKENESS = 8, 0.3
_SCREENED_WINDOWS, _SCREENED_AT_ONCE = 2048, 512


class Kin(NamedTuple):
    """`[lively signal, rank]`: its closest relatives, and their correlation with it."""

    lively: Array
    relatives: Array
    likeness: Array


def centred(columns: Array) -> Array:
    """`[column, window]` less each column's mean, with a missing value at the mean."""
    count = np.maximum((~np.isnan(columns)).sum(axis=1, keepdims=True), 1)
    mean = np.nansum(columns, axis=1, keepdims=True, dtype=np.float64) / count
    return np.nan_to_num(columns - mean)


def spread_out(windows: Array, most: int) -> Array:
    """At most `most` of them, in order. An even stride could fall in step with a cycle."""
    if len(windows) <= most:
        return windows
    return np.sort(np.random.default_rng(0).choice(windows, most, replace=False))


def find_kin(views: Array, kinds: Array, seconds: int) -> Kin:
    is_read = ~np.isnan(views[SWING::N_VIEWS][:-1])
    changes = np.count_nonzero(
        is_read & (abs(views[NOW::N_VIEWS] - views[BEFORE::N_VIEWS])[:-1] > 0), axis=1
    )
    lively = np.flatnonzero(
        (changes >= np.where(kinds == STATE, STATE_CHANGES, LIVELY_CHANGES)) & (kinds != IGNORED)
    )
    windows = spread_out(np.arange(views.shape[1]), _SCREENED_WINDOWS)
    now, step = (centred(views[lively[:, None] * N_VIEWS + v, windows]) for v in (NOW, STEP))
    now, step = (
        (part / (np.linalg.norm(part, axis=1, keepdims=True) + 1e-30)).astype(np.float32)
        for part in (now, step)
    )
    width = max(min(MAX_RELATIVES, len(lively) - 1), 0)
    kin = Kin(lively, np.zeros((len(lively), width), np.int64), np.zeros((len(lively), width)))
    reach = NEIGHBOURS if seconds < DAY_S and len(lively) > 2 * NEIGHBOURS else len(lively)
    for start in range(0, len(lively), _SCREENED_AT_ONCE):
        own = np.arange(start, min(start + _SCREENED_AT_ONCE, len(lively)))
        near = slice(max(start - reach, 0), own[-1] + reach + 1)
        likeness = np.max(
            [abs(a[own] @ b[near].T) for a in (now, step) for b in (now, step)], axis=0
        )
        apart = abs(own[:, None] - np.arange(len(lively))[near])
        likeness[(apart == 0) | (apart > reach)] = -1
        best = np.argsort(-likeness, axis=1, kind="stable")[:, :width]
        kin.relatives[own] = lively[near][best]
        kin.likeness[own] = np.take_along_axis(likeness, best, 1)
    return kin


def group(kin: Kin, signals: Array) -> list[list[int]]:
    """`signals` in small groups, closest pairs first. Those that never move share the last."""
    groups = {signal: [signal] for signal in np.intersect1d(signals, kin.lively).tolist()}
    order = np.argsort(-kin.likeness, axis=None, kind="stable")
    order = order[: np.count_nonzero(kin.likeness >= GROUP_LIKENESS)]
    firsts = np.repeat(kin.lively, kin.relatives.shape[1])[order]
    for one, other in zip(firsts.tolist(), kin.relatives.ravel()[order].tolist(), strict=True):
        if one in groups and other in groups and groups[one] is not groups[other]:
            joined = sorted(groups[one] + groups[other])
            if len(joined) <= GROUP_SIZE:
                groups |= dict.fromkeys(joined, joined)
    found = [members for signal, members in groups.items() if signal == members[0]]
    still = np.setdiff1d(signals, kin.lively).tolist()
    return found + [still] * bool(still)
