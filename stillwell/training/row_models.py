"""A plant's classifier and its surrogate, from its clean rows and the examples of attacks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.model import Model
from stillwell.core.tables import Index
from stillwell.detectors.classifier import Classes
from stillwell.features.rows import COLUMNS, NORMAL, OCTAVES
from stillwell.sensor.settings import Settings
from stillwell.surrogates.columns import CONTINUOUS
from stillwell.surrogates.evolve import evolve_mixture, evolve_published
from stillwell.training.classifier import PUBLISHED, fit_classifier
from stillwell.training.examples import Examples

# The mixture takes each octave as a category. All else takes it as a number.
CATEGORIES = list(COLUMNS.values())
SIZES = [CONTINUOUS if name in OCTAVES else size for name, size in COLUMNS.items()]


class RowSet(NamedTuple):
    rows: Array
    labels: Array
    weights: Array

    @classmethod
    def of(cls, clean: Sequence[tuple[Array, Array]], examples: Examples) -> "RowSet":
        """Normal rows weigh as much as all the attacks, and those as much as each other.

        `clean` holds the `Rows.counted` of each batch.
        """
        normal, times = map(np.concatenate, zip(*clean, strict=True))
        rows = np.concatenate([normal, examples.rows])
        labels = np.concatenate([np.full(len(normal), NORMAL), examples.label])
        times = np.concatenate([times, np.ones(len(examples.rows))])
        index = Index(labels, *rows.T)
        # Polling would drown all else if rows counted as often as they occur.
        labels, weights = labels[index.first], np.log1p(index.sum(times))
        weights /= np.bincount(labels, weights)[labels]
        weights[labels == NORMAL] *= labels.max()
        return cls(rows[index.first], labels, weights)


def fit_row_models(model: Model, taught: RowSet, settings: Settings) -> None:
    (rows, labels, weights), seed = taught, settings.seed
    classes = len(model.part(Classes).names)
    pooled = () if settings.surrogate == "mixture" else PUBLISHED
    fitted = {
        kind: fit_classifier(kind, rows, labels, SIZES, weights, classes, seed)
        for kind in {settings.classifier, *pooled}
    }
    model.graphs["classifier"], tensors, _ = fitted[settings.classifier]
    if settings.surrogate == "mixture":
        model.put(
            evolve_mixture(tensors, rows, CATEGORIES, settings.evolution, weights, seed).tables
        )
    else:
        three = [fitted[kind].tensors for kind in pooled]
        model.put(
            evolve_published(three, rows, SIZES, settings.evolution, settings.surrogate, seed)
        )
