"""From a classifier and its training rows to a surrogate: ours, or as published."""

import copy
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import nn

from stillwell.core.batches import Array
from stillwell.core.errors import StillwellError
from stillwell.surrogates.binned import Binned, Bins
from stillwell.surrogates.binning import fit_bins
from stillwell.surrogates.columns import checked
from stillwell.surrogates.eda import chunk_size, pick_device
from stillwell.surrogates.marginals import Marginals
from stillwell.surrogates.mixture import Mixture, Real
from stillwell.surrogates.published import Independent
from stillwell.surrogates.settings import Evolution

TABLE_BYTES = 110_000  # that bins may fill; their edges take a few thousand more


def evolve_mixture(
    classifier: nn.Module,
    rows: Array,
    sizes: Sequence[int],
    settings: Evolution = Evolution(),
    weights: Array | None = None,
    seed: int = 0,
) -> Binned:
    """Ours. It needs no labels: the classifier gives them."""
    device = pick_device(settings.device)
    classifier = copy.deepcopy(classifier).to(device)
    real, bins = prepare(classifier, rows, sizes, settings, weights, seed)
    mixture = Mixture(real, bins, settings, device, seed)
    mixture.evolve(classifier, settings)
    return Binned(bins, mixture.surrogate())


def prepare(
    classifier: nn.Module,
    rows: Array,
    sizes: Sequence[int],
    settings: Evolution,
    weights: Array | None = None,
    seed: int = 0,
) -> tuple[Real, Bins]:
    """The distinct rows with the classifier's scores, and bins that suit them."""
    rows, counts = _some(rows, sizes)
    if weights is not None and not (len(weights) == len(rows) and np.all(weights > 0)):
        raise StillwellError("expected a weight above zero for each row")
    rows, numbers = np.unique(rows, axis=0, return_inverse=True)
    scores = _scores(classifier, rows, pick_device(settings.device))
    room = TABLE_BYTES // (4 * scores.shape[1] * settings.components)
    real = Real(rows, scores, np.bincount(numbers, weights))
    return real, fit_bins(rows, counts, scores.argmax(1), room, seed)


def evolve_published(
    classifiers: Sequence[nn.Module],
    rows: Array,
    sizes: Sequence[int],
    settings: Evolution = Evolution(),
    rule: Literal["aml", "apcml"] = "apcml",
    seed: int = 0,
) -> Marginals:
    """One surrogate for each classifier, class and seed. The rows only set their scales."""
    if rule not in ("aml", "apcml"):
        raise StillwellError(f"there is no rule `{rule}`; choose from aml, apcml")
    (rows, counts), device, members = _some(rows, sizes), pick_device(settings.device), []
    for number, original in enumerate(classifiers):
        classifier = copy.deepcopy(original).to(device)
        runs = settings.seeds, _scores(classifier, rows[:1], device).shape[1]
        independent = Independent(rows, counts, runs, device, seed * len(classifiers) + number)
        independent.evolve(classifier, settings)
        members.append(independent.marginals().standardised_on(rows))
    return Marginals.pool(members, is_averaged=rule == "apcml")


def _some(rows: Array, sizes: Sequence[int]) -> tuple[Array, Array]:
    if not len(rows):
        raise StillwellError("a surrogate needs the rows that its classifier was fitted on")
    return checked(rows, sizes)


@torch.no_grad()
def _scores(classifier: nn.Module, rows: Array, device: torch.device) -> Array:
    parts = torch.tensor(rows, device=device).split(chunk_size(device))
    return torch.cat([classifier(part) for part in parts]).cpu().numpy()
