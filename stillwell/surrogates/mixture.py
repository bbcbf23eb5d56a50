"""Our distribution: for each class, a mixture of components over categories and bins.

Three things keep it useful where the published one drifts away.

- An individual is a real row with some columns drawn anew from a component.
- Its fitness is the classifier's score less what the surrogate already gives it, so selection
  finds the rows that the surrogate has wrong.
- An update moves toward the class that the classifier names and away from the one that wrongly
  claimed the row, while real rows stay likely.
"""

from collections import deque
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from stillwell.core.batches import Array
from stillwell.surrogates.binned import Bins
from stillwell.surrogates.eda import Distribution, Individuals, chunk_size
from stillwell.surrogates.scorer import Surrogate
from stillwell.surrogates.settings import Evolution
from stillwell.surrogates.tables import Tables

MAX_MUTATION = 0.3  # the share of an individual's columns that may be drawn anew
OWN_SHARE = 0.5  # of individuals whose donor is of their own class; the rest take any
STEPS, MIN_BATCH, LEARNING_RATE = 20, 256, 0.15  # of one update
REMEMBERED = 16  # generations whose selection still counts
EVOLVED_WEIGHT, LIKELIHOOD_WEIGHT = 1.0, 0.1  # against the real rows' classes
VERDICT_WEIGHT = 0.9  # in a target, of the classifier's verdict against its probabilities
RARITY = 0.5  # a row counts by its class's share, to minus this power
ATTENTION = 0.02  # that a real row gets once the surrogate has it right
_SEEDING_ROWS, _VALUES_IN_BIN = 4000, 8


class Real(NamedTuple):
    rows: Array
    scores: Array  # the classifier's
    weights: Array


