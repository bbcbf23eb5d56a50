"""het-EDA's engine: sample, score with the classifier, select, update (the paper's Algorithm 1).

A run is one seed's search for one class. All runs go at once, on one device, and nothing is read
back from it until the end. Tensors are `[seed, class, individual, ...]`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from stillwell.core.batches import Array
from stillwell.core.errors import StillwellError
from stillwell.surrogates.settings import Evolution

Classify = Callable[[Tensor], Tensor]  # `[row, column]` to `[row, class]` probabilities

CHUNK_ON_CPU, CHUNK_ON_GPU = 1 << 15, 1 << 19  # individuals alive at once, besides the selected


class Individuals(NamedTuple):
    rows: Tensor
    scores: Tensor  # the classifier's, for every class
    fitness: Tensor  # with a last axis of 1


class Distribution(ABC):
    """What evolves. It keeps every tensor on `device`, and draws from `random` alone."""

    def __init__(self, seeds: int, classes: int, device: torch.device, seed: int) -> None:
        self.runs, self.device = (seeds, classes), device
        self.random = torch.Generator(device).manual_seed(seed)

    @abstractmethod
    def sample(self, count: int) -> Tensor: ...

    @abstractmethod
    def fitness(self, rows: Tensor, scores: Tensor) -> Tensor: ...

    @abstractmethod
    def update(self, selected: Individuals) -> None: ...

    def tensor(self, values: Array, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.tensor(values, dtype=dtype, device=self.device)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.random, device=self.device, dtype=torch.float64)

    def draw(self, chances: Tensor, which: Tensor, sizes: Tensor) -> Tensor:
        """For each of `which`, a category of each column, from that row of `chances`.

        A row holds the `sizes[column]` chances of each column in turn. Those sum to one, so a
        single search in one running total serves every column of every row.
        """
        total = chances.flatten().cumsum(0, dtype=torch.float64)
        last = which[..., None] * chances.shape[-1] + sizes.cumsum(0) - 1
        drawn = torch.searchsorted(total, total[last] - self.uniform(*last.shape))
        return (drawn - last + sizes - 1).clamp(torch.zeros_like(sizes), sizes - 1)

    def pick(self, weights: Tensor, count: int) -> Tensor:
        """`[..., count]` places along the last axis, drawn in proportion to `[..., place]`."""
        total = weights.cumsum(-1, dtype=torch.float64)
        drawn = torch.searchsorted(total, self.uniform(*total.shape[:-1], count) * total[..., -1:])
        return drawn.clamp(max=weights.shape[-1] - 1)

    def evolve(self, classify: Classify, settings: Evolution) -> None:
        for _ in range(settings.generations):
            self.update(select(self, classify, settings.population, settings.selection))


def pick_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise StillwellError("`device: cuda` needs a GPU, and a build of torch with CUDA")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def chunk_size(device: torch.device) -> int:
    return CHUNK_ON_CPU if device.type == "cpu" else CHUNK_ON_GPU


@torch.no_grad()
def select(
    distribution: Distribution, classify: Classify, population: int, selection: int
) -> Individuals:
    """Each run's fittest. The population passes in chunks, so only the selection takes memory."""
    seeds, classes = distribution.runs
    step, kept = max(chunk_size(distribution.device) // (seeds * classes), 1), list[Individuals]()
    for done in range(0, population, step):
        rows = distribution.sample(min(step, population - done))
        scores = classify(rows.flatten(0, 2)).unflatten(0, rows.shape[:3])
        born = Individuals(rows, scores, distribution.fitness(rows, scores)[..., None])
        pool = Individuals(*(torch.cat(parts, 2) for parts in zip(*kept, born, strict=True)))
        best = pool.fitness.argsort(dim=2, descending=True, stable=True)[:, :, :selection]
        kept = [Individuals(*(part.take_along_dim(best, 2) for part in pool))]
    return kept[0]
