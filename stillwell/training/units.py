"""What counts as a large error, for each expert and each span of time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.detectors.strain import JUMP, N_STATISTICS, STILL, UNREST, Units, weigh
from stillwell.features.extractor import Extractor
from stillwell.features.predictor import Predictors, predict
from stillwell.features.windows import Windows
from stillwell.sensor.judge import batch_size

SPREADS = 4.0  # an average strays at least this many times its usual size, given time
# Data cannot show every error that a regime has, so no unit is less than these: after an hour of
# readings, and after a day or more. Only a straight expert, with its few weights, gains by that.
LEAST_READINGS = (3600, 86_400)
LEAST = ((4.5, 2.3, 1.0, 0.5, 24.0), (4.5, 2.3, 0.5, 0.12, 24.0))


class Record(NamedTuple):
    """How the experts did on some windows: `[expert, statistic]`."""

    highest: Array
    squares: Array
    readings: Array


def keep_record(predictors: Predictors, windows: Windows, extractor: Extractor) -> Record:
    everyone = np.arange(len(predictors.experts))
    totals, highest, squares, count = np.zeros((4, len(everyone), N_STATISTICS))
    for features in map(
        extractor.extract, windows.batches(batch_size(extractor.layout, predictors))
    ):
        errors = predict(predictors, everyone, features.views)
        weighed = weigh(errors, features.windows.windows, np.full(totals.shape, np.inf), totals)
        squares += np.einsum("esw,esw->es", weighed, weighed)
        count += np.count_nonzero(~np.isnan(errors.z), axis=1)[:, None]
        highest = np.maximum(highest, weighed.max(axis=-1))
    return Record(highest, squares, count)


def fit_units(records: Sequence[Record], predictors: Predictors) -> Units:
    """From several records. The worst may hold something that happened only once."""
    highest, squares, count = np.array(records).swapaxes(0, 1)
    typical = SPREADS * np.sort(np.sqrt(squares / np.maximum(count, 1)), axis=0)[-2]
    typical[:, [UNREST, STILL]] = 0
    share = np.interp(np.log1p(count.sum(axis=0)), np.log(LEAST_READINGS), (0, 1))
    share *= predictors.experts["is_straight"][:, None]
    least = np.array(LEAST[0]) ** (1 - share) * np.array(LEAST[1]) ** share
    usual = np.maximum(np.maximum(highest.max(axis=0), typical), least)
    usual[predictors.experts["slack"] > 0, JUMP] = np.inf  # one poll can catch a switch half-way
    return Units(np.where(count.any(axis=0), usual, np.inf))
