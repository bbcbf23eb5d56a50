"""Thresholds from the scores of clean data that was held out, and of attacks injected into it.

For each false-alarm budget on a ladder, a search shares that budget among the measures so that
the fewest attacks are missed and the rest are caught soonest. The ladder is the trade-off curve.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.model import OperatingPoint
from stillwell.core.terms import DAY_S
from stillwell.detectors.combine import DETECTORS
from stillwell.detectors.contract import Scores
from stillwell.detectors.strain import MEASURES

AIM = 0.5  # of the budget
MAX_WINDOW_RATE = 0.01
BLOCK_S = 16  # neighbouring windows score alike, and would be one incident
LADDER = 2.0 ** np.arange(-8, 9)  # times the budget that `learn` was given
# What the search shares out. The rest is spread evenly: no injector knows every attack.
PORTIONS, FREE_SHARE = 12, 0.3
DELAY_WEIGHT = 0.5  # an attack caught at its very end, against one missed
MIN_EXCEEDANCES, AMPLE_EXCEEDANCES = 3, 30  # for one measure, and for all together
CONFIRMED_FLOOR = 0.6
# An expert that a fold surprised by more than this gets wider units in the final model. That was
# new behaviour and not noise, and should not deafen all the other experts too.
CEILING = 1.5
OVERLAPS = (3, 2.5, 2, 1.6, 1.3, 1)
MOMENTS = 32  # at which an attack's scores are kept
_TAIL_SHARE, _MIN_TAIL, _MAX_TAIL = 0.01, 20, 200

FLOORS = {name: floor for one in DETECTORS.values() for name, floor in one.floors.items()}


class Evidence(NamedTuple):
    """Scores by models that were not fitted on the windows that they scored."""

    clean: Array  # [measure, window]
    attacks: Array  # [attack, measure, moment]: the highest so far
    durations_s: Array
    labelled: Array  # [measure, window of a labelled attack]

    @classmethod
    def join(cls, parts: Sequence["Evidence"]) -> "Evidence":
        axes = (1, 0, 0, 1)
        return cls(
            *(np.concatenate(arrays, axis) for *arrays, axis in zip(*parts, axes, strict=True))
        )


def window_peaks(all_scores: Iterable[Scores], windows: int) -> Array:
    """`[measure, window]`: the highest score."""
    peaks = np.zeros((len(FLOORS), windows))
    for scores in all_scores:
        np.maximum.at(
            peaks[list(FLOORS).index(scores.measure)],
            scores.window,
            scores.score.astype(np.float64),
        )
    return peaks


def by_moment(peaks: Array) -> Array:
    moments = np.arange(MOMENTS) * (peaks.shape[1] - 1) // (MOMENTS - 1)
    return np.maximum.accumulate(peaks, axis=1)[:, moments]


def trade_off(evidence: Evidence, budgets: Iterable[float], window_s: int) -> list[OperatingPoint]:
    """Every flagged block of windows is budgeted as an incident, which errs on the quiet side."""
    windows = evidence.clean.shape[1]
    starts = np.arange(0, windows, max(BLOCK_S // window_s, 1))
    blocks, points = np.maximum.reduceat(evidence.clean, starts, axis=1), []
    for budget in budgets:
        allowed = min(AIM * budget * windows * window_s / DAY_S, MAX_WINDOW_RATE * len(starts))
        points.append(_point(evidence, budget, _fill(evidence, blocks, allowed)))
    return points


def _fill(evidence: Evidence, blocks: Array, allowed: float) -> Array:
    """Measures often flag the same blocks, so their shares may add up to more than the whole."""
    ranked = -np.sort(-blocks)
    for overlap in OVERLAPS if allowed >= MIN_EXCEEDANCES else (1,):
        thresholds = _search(evidence, ranked, overlap * allowed)
        if np.count_nonzero((blocks > thresholds[:, None]).any(axis=0)) <= allowed:
            break
    return thresholds


def _search(evidence: Evidence, ranked: Array, allowed: float) -> Array:
    """Hand out the allowed false alarms in portions, then move those about while that helps."""
    measures = np.arange(len(ranked))
    is_active = ranked[:, 0] > 0.5 * np.array(list(FLOORS.values()))
    even = (1 - FREE_SHARE) * allowed / max(is_active.sum(), 1)
    shares = even + FREE_SHARE * allowed * np.arange(PORTIONS + 1) / PORTIONS
    options = np.array(
        [
            [_threshold(peaks, one, measure, allowed >= AMPLE_EXCEEDANCES) for one in shares]
            for peaks, measure in zip(ranked, FLOORS, strict=True)
        ]
    )
    waits = (evidence.attacks[:, :, None] <= options[..., None]).sum(axis=-1)

    def cost(portions: Array) -> float:
        wait = waits[:, measures, portions].min(axis=1)
        harm = np.where(wait == MOMENTS, 1, DELAY_WEIGHT * wait / MOMENTS).sum()
        # Where the attacks cannot tell, lower whichever threshold comes down most.
        return float(harm + 1e-3 * np.log(options[measures, portions]).sum())

    portions, moves = np.zeros(len(measures), np.int64), np.eye(len(measures), dtype=np.int64)
    for _ in range(PORTIONS):
        portions = min(portions + moves, key=cost)
    while True:
        nearby = [
            portions - moves[giver] + move for giver in np.flatnonzero(portions) for move in moves
        ]
        best = min(nearby, key=cost)
        if cost(best) >= cost(portions):
            return options[measures, portions]
        portions = best


def _threshold(ranked: Array, allowed: float, measure: str, is_ample: bool) -> float:
    """A floor stands in for data that is lacking, so it gives way where there is enough."""
    floor, is_confirmed = FLOORS[measure], is_ample or allowed >= MIN_EXCEEDANCES
    if is_confirmed:
        return max(tail_quantile(ranked, max(allowed, MIN_EXCEEDANCES)), floor * CONFIRMED_FLOOR)
    return float(
        np.clip(tail_quantile(ranked, allowed), floor, CEILING if measure in MEASURES else np.inf)
    )


def _point(evidence: Evidence, budget: float, thresholds: Array) -> OperatingPoint:
    wait = (evidence.attacks <= thresholds[:, None]).sum(axis=-1).min(axis=1)
    delays = (wait / MOMENTS * evidence.durations_s)[wait < MOMENTS]
    true, false = (
        (part > thresholds[:, None]).any(axis=0) for part in (evidence.labelled, evidence.clean)
    )
    return OperatingPoint(
        false_incidents_per_day=budget,
        missed_share=round(np.count_nonzero(wait == MOMENTS) / max(len(wait), 1), 4),
        median_delay_s=round(np.median(delays), 1) if len(delays) else None,
        precision=round(true.sum() / (true.sum() + false.sum()), 4) if true.any() else None,
        recall=round(true.mean(), 4) if true.size else None,
        thresholds=dict(zip(FLOORS, thresholds.round(3).tolist(), strict=True)),
    )


def tail_quantile(ranked: Array, allowed: float) -> float:
    """The score that `allowed` of some blocks would exceed, on average. They come highest first.

    Where the data runs out, its tail is taken to be exponential.
    """
    size = min(int(np.clip(_TAIL_SHARE * len(ranked), _MIN_TAIL, _MAX_TAIL)), len(ranked) - 1)
    observed = ranked[min(int(allowed), len(ranked) - 1)]
    if allowed >= min(size, MIN_EXCEEDANCES):
        return float(observed) + 1e-3
    mean_excess = (ranked[:size] - ranked[size]).mean()
    return float(max(ranked[size] + mean_excess * np.log(size / allowed), observed)) + 1e-3
