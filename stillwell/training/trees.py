"""Growing one expert: a tree of regimes with a few linear terms in each leaf.

A branch or a term must earn its place in likelihood, counted on independent readings: a residual
that wanders slowly is worth far fewer than it has windows.
"""

from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.jit import helper, kernel
from stillwell.features.predictor import NODE, TERM

MAX_TERMS = 6
MIN_LEAF = 16  # rows
ERAS, MIN_ERAS = 32, 4  # a regime must turn up in this many stretches of the recording
TERM_NATS, BRANCH_NATS = 6.0, 12.0
MIN_TERM_SHARE, MIN_BRANCH_GAIN = 0.02, 0.04  # of the variance left; nats a row
MIN_STILLNESS = 0.02
_BINS, _TRIED_BRANCHES = 128, 3
_CLEAR_OF_NOISE = 8  # a column must span this many times its noise to be branched on


class Sample(NamedTuple):
    """Rows in time order, with no value missing."""

    inputs: Array  # [row, input]
    target: Array
    columns: Array  # which column of the views each input is
    noise: Array  # for each input, the least error that it must be assumed to have
    floor: float  # and the same for the target


class Tree(NamedTuple):
    nodes: Array
    terms: Array
    loss: float  # the mean log of the spread


class _Line(NamedTuple):
    chosen: Array
    weights: Array
    intercept: float
    spread: float
    residual: Array
    independence: float  # the share of its rows that count


def grow(sample: Sample, depth: int) -> Tree:
    grower = _Grower(sample)
    rows = np.arange(len(sample.target))
    loss = grower.grow(rows, grower.line(rows), depth)
    return Tree(np.array(grower.nodes, NODE), np.array(grower.terms, TERM), loss / len(rows))


