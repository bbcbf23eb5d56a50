"""What counts as a large error, for each expert and each span of time."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.detectors.strain import N_STATISTICS, STILL, Units, weigh
from stillwell.features.extractor import Features
from stillwell.features.predictor import Predictors, predict

SPREADS = 4.0
# Short data cannot show every bias that a regime has, so no unit is less than these.
LEAST = (4.5, 2.0, 1.0, 0.5, 24.0)
MAX_FORGIVEN = 32
_FORGIVEN_SHARE = 0.25  # of the windows that the budget lets all the experts flag between them


class Record(NamedTuple):
    """How the experts did on some windows. Arrays are `[expert, statistic, ...]`."""

    highest: Array
    squares: Array
    count: Array


def forgiven(windows: int, rate: float) -> int:
    """How many of its worst windows an expert's units need not cover."""
    return min(int(_FORGIVEN_SHARE * windows * rate), MAX_FORGIVEN)


def keep_record(predictors: Predictors, batches: Iterable[Features], kept: int) -> Record:
    everyone = np.arange(len(predictors.experts))
    totals, squares, count = np.zeros((3, len(everyone), N_STATISTICS))
    highest = np.zeros((*totals.shape, kept), np.float32)
    for features in batches:
        errors = predict(predictors, everyone, features.views)
        weighed = weigh(errors, features.windows.windows, np.full(totals.shape, np.inf), totals)
        squares += np.einsum("esw,esw->es", weighed, weighed)
        count += np.count_nonzero(~np.isnan(errors.z), axis=1)[:, None]
        highest = _highest([highest, weighed], kept)
    return Record(highest, squares, count)


def fit_units(records: Sequence[Record]) -> Units:
    highest = _highest([one.highest for one in records], records[0].highest.shape[-1]).min(axis=-1)
    squares, count = (sum(part) for part in list(zip(*records, strict=True))[1:])
    typical = SPREADS * np.sqrt(squares / np.maximum(count, 1))
    typical[:, STILL] = 0
    usual = np.maximum(np.maximum(highest, typical), LEAST)
    return Units(np.where(count > 0, usual, np.inf))


def _highest(parts: list[Array], kept: int) -> Array:
    if kept == 1:
        return np.max([part.max(axis=-1, keepdims=True) for part in parts], axis=0)
    return np.partition(np.concatenate(parts, axis=-1), -kept, axis=-1)[..., -kept:]
