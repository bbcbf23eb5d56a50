"""A mixture's look-up tables while they are being fitted, for every seed and class at once."""

import numpy as np
import torch
from torch import Tensor, nn

from stillwell.core.batches import Array
from stillwell.surrogates.eda import Distribution
from stillwell.surrogates.scorer import Surrogate

MARGIN = 1e-3  # the probability that a column keeps for categories not yet seen
SEEDING_ROUNDS = 8
_HEADROOM = 1e-2  # from which a category not seen in a component can still grow in a few steps


class Tables(nn.Module):
    """`[seed, class, component, ...]` logits. The weights of all classes together sum to one."""

    def __init__(self, owner: Distribution, counts: Array, components: int) -> None:
        super().__init__()
        self._pick, self.counts = owner.pick, owner.tensor(counts, torch.int64)
        self.starts = self.counts.cumsum(0) - self.counts
        self._is_of_column = owner.tensor(np.eye(len(counts)).repeat(counts, axis=0))
        self._even = self._is_of_column @ (1 / self.counts)
        self.weights = nn.Parameter(self._even.new_zeros(*owner.runs, components))
        self.logits = nn.Parameter(self._even.new_zeros(*self.weights.shape, len(self._even)))

    def chances(self) -> Tensor:
        odds = self.logits.exp()
        return torch.lerp(
            odds / (odds @ self._is_of_column @ self._is_of_column.T), self._even, MARGIN
        )

    def forward(self, categories: Tensor) -> Tensor:
        """`[seed, row, column]` to `[seed, row, class]` log-likelihoods."""
        by_component = self._one_hot(categories) @ self.chances().log().flatten(1, 2).mT
        by_component = by_component + self.weights.flatten(1).log_softmax(1)[:, None]
        return by_component.unflatten(2, self.weights.shape[1:]).logsumexp(3)

    @torch.no_grad()
    def fit(self, categories: Tensor, members: Tensor, prior: Tensor) -> None:
        """Expectation-maximisation on `[seed, class, row, column]`, drawn from each's `members`."""
        rows = self._one_hot(categories)
        chances = 0.9 * self._one_hot(self._spread(categories)) + 0.1 * self._even
        weights = torch.ones_like(self.weights)
        # One imagined row of the whole class steadies a component that has few of its own.
        typical = 0.9 * rows.mean(2, keepdim=True) + 0.1 * self._even
        worth = (members / rows.shape[2]).clamp(max=1)[:, None, None]
        for _ in range(SEEDING_ROUNDS):
            fit = (
                rows @ torch.lerp(chances, self._even, MARGIN).log().mT + weights.log()[:, :, None]
            )
            shares = fit.softmax(3) * worth
            mass = shares.sum(2)
            chances, weights = (shares.mT @ rows + typical) / (mass[..., None] + 1), mass + 0.1
        self.logits.copy_((chances + _HEADROOM * self._even).log())
        self.weights.copy_((weights / weights.sum(2, keepdim=True) * prior[:, None]).log())

    @torch.no_grad()
    def of_seed(self, seed: int) -> Surrogate:
        weights = self.weights[seed] - self.weights[seed].logsumexp((0, 1))
        parts = (weights, self.chances()[seed].log().permute(2, 0, 1), self.starts)
        return Surrogate(*(part.contiguous().cpu().numpy() for part in parts))

    def _one_hot(self, categories: Tensor) -> Tensor:
        empty = self._even.new_zeros(*categories.shape[:-1], len(self._even))
        return empty.scatter_(-1, categories + self.starts, 1)

    def _spread(self, categories: Tensor) -> Tensor:
        """A row for each component, chosen to differ from each other as k-means++ would."""
        chosen, distance = [], self._even.new_full(categories.shape[:3], len(self.counts))
        for _ in range(self.weights.shape[2]):
            chosen.append(
                categories.take_along_dim(self._pick(distance**2 + 1e-9, 1)[..., None], 2)
            )
            distance = torch.minimum(distance, (categories != chosen[-1]).sum(3))
        return torch.cat(chosen, 2)