class _Grower:
    def __init__(self, sample: Sample) -> None:
        self._sample, (rows, inputs) = sample, sample.inputs.shape
        self._table = np.column_stack([sample.inputs, sample.target]).astype(np.float64)
        ranked = np.sort(sample.inputs[:: rows // 2048 + 1], axis=0)
        edges = ranked[len(ranked) * np.arange(1, _BINS) // _BINS].T
        self._bins = np.empty((inputs, rows), np.uint8)
        for column in range(inputs):
            self._bins[column] = np.searchsorted(edges[column], sample.inputs[:, column])
        self._eras = 1 << (np.arange(rows) * ERAS // rows)
        self.nodes: list[tuple[float, ...]] = []
        self.terms: list[tuple[float, ...]] = []

    def line(self, rows: Array) -> _Line:
        table, noise = self._table[rows], self._sample.noise
        mean = table.mean(axis=0)
        table -= mean
        covariance = table.T @ table / len(rows)
        covariance.flat[:: len(mean) + 1] += np.append(noise, self._sample.floor) ** 2
        chosen, weights = np.zeros(0, np.int64), np.zeros(0)
        for _ in range(2):  # the first fit shows how many of the rows are independent
            independence = (
                _independence(table[:, -1] - table[:, chosen] @ weights) if len(chosen) else 1.0
            )
            order = np.empty(MAX_TERMS, np.int64)
            solved = covariance.copy()
            chosen = order[: select(solved, independence * len(rows), order)]
            weights = solved[chosen, -1]
        residual = table[:, -1] - table[:, chosen] @ weights
        independence = _independence(residual)
        doubt = 1 + 2 * (len(chosen) + 1) / max(independence * len(rows), 4)
        spread = float(np.sqrt(max(solved[-1, -1], self._sample.floor**2) * doubt))
        return _Line(
            chosen, weights, mean[-1] - mean[chosen] @ weights, spread, residual, independence
        )

    def grow(self, rows: Array, line: _Line, depth: int) -> float:
        """Add the nodes for some rows. Returns their summed log spread."""
        branch = self._best_branch(rows, line) if depth else None
        if branch is None:
            self._add_leaf(rows, line)
            return len(rows) * float(np.log(line.spread))
        column, threshold, sides = branch
        at, first_term = len(self.nodes), len(self.terms)
        self.nodes.append(())
        loss = self.grow(*sides[0], depth - 1)
        skip = len(self.nodes) - at
        self.nodes[at] = (self._sample.columns[column], skip, first_term, 0, threshold, 0, 0, 0)
        return loss + self.grow(*sides[1], depth - 1)

    def _add_leaf(self, rows: Array, line: _Line) -> None:
        still = (np.count_nonzero(self._sample.target[rows] == 0) + 1) / (len(rows) + 1)
        shape = (line.intercept, line.spread, max(still, MIN_STILLNESS))
        self.nodes.append((-1, 0, len(self.terms), len(line.chosen), 0, *shape))
        for column, weight in zip(line.chosen, line.weights, strict=True):
            values = self._table[rows, column]
            self.terms.append((self._sample.columns[column], weight, values.min(), values.max()))

    def _best_branch(
        self, rows: Array, line: _Line
    ) -> tuple[int, float, list[tuple[Array, _Line]]] | None:
        gains, cuts = np.zeros(len(self._bins)), np.zeros(len(self._bins), np.int64)
        scratch = (np.empty((_BINS, 3)), np.empty((2, _BINS), np.int64))
        floor = self._sample.floor**2
        _cuts(self._bins, rows, line.residual, self._eras, floor, *scratch, gains, cuts)
        best, tried = None, 0
        needed = max(BRANCH_NATS / line.independence, MIN_BRANCH_GAIN * len(rows))
        for column in np.argsort(-gains, kind="stable")[: np.count_nonzero(gains)]:
            values, is_left = self._table[rows, column], self._bins[column, rows] <= cuts[column]
            if np.ptp(values) < _CLEAR_OF_NOISE * self._sample.noise[column]:
                continue
            sides = [(part, self.line(part)) for part in (rows[is_left], rows[~is_left])]
            gain = sum(len(part) * np.log(line.spread / fit.spread) for part, fit in sides)
            if gain > needed:
                threshold = (values[is_left].max() + values[~is_left].min()) / 2
                best, needed = (int(column), threshold, sides), gain
            tried += 1
            if tried == _TRIED_BRANCHES:
                break
        return best


def _independence(residual: Array) -> float:
    likeness = residual[1:] @ residual[:-1] / (residual @ residual + 1e-300)
    return float(np.clip((1 - likeness) / (1 + likeness + 1e-9), 0.01, 1))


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


@helper
def _loss(count: float, total: float, squares: float, floor: float) -> float:
    return count * np.log(max(squares / count - (total / count) ** 2, 0.0) + floor) / 2


@helper
def _is_recurring(eras: int) -> bool:
    for _ in range(MIN_ERAS - 1):
        eras &= eras - 1
    return eras != 0


@kernel
def _cuts(
    bins: Array,
    rows: Array,
    residual: Array,
    eras: Array,
    floor: float,
    sums: Array,
    seen: Array,
    gains: Array,
    cuts: Array,
) -> None:
    """For each input, the cut that gains most by giving each side its own mean and variance."""
    for column in range(len(bins)):
        sums[:], seen[:] = 0, 0
        total = squares = 0.0
        for number in range(len(rows)):
            at, error = bins[column, rows[number]], residual[number]
            sums[at, 0] += 1
            sums[at, 1] += error
            sums[at, 2] += error * error
            seen[0, at] |= eras[rows[number]]
            total, squares = total + error, squares + error * error
        for at in range(_BINS - 2, -1, -1):
            seen[1, at] = seen[1, at + 1] | seen[0, at + 1]
        whole, before = _loss(len(rows), total, squares, floor), 0
        count = left = left_squares = 0.0
        for at in range(_BINS - 1):
            count, left, left_squares = (
                count + sums[at, 0],
                left + sums[at, 1],
                left_squares + sums[at, 2],
            )
            before |= seen[0, at]
            if not sums[at, 0] or min(count, len(rows) - count) < MIN_LEAF:
                continue
            if _is_recurring(before) and _is_recurring(seen[1, at]):
                gain = whole - _loss(count, left, left_squares, floor)
                gain -= _loss(len(rows) - count, total - left, squares - left_squares, floor)
                if gain > gains[column]:
                    gains[column], cuts[column] = gain, at
