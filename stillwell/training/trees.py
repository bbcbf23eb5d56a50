"""Growing one expert: a tree of regimes with a few linear terms in each leaf."""

import math
from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.jit import helper, kernel
from stillwell.features.predictor import NODE, TERM
from stillwell.training.lines import Line, fit_line

MIN_LEAF = 16  # rows
ERAS, MIN_ERAS = 32, 4  # a regime must turn up in this many stretches of the recording
MIN_VISITS, _VISIT_GAP = 6, 3  # and be entered this often, after at least so many rows away
BRANCH_NATS, MIN_BRANCH_GAIN = 12.0, 0.04  # in all, on independent readings; and for each row
GUARD_MARGIN = 0.15  # of the span that an input has in the parent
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


def grow(sample: Sample, depth: int) -> Tree:
    grower = _Grower(sample)
    rows = np.arange(len(sample.target))
    loss = grower.grow(rows, grower.line(rows), depth)
    return Tree(np.array(grower.nodes, NODE), np.array(grower.terms, TERM), loss / len(rows))


class _Grower:
    def __init__(self, sample: Sample) -> None:
        self._sample, (rows, inputs) = sample, sample.inputs.shape
        self._table = np.column_stack([sample.inputs, sample.target]).astype(np.float64, order="C")
        self._noise = np.append(sample.noise, sample.floor)
        ranked = np.sort(sample.inputs[:: rows // 2048 + 1], axis=0)
        edges = np.ascontiguousarray(ranked[len(ranked) * np.arange(1, _BINS) // _BINS].T)
        self._bins = np.empty((inputs, rows), np.uint8)
        _bin(self._table, edges, self._bins)
        self._eras = 1 << (np.arange(rows) * ERAS // rows)
        self.nodes: list[tuple[float, ...]] = []
        self.terms: list[tuple[float, ...]] = []

    def line(self, rows: Array) -> Line:
        return fit_line(self._table, rows, self._noise)

    def grow(self, rows: Array, line: Line, depth: int, outer: Array | None = None) -> float:
        """Add the nodes for some rows, within their parent's bounds. Returns their log spreads."""
        at, first_term, bounds = len(self.nodes), len(self.terms), np.empty((2, len(self._bins)))
        _bound(self._table, rows, bounds)
        guards = self._add_terms(line, bounds, bounds if outer is None else outer)
        self.nodes.append(())
        column, skip, threshold, loss = -1, 0, 0.0, len(rows) * math.log(line.spread)
        if depth and (branch := self._best_branch(rows, line)):
            column, threshold, (left, right) = branch
            loss = self.grow(*left, depth - 1, bounds)
            column, skip = self._sample.columns[column], len(self.nodes) - at
            loss += self.grow(*right, depth - 1, bounds)
        still = (np.count_nonzero(self._sample.target[rows] == 0) + 1) / (len(rows) + 1)
        shape = (threshold, line.intercept, line.spread, max(still, MIN_STILLNESS))
        self.nodes[at] = (column, skip, first_term, len(line.chosen), guards, *shape)
        return loss

    def _add_terms(self, line: Line, bounds: Array, outer: Array) -> int:
        """And a guard for each input that varies much less here than in the parent. How many."""
        columns, span = self._sample.columns, outer[1] - outer[0]
        self.terms += zip(columns[line.chosen], line.weights, *bounds[:, line.chosen], strict=True)
        margin = GUARD_MARGIN * span + 3 * self._sample.noise
        low, high = bounds[0] - margin, bounds[1] + margin
        guarded = np.flatnonzero(high - low < span)
        self.terms += [(columns[one], 0, low[one], high[one]) for one in guarded]
        return len(guarded)

    def _best_branch(
        self, rows: Array, line: Line
    ) -> tuple[int, float, list[tuple[Array, Line]]] | None:
        gains, cuts = np.zeros(len(self._bins)), np.zeros(len(self._bins), np.int64)
        scratch = (np.empty((_BINS, 3)), np.empty((2, _BINS), np.int64))
        floor = self._sample.floor**2
        _cuts(self._bins, rows, line.residual, self._eras, floor, *scratch, gains, cuts)
        best, tried = None, 0
        needed = max(BRANCH_NATS / line.independence, MIN_BRANCH_GAIN * len(rows))
        for column in np.argsort(-gains, kind="stable")[: np.count_nonzero(gains)]:
            values, is_left = self._table[rows, column], self._bins[column, rows] <= cuts[column]
            if values.max() - values.min() < _CLEAR_OF_NOISE * self._sample.noise[column]:
                continue
            parts = (rows[is_left], rows[~is_left])
            if min(1 + np.count_nonzero(np.diff(part) > _VISIT_GAP) for part in parts) < MIN_VISITS:
                continue
            sides = [(part, self.line(part)) for part in parts]
            gain = sum(len(part) * math.log(line.spread / fit.spread) for part, fit in sides)
            if gain > needed:
                threshold = (values[is_left].max() + values[~is_left].min()) / 2
                best, needed = (int(column), threshold, sides), gain
            tried += 1
            if tried == _TRIED_BRANCHES:
                break
        return best


@kernel
def _bin(table: Array, edges: Array, bins: Array) -> None:
    """A binary search with no branch to mispredict."""
    for row in range(len(table)):
        for column in range(len(edges)):
            at, step = 0, _BINS // 2
            while step:
                at += step * (edges[column, at + step - 1] < table[row, column])
                step //= 2
            bins[column, row] = at


@kernel
def _bound(table: Array, rows: Array, bounds: Array) -> None:
    bounds[0], bounds[1] = np.inf, -np.inf
    for row in rows:
        for column in range(bounds.shape[1]):
            bounds[0, column] = min(bounds[0, column], table[row, column])
            bounds[1, column] = max(bounds[1, column], table[row, column])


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
