"""Our surrogate for rows with continuous columns: bins, then the same look-ups."""

from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.jit import kernel
from stillwell.surrogates.columns import CONTINUOUS, checked
from stillwell.surrogates.scorer import Surrogate


class Bins(NamedTuple):
    sizes: Array  # of the rows' own columns
    edges: Array  # [column, edge], padded with infinity. A value above an edge is past it

    @property
    def counts(self) -> Array:
        """How many categories each column has once it is binned."""
        return np.where(self.sizes == CONTINUOUS, np.isfinite(self.edges).sum(1) + 1, self.sizes)

    def categories(self, rows: Array) -> Array:
        rows = np.ascontiguousarray(rows, np.float32)
        categories = np.empty(rows.shape, np.uint16)
        if rows.shape[1:] != self.sizes.shape or not _bin(rows, self.sizes, self.edges, categories):
            checked(rows, self.sizes)
        return categories


class Binned(NamedTuple):
    bins: Bins
    tables: Surrogate

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (*self.bins, *self.tables))

    def scores(self, rows: Array) -> Array:
        """`[row, class]` log-likelihoods. The greatest names the class."""
        return self.tables.scores(self.bins.categories(rows))

    def novelty(self, rows: Array) -> Array:
        """How unlike every class each row is, in nats."""
        return -self.scores(rows).max(1)

    def unlikely_columns(self, row: Array, label: int) -> Array:
        """The columns in order of how badly they fit that class."""
        return self.tables.unlikely_columns(self.bins.categories(np.array([row]))[0], label)


@kernel
def _bin(rows: Array, sizes: Array, edges: Array, categories: Array) -> bool:
    """Whether every value fitted its column."""
    for number in range(len(rows)):
        for column in range(len(sizes)):
            value, category = rows[number, column], 0
            if sizes[column] != CONTINUOUS:
                if not 0 <= value < sizes[column] or value != int(value):
                    return False
                category = int(value)
            elif not np.isfinite(value):
                return False
            else:
                while value > edges[column, category]:  # the last is always infinite
                    category += 1
            categories[number, column] = category
    return True
