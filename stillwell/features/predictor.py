"""What each signal should read, given its own history and a few related signals.

A signal's step since its last reading and its few inputs are modelled as jointly Gaussian. Any
inputs can then be left out: conditioning on the rest gives both the prediction and its spread.
"""

from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.jit import helper, kernel
from stillwell.features.signals import History, Readings

MAX_INPUTS = 6
NOW, BEFORE, STEP, TREND = VIEWS = range(4)  # an input is one view of one signal


class Predictors(NamedTuple):
    """One row for each signal that is predicted."""

    signal: Array
    source: Array  # [.., input]: the signal that each input is a view of, or MISSING
    views: Array  # [.., input]: and which view
    bounds: Array  # [.., input, 2]: outside these, an input counts as missing
    mean: Array  # [.., input + 1]; the step comes last
    covariance: Array  # [.., input + 1, input + 1]
    resolution: Array
    tolerance: Array  # the largest clean error, in spreads
    is_counter: Array


class Predictions(NamedTuple):
    """`[window, predictor]`, NaN where there was no reading or no history."""

    expected: Array
    seen: Array  # the reading that lay furthest from it
    surprise: Array  # their distance; 1 is the largest that clean traffic showed


def views(readings: Readings, history: History) -> Array:
    """`[view, window, signal]`."""
    now = np.where(np.isnan(readings.last), history.before, readings.last)
    return np.stack([now, history.before, now - history.before, history.trend])


def predict(predictors: Predictors, readings: Readings, history: History) -> Predictions:
    shape = (len(readings.last), len(predictors.signal))
    out = Predictions(*np.full((3, *shape), np.nan, np.float32))
    scratch = np.empty(predictors.covariance.shape[1:])
    _predict(predictors, views(readings, history), readings, scratch, out)
    return out


@helper
def _condition(covariance: Array, present: int, out: Array) -> None:
    """Gauss-Jordan on the inputs whose bits are set in `present`.

    The last column then holds their weights, and its last entry the variance that is left.
    """
    size = len(covariance)
    for row in range(size):
        for column in range(size):
            out[row, column] = covariance[row, column]
    for pivot in range(size - 1):
        if present >> pivot & 1:
            for column in range(size - 1, pivot - 1, -1):
                out[pivot, column] /= out[pivot, pivot]
            for row in range(size):
                for column in range(size - 1, pivot - 1, -1):
                    if row != pivot:
                        out[row, column] -= out[row, pivot] * out[pivot, column]


@kernel
def _predict(
    model: Predictors, views: Array, readings: Readings, solved: Array, out: Predictions
) -> None:
    inputs = model.source.shape[1]
    for row in range(len(model.signal)):
        signal, source, view = model.signal[row], model.source[row], model.views[row]
        bounds, mean, solved_for = model.bounds[row], model.mean[row], -1
        for window in range(views.shape[1]):
            before = views[BEFORE, window, signal]
            low, high = readings.low[window, signal], readings.high[window, signal]
            if np.isnan(before) or np.isnan(low) or (model.is_counter[row] and low < before):
                continue
            present = 0
            for slot in range(inputs):
                value = views[view[slot], window, source[slot]]
                if source[slot] >= 0 and bounds[slot, 0] <= value <= bounds[slot, 1]:
                    present |= 1 << slot
            if present != solved_for:
                _condition(model.covariance[row], present, solved)
                solved_for = present
            expected = before + mean[inputs]
            for slot in range(inputs):
                if present >> slot & 1:
                    value = views[view[slot], window, source[slot]]
                    expected += solved[slot, inputs] * (value - mean[slot])
            seen = low if expected - low > high - expected else high
            spread = np.sqrt(abs(solved[inputs, inputs]))
            allowed = max(spread * model.tolerance[row], model.resolution[row])
            out.expected[window, row], out.seen[window, row] = expected, seen
            out.surprise[window, row] = abs(seen - expected) / allowed
