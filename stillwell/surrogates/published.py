"""The first paper's distribution: r-UMDA for categorical columns, PBIL-C for continuous ones.

It starts with no knowledge of real rows, and drifts to whatever the classifier likes best.
"""

import numpy as np
import torch
from torch import Tensor

from stillwell.core.batches import Array
from stillwell.surrogates.columns import CONTINUOUS
from stillwell.surrogates.eda import Distribution, Individuals
from stillwell.surrogates.marginals import Marginals

MIN_DEVIATION = 1e-3  # of the column's own; at zero, a log-likelihood would be infinite


class Independent(Distribution):
    """Means and deviations are in standard units, and start at 0 and 1."""

    def __init__(
        self, rows: Array, sizes: Array, runs: tuple[int, int], device: torch.device, seed: int
    ) -> None:
        super().__init__(*runs, device, seed)
        is_continuous, self._sizes = sizes == CONTINUOUS, sizes
        counts, values = sizes[~is_continuous], rows[:, is_continuous].astype(np.float64)
        order = np.argsort(is_continuous, kind="stable")
        self._order, self._places, self._counts, self._starts, self._column = (
            self.tensor(numbers, torch.int64)
            for numbers in (
                order,
                np.argsort(order),
                counts,
                np.cumsum(counts) - counts,
                np.repeat(np.arange(len(counts)), counts),
            )
        )
        self._centre = self.tensor(values.mean(0))
        self._unit = self.tensor(np.where(values.std(0) > 0, values.std(0), 1))
        self._lowest = 1 / ((self._counts - 1).clamp(min=1) * max(len(counts), 2))[self._column]
        self.frequencies = (1 / self._counts)[self._column].expand(*runs, -1)
        self.means = self._centre.new_zeros(*runs, values.shape[1])
        self.deviations = torch.ones_like(self.means)

    def sample(self, count: int) -> Tensor:
        run = torch.arange(self.runs[0] * self.runs[1], device=self.device).view(*self.runs, 1)
        categories = self.draw(self.frequencies, run.expand(-1, -1, count), self._counts)
        shape = (*self.runs, count, len(self._unit))
        noise = torch.randn(shape, generator=self.random, device=self.device)
        standard = self.means[:, :, None] + self.deviations[:, :, None] * noise
        return torch.cat([categories, self._centre + self._unit * standard], -1)[..., self._places]

    def fitness(self, rows: Tensor, scores: Tensor) -> Tensor:
        """The classifier's score for the run's own class."""
        return scores.diagonal(dim1=1, dim2=3).transpose(1, 2)

    def update(self, selected: Individuals) -> None:
        categories, values = selected.rows[..., self._order].tensor_split([len(self._counts)], -1)
        places = (categories.long() + self._starts).flatten(2)
        seen = torch.zeros_like(self.frequencies).scatter_add(
            2, places, torch.ones_like(places).float()
        )
        self.frequencies = self._within_margins(seen / selected.rows.shape[2])
        standard = (values - self._centre) / self._unit
        self.means = standard.mean(2)
        variances = (standard - self.means[:, :, None]).square().mean(2)
        self.deviations = variances.sqrt().clamp(min=MIN_DEVIATION)

    def _within_margins(self, frequencies: Tensor) -> Tensor:
        """r-UMDA's restriction to [1/((r-1)n), 1-1/n], for n columns of r categories.

        What lies above the lower margin is scaled until each column sums to one again. With all
        the others at that margin, a category is then at the upper one.
        """
        size = self._counts[self._column]
        highest = 1 - (size - 1) * self._lowest
        above = frequencies.clamp(self._lowest, highest) - self._lowest
        sums = above.new_zeros(*self.runs, len(self._counts)).index_add(2, self._column, above)
        share = torch.where(sums[..., self._column] > 0, above / sums[..., self._column], 1 / size)
        return self._lowest + (1 - size * self._lowest) * share

    def marginals(self) -> Marginals:
        """A member for each seed, in the columns' own units, not yet standardised."""
        parts = (
            self.frequencies.log(),
            self._centre + self._unit * self.means,
            self._unit * self.deviations,
        )
        logs, means, deviations = (part.permute(2, 1, 0).double().cpu().numpy() for part in parts)
        zeros = np.zeros(self.runs[::-1])
        return Marginals(self._sizes, logs, means, deviations, zeros, zeros + 1, np.array(False))