class Mixture(Distribution):
    def __init__(
        self, real: Real, bins: Bins, settings: Evolution, device: torch.device, seed: int
    ) -> None:
        super().__init__(settings.seeds, real.scores.shape[1], device, seed)
        categories = bins.categories(real.rows)
        self._rows, self._scores = self.tensor(real.rows), self.tensor(real.scores)
        self._categories = self.tensor(categories, torch.int16)
        self._edges, self._is_binned = self.tensor(bins.edges), self.tensor(bins.sizes) == 0
        self._values = self.tensor(_values_in_bins(real.rows, categories, bins))
        # A class that the classifier never picks starts from the row that comes closest.
        is_member = real.scores == real.scores.max(1, keepdims=True)
        is_member[real.scores.argmax(0), np.arange(self.runs[1])] = True
        members = is_member.T * real.weights
        prior = members.sum(1) / members.sum()
        self._members = self.tensor(members).expand(*self.runs, -1)
        self._importance = self.tensor(prior**-RARITY @ members)
        self.tables = Tables(self, bins.counts, settings.components)
        shown = self._categories[self.pick(self._members, min(_SEEDING_ROWS, 4 * len(real.rows)))]
        self.tables.fit(shown, self.tensor(is_member.sum(0)), self.tensor(prior))
        self._selected = deque[tuple[Tensor, Tensor]](maxlen=REMEMBERED)
        self._optimiser = torch.optim.Adam(self.tables.parameters(), LEARNING_RATE)
        self._schedule = torch.optim.lr_scheduler.LinearLR(
            self._optimiser, 1, 0, max(STEPS * settings.generations, 1)
        )

    def sample(self, count: int) -> Tensor:
        parents, classes = self._rows[self.pick(self._members, count)], self.runs[1]
        own = torch.eye(classes, device=self.device)[..., None]
        odds = self.tables.weights.softmax(2)[:, None] * (
            OWN_SHARE * own + (1 - OWN_SHARE) / classes
        )
        first = torch.arange(self.runs[0], device=self.device)[:, None, None] * odds[0, 0].numel()
        donors = first + self.pick(odds.flatten(2), count)
        drawn = self.tables.starts + self.draw(self.tables.chances(), donors, self.tables.counts)
        values = self._values[drawn, (self.uniform(*drawn.shape) * _VALUES_IN_BIN).long()]
        is_mutated = self.uniform(*drawn.shape) < MAX_MUTATION * self.uniform(*donors.shape, 1)
        return torch.where(is_mutated, values, parents)

    def fitness(self, rows: Tensor, scores: Tensor) -> Tensor:
        return self._shortfall(self._binned(rows), scores.flatten(1, 2)).view(rows.shape[:3])

    def update(self, selected: Individuals) -> None:
        self._selected.append((self._binned(selected.rows), selected.scores.flatten(1, 2)))
        categories, scores = (torch.cat(parts, 1) for parts in zip(*self._selected, strict=True))
        batch = max(2 * selected.fitness[0].numel() // STEPS, MIN_BATCH)
        attention = ATTENTION + self._real_shortfall()
        real = self.pick(self._importance * attention, 2 * batch * STEPS)
        # What undoes the attention, for the likelihood's sake. The classes keep its square root.
        usual = (attention @ self._importance / self._importance.sum())[:, None]
        fairness = usual / attention.gather(1, real)
        for rows, weights in zip(real.chunk(STEPS, 1), fairness.chunk(STEPS, 1), strict=True):
            evolved = (self.uniform(self.runs[0], batch, 1) * scores.shape[1]).long()
            likelihood, error = self._fit(self._categories[rows], self._scores[rows])
            _, evolved_error = self._fit(
                *(x.take_along_dim(evolved, 1) for x in (categories, scores))
            )
            loss = (
                (weights.sqrt() * error).mean(1)
                + EVOLVED_WEIGHT * evolved_error.mean(1)
                - LIKELIHOOD_WEIGHT * (weights * likelihood).mean(1) / categories.shape[2]
            )
            self._optimiser.zero_grad()
            loss.sum().backward()
            self._optimiser.step()
            self._schedule.step()

    def surrogate(self) -> Surrogate:
        """That of the seed which follows the classifier most closely on the real rows."""
        return self.tables.of_seed(int((self._real_shortfall() @ self._importance).argmin()))

    def _binned(self, rows: Tensor) -> Tensor:
        """`[seed, row, column]` categories, of all the classes' individuals."""
        bins = torch.searchsorted(self._edges, rows.flatten(0, 2).T.contiguous()).T
        return torch.where(self._is_binned, bins.view_as(rows), rows).flatten(1, 2).short()

    def _fit(self, categories: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's log-likelihood under the classifier's class, and its cross-entropy."""
        verdict = torch.zeros_like(scores).scatter(2, scores.argmax(2, keepdim=True), 1)
        target = torch.lerp(scores, verdict, VERDICT_WEIGHT)
        likelihoods = self.tables(categories)
        return (target * likelihoods).sum(2), -(target * likelihoods.log_softmax(2)).sum(2)

    @torch.no_grad()
    def _shortfall(self, categories: Tensor, scores: Tensor) -> Tensor:
        return functional.relu(scores - self.tables(categories).softmax(2)).amax(2)

    def _real_shortfall(self) -> Tensor:
        seeds, step = self.runs[0], chunk_size(self.device) // self.runs[0]
        parts = zip(self._categories.split(step), self._scores.split(step), strict=True)
        return torch.cat([self._shortfall(rows.expand(seeds, -1, -1), s) for rows, s in parts], 1)


def _values_in_bins(rows: Array, categories: Array, bins: Bins) -> Array:
    """`[category, choice]`: real values from across each bin, to show the classifier."""
    choices, places = [], (np.arange(_VALUES_IN_BIN) + 0.5) / _VALUES_IN_BIN
    for column, count in enumerate(bins.counts):
        if bins.sizes[column]:
            choices.append(np.arange(count).repeat(_VALUES_IN_BIN).reshape(count, -1))
            continue
        ordered = np.sort(rows[:, column])
        ordered = np.append(ordered, np.nextafter(ordered[-1], np.inf))  # the last bin is empty
        held = np.bincount(categories[:, column], minlength=count)[:, None]
        choices.append(ordered[(np.cumsum(held, 0) - held + held * places).astype(np.int64)])
    return np.concatenate(choices)
