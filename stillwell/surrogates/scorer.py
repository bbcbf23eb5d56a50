"""The sensor's side of our surrogate: a log-likelihood from one table look-up for each column."""

from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.jit import kernel

_BLOCK = 512  # rows whose components stay in the cache from one pass to the next
_NEGLIGIBLE = np.float32(-20)  # nats below a class's best component


class Surrogate(NamedTuple):
    """For each class, a mixture of components within which the columns are independent."""

    log_weights: Array  # [class, component]
    log_probabilities: Array  # [category, class, component], each column's categories in turn
    starts: Array  # where each column's categories start

    def scores(self, rows: Array) -> Array:
        """`[row, class]` log-likelihoods: the first paper's Eq. 1, summed over components.

        The rows hold categories that are known to be in range.
        """
        tables = self.log_probabilities.reshape(len(self.log_probabilities), -1)
        scores = np.empty((len(rows), len(self.log_weights)), np.float32)
        scratch = np.empty((_BLOCK, self.log_weights.size), np.float32)
        ones = np.ones(self.log_weights.shape[1], np.float32)
        for first in range(0, len(rows), _BLOCK):
            block, best = rows[first : first + _BLOCK], scores[first : first + _BLOCK]
            totals = scratch[: len(block)]
            _add_up(block, self.starts, tables, self.log_weights.ravel(), totals)
            _less_best(totals.reshape(-1, len(ones)), best.ravel())
            _exp(totals.ravel())
            best += np.log(totals.reshape(-1, len(ones)) @ ones).reshape(best.shape)
        return scores

    def unlikely_columns(self, row: Array, label: int) -> Array:
        """The columns in order of how badly they fit the class's best component."""
        by_column = self.log_probabilities[self.starts + row, label]
        component = (by_column.sum(0) + self.log_weights[label]).argmax()
        return np.argsort(by_column[:, component], kind="stable")


@kernel
def _add_up(rows: Array, starts: Array, tables: Array, log_weights: Array, totals: Array) -> None:
    """`[row, component]` log-likelihoods. Four columns a pass spares three stores in four."""
    whole = len(starts) // 4 * 4
    for number in range(len(rows)):
        row, total = rows[number], totals[number]
        for at in range(len(total)):
            total[at] = log_weights[at]
        for column in range(0, whole, 4):
            a = tables[starts[column] + row[column]]
            b = tables[starts[column + 1] + row[column + 1]]
            c = tables[starts[column + 2] + row[column + 2]]
            d = tables[starts[column + 3] + row[column + 3]]
            for at in range(len(total)):
                total[at] += (a[at] + b[at]) + (c[at] + d[at])
        for column in range(whole, len(starts)):
            a = tables[starts[column] + row[column]]
            for at in range(len(total)):
                total[at] += a[at]


@kernel
def _less_best(totals: Array, best: Array) -> None:
    """Move the greatest of each row of `totals` into `best`, and leave the rest relative to it."""
    for number in range(len(totals)):
        total = totals[number]
        greatest = total[0]
        for at in range(1, len(total)):
            greatest = max(greatest, total[at])
        for at in range(len(total)):
            total[at] -= greatest
        best[number] = greatest


@kernel
def _exp(values: Array) -> None:
    """In place, of numbers up to 0, to five decimals. NumPy's would double the cost of a score."""
    one = np.float32(1)
    for at in range(len(values)):
        x = max(values[at], _NEGLIGIBLE) * np.float32(1 / 64)
        power = one + x * (one + x * (np.float32(1 / 2) + x * np.float32(1 / 6)))
        for _ in range(6):
            power *= power
        values[at] = power
