"""Thresholds from the false-alarm budget and the scores of clean traffic that was held out."""

from collections.abc import Mapping, Sequence

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.terms import DAY_S
from stillwell.detectors.combine import DETECTORS
from stillwell.detectors.contract import Scores

AIM = 0.5  # of the budget
MAX_WINDOW_RATE = 0.01
BLOCK_WINDOWS = 16  # neighbouring windows score alike, and would be one incident
_TAIL_SHARE, _MIN_TAIL, _MAX_TAIL = 0.01, 20, 200

Peaks = Mapping[str, Array]  # for each measure, the highest score in each block


def block_peaks(scores: Scores, windows: int) -> Array:
    peaks = np.zeros(-(-windows // BLOCK_WINDOWS))
    np.maximum.at(peaks, scores.window // BLOCK_WINDOWS, scores.score.astype(np.float64))
    return peaks


def thresholds(held_out: Sequence[Peaks], false_incidents_per_day: float) -> dict[str, float]:
    """Each detector gets an equal share, and splits it among its measures.

    Every flagged block is budgeted as an incident of its own, which errs on the quiet side.
    """
    rate = min(AIM * false_incidents_per_day * BLOCK_WINDOWS / DAY_S, MAX_WINDOW_RATE) / len(
        DETECTORS
    )
    found = {}
    for detector in DETECTORS.values():
        for measure, floor in detector.floors.items():
            peaks = np.concatenate([np.zeros(0), *(fold.get(measure, ()) for fold in held_out)])
            found[measure] = round(max(tail_quantile(peaks, rate / len(detector.floors)), floor), 3)
    return found


def tail_quantile(peaks: Array, rate: float) -> float:
    """The score that blocks exceed at `rate`, from an exponential tail where the data runs out."""
    ranked = np.sort(peaks)[::-1]
    size = min(int(np.clip(_TAIL_SHARE * len(peaks), _MIN_TAIL, _MAX_TAIL)), len(ranked) - 1)
    if size < 1:
        return -np.inf
    allowed = rate * len(peaks)
    observed = ranked[min(int(allowed), len(ranked) - 1)]
    mean_excess = (ranked[:size] - ranked[size]).mean()
    fitted = ranked[size] + mean_excess * np.log(size / allowed) if allowed < size else observed
    return float(max(fitted, observed)) + 1e-3
