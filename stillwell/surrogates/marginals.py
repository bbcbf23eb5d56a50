"""The sensor's side of the published surrogates: independent columns, and two decision rules."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.surrogates.columns import CONTINUOUS, checked

_BLOCK = 4096


class Marginals(NamedTuple):
    """A member is one classifier's surrogate of a class, from one seed."""

    sizes: Array
    log_frequencies: Array  # [category, class, member], each categorical column's in turn
    means: Array  # [continuous column, class, member]
    deviations: Array
    centre: Array  # [class, member]: the mean log-likelihood of the training rows
    spread: Array  # and its standard deviation
    is_averaged: Array  # APCML if so, else AML

    @classmethod
    def pool(cls, parts: Sequence["Marginals"], is_averaged: bool) -> "Marginals":
        joined = {
            name: np.concatenate([getattr(part, name) for part in parts], -1)
            for name in cls._fields[1:-1]
        }
        return cls(parts[0].sizes, **joined, is_averaged=np.array(is_averaged))

    def log_likelihoods(self, rows: Array) -> Array:
        """`[row, class, member]`: the paper's Eq. 1."""
        is_continuous, counts = self.sizes == CONTINUOUS, self.sizes[self.sizes != CONTINUOUS]
        total = np.zeros((len(rows), *self.centre.shape))
        total -= np.log(self.deviations * np.sqrt(2 * np.pi)).sum(0)
        for categories in (rows[:, ~is_continuous] + np.cumsum(counts) - counts).T:
            total += self.log_frequencies[categories.astype(np.int64)]
        for values, mean, deviation in zip(
            rows[:, is_continuous].T, self.means, self.deviations, strict=True
        ):
            total -= ((values[:, None, None] - mean) / deviation) ** 2 / 2
        return total

    def standardised_on(self, rows: Array) -> "Marginals":
        """So that no member outvotes the others by its scale alone."""
        centre = np.sum([self.log_likelihoods(b).sum(0) for b in _blocks(rows)], 0) / len(rows)
        squares = sum(((self.log_likelihoods(b) - centre) ** 2).sum(0) for b in _blocks(rows))
        return self._replace(centre=centre, spread=np.maximum(np.sqrt(squares / len(rows)), 1e-9))

    def scores(self, rows: Array) -> Array:
        """`[row, class]`: the best standardised log-likelihood of its members, or their mean."""
        rule = np.mean if self.is_averaged else np.max
        return np.concatenate(
            [
                rule((self.log_likelihoods(block) - self.centre) / self.spread, axis=2)
                for block in _blocks(checked(rows, self.sizes)[0])
            ]
        )


def _blocks(rows: Array) -> list[Array]:
    return np.split(rows, range(_BLOCK, len(rows), _BLOCK))
