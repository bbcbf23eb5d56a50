"""The sensor's side of the surrogate: a log-likelihood from table look-ups."""

from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array


class Surrogate(NamedTuple):
    """For each class, a mixture of components within which the columns are independent."""

    log_weights: Array  # [class, component]
    log_probabilities: Array  # [category, class, component], each column's categories in turn
    starts: Array  # where each column's categories start

    def log_likelihoods(self, rows: Array) -> Array:
        """`[row, class]`: the first paper's Eq. 1, summed over each class's components."""
        return np.logaddexp.reduce(self._by_component(rows), axis=-1)

    def unlikely_columns(self, row: Array, label: int) -> Array:
        """The columns in order of how badly they fit the class's best component."""
        component = self._by_component(row[None])[0, label].argmax()
        return np.argsort(
            self.log_probabilities[self.starts + row, label, component], kind="stable"
        )

    def _by_component(self, rows: Array) -> Array:
        total = np.repeat(self.log_weights[None], len(rows), axis=0)
        for column, start in enumerate(self.starts):
            total += self.log_probabilities[start + rows[:, column]]
        return total
