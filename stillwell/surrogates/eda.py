"""het-EDA: class-wise distributions evolved with a classifier's score as their fitness.

Each generation samples a population, keeps the individuals that the classifier scores highest,
and re-estimates the frequencies within r-UMDA's margins (the first paper's Algorithm 1). Started
from uniform frequencies, as published, that drifts to inputs that the classifier likes and no
plant sends. So a class here is a mixture, seeded from real rows, which also stay in every update.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from stillwell.core.batches import Array
from stillwell.surrogates.scorer import Surrogate


@dataclass(frozen=True)
class Evolution:
    components: int = 16
    population: int = 4000
    selection: int = 2000
    generations: int = 6
    seeding_rounds: int = 8
    real_share: float = 0.7  # of each update's weight
    margin: float = 1e-3  # the probability that a column keeps for categories not yet seen


class _Mixture:
    def __init__(self, sizes: Tensor, seeds: Tensor, margin: float) -> None:
        self.sizes, self.margin = sizes, margin
        self.starts = sizes.cumsum(0) - sizes
        self.uniform = (1 / sizes).repeat_interleave(sizes)
        self.probabilities = 0.9 * self._one_hot(seeds) + 0.1 * self.uniform
        self.weights = torch.full((len(seeds),), 1 / len(seeds), device=seeds.device)

    def _one_hot(self, rows: Tensor) -> Tensor:
        return (
            rows.new_zeros(len(rows), len(self.uniform)).scatter(1, rows + self.starts, 1).float()
        )

    def update(self, rows: Tensor, weights: Tensor) -> None:
        """One step of expectation-maximisation."""
        one_hot = self._one_hot(rows)
        fit = one_hot @ self.probabilities.log().T + self.weights.log()
        shares = fit.softmax(1) * weights[:, None]
        mass = shares.sum(0) + 1e-9
        frequencies = (shares.T @ one_hot + 1e-9 * self.uniform) / mass[:, None]
        self.probabilities = (1 - self.margin) * frequencies + self.margin * self.uniform
        self.weights = mass / mass.sum()

    def sample(self, count: int, random: torch.Generator) -> Tensor:
        component = torch.multinomial(self.weights, count, True, generator=random)
        draws = torch.rand(count, len(self.sizes), generator=random, device=self.sizes.device)
        columns = self.probabilities.split(self.sizes.tolist(), dim=1)
        categories = [
            (column.cumsum(1)[component, :-1] < draws[:, number, None]).sum(1)
            for number, column in enumerate(columns)
        ]
        return torch.stack(categories, 1)


def _spread_seeds(rows: Tensor, weights: Tensor, count: int, random: torch.Generator) -> Tensor:
    """Real rows that differ from each other, chosen as k-means++ would."""
    seeds, distance = [], torch.full_like(weights, rows.shape[1])
    for _ in range(count):
        seeds.append(rows[torch.multinomial(weights * distance**2 + 1e-12, 1, generator=random)[0]])
        distance = torch.minimum(distance, (rows != seeds[-1]).sum(1))
    return torch.stack(seeds)


def evolve(
    rows: Array,
    weights: Array,
    sizes: list[int],
    classify: Callable[[Array], Array],
    seed: int,
    settings: Evolution = Evolution(),
) -> Surrogate:
    """`rows` hold categories, `sizes[c]` of them in column `c`; `classify` gives `[row, class]`."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    random = torch.Generator(device).manual_seed(seed)
    scores = classify(rows)
    mixtures = []
    for label in range(scores.shape[1]):
        # A class that the classifier never picks is seeded from the row that comes closest.
        is_member = (scores.argmax(1) == label) | (scores[:, label] == scores[:, label].max())
        real = torch.tensor(rows[is_member], dtype=torch.int64, device=device)
        share = torch.tensor(weights[is_member], dtype=torch.float32, device=device)
        share /= share.sum()
        seeds = _spread_seeds(real, share, settings.components, random)
        mixture = _Mixture(torch.tensor(sizes, device=device), seeds, settings.margin)
        for _ in range(settings.seeding_rounds):
            mixture.update(real, share)
        for _ in range(settings.generations):
            population = mixture.sample(settings.population, random)
            fitness = torch.tensor(classify(population.cpu().numpy())[:, label], device=device)
            fittest = population[
                fitness.argsort(descending=True, stable=True)[: settings.selection]
            ]
            evolved = share.new_full((len(fittest),), (1 - settings.real_share) / len(fittest))
            mixture.update(
                torch.cat([real, fittest]), torch.cat([share * settings.real_share, evolved])
            )
        mixtures.append(mixture)
    return Surrogate(
        torch.stack([mixture.weights for mixture in mixtures]).log().cpu().numpy(),
        torch.stack([mixture.probabilities for mixture in mixtures])
        .log()
        .permute(2, 0, 1)
        .cpu()
        .numpy(),
        np.cumsum(sizes) - sizes,
    )
