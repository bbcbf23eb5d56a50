"""Least squares with a few inputs, chosen one at a time.

An input must earn its place in likelihood, counted on independent readings: a residual that
wanders slowly is worth far fewer than it has windows.
"""

from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.jit import helper, kernel

MAX_TERMS = 6
TERM_NATS, MIN_TERM_SHARE = 6.0, 0.02  # the second is of the variance that is left


class Line(NamedTuple):
    chosen: Array
    weights: Array
    intercept: float
    spread: float
    residual: Array
    independence: float  # the share of its rows that count


def fit_line(table: Array, rows: Array, noise: Array) -> Line:
    """The target is the last column. `noise` is the least error that each column has."""
    centred = table.take(rows, axis=0)
    mean, order, residual = np.empty(len(noise)), np.empty(MAX_TERMS, np.int64), np.empty(len(rows))
    _centre(centred, mean)
    covariance, solved = centred.T @ centred, np.empty((len(noise), len(noise)))
    count, independence = _solve(centred, covariance, noise, solved, order, residual)
    chosen = order[:count]
    weights, doubt = solved[chosen, -1], 1 + 2 * (count + 1) / max(independence * len(rows), 4)
    spread = (max(solved[-1, -1], noise[-1] ** 2) * doubt) ** 0.5
    return Line(chosen, weights, mean[-1] - mean[chosen] @ weights, spread, residual, independence)


@kernel
def _centre(table: Array, mean: Array) -> None:
    mean[:] = 0
    for row in table:
        for column in range(len(mean)):
            mean[column] += row[column]
    for column in range(len(mean)):
        mean[column] /= len(table)
    for row in table:
        for column in range(len(mean)):
            row[column] -= mean[column]


@kernel
def _solve(
    centred: Array, squares: Array, noise: Array, solved: Array, order: Array, residual: Array
) -> tuple[int, float]:
    rows, last, independence, count = len(centred), len(noise) - 1, 1.0, 0
    for _ in range(2):  # the first fit shows how many of the rows are independent
        for row in range(len(noise)):
            for column in range(len(noise)):
                solved[row, column] = (
                    squares[row, column] / rows + (row == column) * noise[row] ** 2
                )
        count = select(solved, independence * rows, order)
        for row in range(rows):
            residual[row] = centred[row, last]
            for column in order[:count]:
                residual[row] -= solved[column, last] * centred[row, column]
        independence = _independence(residual)
    return count, independence


@helper
def _independence(residual: Array) -> float:
    alike, total = 0.0, 1e-300
    for row in range(1, len(residual)):
        alike, total = alike + residual[row] * residual[row - 1], total + residual[row] ** 2
    return min(max((total - alike) / (abs(total + alike) + 1e-300), 0.01), 1.0)


@kernel
def select(covariance: Array, samples: float, order: Array) -> int:
    """Forward selection of inputs for the last column. Returns how many were worth taking.

    Gauss-Jordan steps leave their weights, and the variance that is left, in the last column.
    """
    last = len(covariance) - 1
    for count in range(len(order)):
        best, most = -1, max(MIN_TERM_SHARE, 2 * TERM_NATS / samples) * covariance[last, last]
        for column in range(last):
            gain = covariance[last, column] ** 2 / max(covariance[column, column], 1e-300)
            if gain > most:
                best, most = column, gain
        if best < 0:
            return count
        order[count], pivot = best, covariance[best, best]
        for column in range(last + 1):
            covariance[best, column] /= pivot
        for row in range(last + 1):
            factor = covariance[row, best]
            if row != best:
                for column in range(last + 1):
                    covariance[row, column] -= factor * covariance[best, column]
    return len(order)
