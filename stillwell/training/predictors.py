"""Choosing each signal's few inputs, and measuring how well they predict it."""

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.tables import MISSING
from stillwell.features.extractor import Features
from stillwell.features.predictor import (
    MAX_INPUTS,
    NOW,
    STEP,
    VIEWS,
    Predictors,
    predict,
    views,
)
from stillwell.training.ranges import LIVELY_CHANGES, is_counter

MAX_RELATIVES = 32  # signals whose views compete to be one signal's inputs
MIN_GAIN = 0.03  # the share of the remaining error that an input must remove
_MAX_WINDOWS, _SCREENED_WINDOWS, _SCREENED_AT_ONCE = 20_000, 1024, 512
_RIDGE = 1e-6


def fit_predictors(features: Features, n_views: int) -> Predictors:
    table = views(features.readings, features.history)
    steps = features.readings.last - features.history.before
    changes = np.count_nonzero(np.nan_to_num(steps), axis=0)
    lively = np.flatnonzero(changes >= LIVELY_CHANGES * n_views)
    # A two-state signal is never more than one step from any prediction.
    targets = lively[np.nanmax(table[NOW][:, lively], axis=0, initial=0) > 1]
    fitted = [
        _fit_one(target, relatives, table, steps[:, target])
        for target, relatives in zip(targets, _relatives(table, targets, lively), strict=True)
    ]
    shapes = (
        (),
        (MAX_INPUTS,),
        (MAX_INPUTS,),
        (MAX_INPUTS, 2),
        (MAX_INPUTS + 1,),
        (MAX_INPUTS + 1,) * 2,
        (),
        (),
        (),
    )
    kinds = (int, int, int, float, float, float, float, float, bool)
    predictors = Predictors(
        *(
            np.array([one[field] for one in fitted], kind).reshape(-1, *shape)
            for field, (shape, kind) in enumerate(zip(shapes, kinds, strict=True))
        )
    )
    in_spreads = predictors._replace(resolution=np.zeros(len(targets)))
    errors = predict(in_spreads, features.readings, features.history).surprise
    return predictors._replace(tolerance=np.nanmax(errors, axis=0, initial=3).astype(float))


def _centred(columns: Array) -> tuple[Array, Array]:
    """Columns less their means, with a missing value at the mean; and those means."""
    mean = np.nansum(columns, axis=0) / np.maximum((~np.isnan(columns)).sum(axis=0), 1)
    return np.nan_to_num(columns - mean), mean


def _relatives(table: Array, targets: Array, lively: Array) -> list[Array]:
    """For each target, the signals whose values or steps go most with its steps."""
    if len(lively) <= MAX_RELATIVES:
        return [lively] * len(targets)
    sample = table[:, :: max(table.shape[1] // _SCREENED_WINDOWS, 1)][..., lively]
    now, step = (_centred(sample[view])[0].astype(np.float32) for view in (NOW, STEP))
    now, step = (columns / (np.linalg.norm(columns, axis=0) + 1e-9) for columns in (now, step))
    relatives = []
    for start in range(0, len(targets), _SCREENED_AT_ONCE):
        own = np.searchsorted(lively, targets[start : start + _SCREENED_AT_ONCE])
        likeness = np.maximum(abs(step[:, own].T @ now), abs(step[:, own].T @ step))
        likeness[np.arange(len(own)), own] = np.inf
        best = np.argpartition(-likeness, MAX_RELATIVES, axis=1)[:, :MAX_RELATIVES]
        relatives += list(lively[np.sort(best, axis=1)])
    return relatives


def _fit_one(target: int, relatives: Array, table: Array, steps: Array) -> Predictors:
    when = np.flatnonzero(~np.isnan(steps))
    resolution = np.abs(steps[when][steps[when] != 0]).min()
    counts_up = is_counter(steps[when])
    when = when[:: len(when) // _MAX_WINDOWS + 1]
    view, source = (grid.ravel() for grid in np.meshgrid(VIEWS, relatives))
    is_fair = (source != target) | ~np.isin(view, (NOW, STEP))
    view, source = view[is_fair], source[is_fair]
    columns = np.column_stack([table[view, when[:, None], source], steps[when]]).astype(np.float64)
    centred, mean = _centred(columns)
    covariance = centred.T @ centred / len(when)
    np.fill_diagonal(covariance, covariance.diagonal() * (1 + _RIDGE) + _RIDGE)
    covariance[-1, -1] += resolution**2 / 12  # no prediction is finer than the rounding

    chosen = _select(covariance, len(when))
    unused = MAX_INPUTS - len(chosen)
    low, high = (mean + extreme(centred, axis=0) for extreme in (np.min, np.max))
    bounds = np.column_stack([low - (high - low) / 4, high + (high - low) / 4])
    kept = [*chosen, *[0] * unused, -1]
    return Predictors(
        np.array(target),
        np.pad(source[chosen], (0, unused), constant_values=MISSING),
        view[kept[:-1]],
        bounds[kept[:-1]],
        mean[kept],
        covariance[np.ix_(kept, kept)],
        resolution,
        np.array(1.0),
        np.array(counts_up),
    )


def _select(covariance: Array, samples: int) -> list[int]:
    """Forward selection: the input that explains most of what is left, while that is enough."""
    left, chosen = covariance.copy(), list[int]()
    while len(chosen) < MAX_INPUTS:
        is_distinct = left.diagonal()[:-1] > 100 * _RIDGE * covariance.diagonal()[:-1]
        gains = is_distinct * left[:-1, -1] ** 2 / np.maximum(left.diagonal()[:-1], _RIDGE)
        best = int(gains.argmax())
        if gains[best] < max(MIN_GAIN, 4 * np.log(len(gains) + 1) / samples) * left[-1, -1]:
            break
        chosen.append(best)
        left -= np.outer(left[best], left[best]) / left[best, best]
    return chosen
