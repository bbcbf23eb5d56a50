"""The `surrogate` detector: the classifier's verdict as a likelihood, and rows unlike any class."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from stillwell.core.model import Model
from stillwell.detectors.classifier import RowDetector, score_classes, score_rows
from stillwell.detectors.contract import Scores
from stillwell.features.extractor import Extractor, Features
from stillwell.features.rows import COLUMNS, NORMAL
from stillwell.surrogates.marginals import Marginals
from stillwell.surrogates.scorer import Surrogate

_NATS_PER_DEVIATION = 10  # puts the floor below any lead that standardised scores can be trusted on


class SurrogateDetector(RowDetector):
    """Like the classifier, it sees packets and not the process."""

    name = "surrogate"
    # In nats. One category never seen costs about 10, and a healthy plant shows one now and then.
    floors: ClassVar = {"surrogate.class": 3.0, "surrogate.novelty": 25.0}

    def __init__(self, model: Model, extractor: Extractor) -> None:
        super().__init__(model, extractor)
        self._surrogate = model.part(Marginals) if model.has(Marginals) else model.part(Surrogate)

    def score(self, features: Features) -> Iterator[Scores]:
        rows, surrogate = features.rows.distinct, self._surrogate
        likelihoods = surrogate.scores(rows)
        if isinstance(surrogate, Marginals):  # as published, it does no more than name a class
            evidence = _NATS_PER_DEVIATION * likelihoods
            yield score_classes("surrogate.class", features, evidence, self.classes)
            return
        yield score_classes("surrogate.class", features, likelihoods, self.classes)

        def expected(row: int) -> str:
            first, second = surrogate.unlikely_columns(rows[row], NORMAL)[:2]
            names = list(COLUMNS)
            return (
                f"packets like the learned ones; these differ in {names[first]} and {names[second]}"
            )

        novelty = -likelihoods.max(axis=1)
        yield score_rows(
            "surrogate.novelty", features, novelty, np.full(len(rows), NORMAL), expected
        )
