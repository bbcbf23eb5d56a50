"""The `local` detector: each device against its own past (the second paper's Eq. 1)."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.model import Model
from stillwell.detectors import kinds, phrases
from stillwell.detectors.contract import Detector, Reason, Scores
from stillwell.detectors.devices import Trail, score_devices
from stillwell.detectors.runtime import load_graph
from stillwell.detectors.subjects import of_devices
from stillwell.features import vectors
from stillwell.features.extractor import Extractor, Features
from stillwell.features.predictor import Predictors, predict
from stillwell.features.symbols import N_TRAFFIC, RARE, Codebook

HIDDEN = 16


class Local(Detector):
    """Three measures: the order of a device's states, their volume, and each signal's next value.

    It is blind to a change that is slow enough to look normal from one reading to the next.
    """

    name = "local"
    floors: ClassVar = {"local.sequence": 20.0, "local.volume": 1.5, "local.value": 3.0}
    STATE = ("_hidden", "_previous", "_trail")

    def __init__(self, model: Model, extractor: Extractor) -> None:
        super().__init__(model, extractor)
        self._codebook, self._predictors = model.part(Codebook), model.part(Predictors)
        self._run = load_graph(model.graphs["gru"], "log_probabilities", "next_hidden")
        devices = len(self.layout.devices)
        self._hidden = np.zeros((devices, 1, HIDDEN), np.float32)
        self._previous = np.full((1, devices), RARE, np.int64)
        self._trail = Trail(devices)

    def score(self, features: Features) -> Iterator[Scores]:
        yield self._sequence(features)
        yield self._volume(features)
        yield self._values(features)

    def _sequence(self, features: Features) -> Scores:
        symbol = features.symbols.symbol
        previous = np.concatenate([self._previous, symbol[:-1]]).T.copy()
        log_probabilities, self._hidden[:] = self._run(previous=previous, hidden=self._hidden)
        self._previous[:] = symbol[-1]
        windows = np.flatnonzero(features.is_telling)
        odds = log_probabilities[:, windows]
        surprise = -np.take_along_axis(odds, symbol[windows].T[..., None], -1)[..., 0].T
        # Less the entropy, a device that is unpredictable by nature scores zero on average.
        evidence = (surprise + (np.exp(odds) * odds).sum(-1).T) * features.is_settled[windows, None]
        score = self._trail.add(evidence)

        def reason(window: int, device: int) -> Reason:
            odds = log_probabilities[device, window]
            name = phrases.device(self.known.book, self.layout.devices[device])
            seen, expected = self._contrast(features, window, device, odds[:RARE].argmax())
            return Reason(
                f"{name} had {seen}, a state with a chance of 1 in "
                f"{np.exp(-odds[symbol[window, device]]):,.0f} after its last ones",
                f"{expected}; its recent states were unlikely too",
            )

        return score_devices("local.sequence", kinds.ODD_SEQUENCE, features, windows, score, reason)

    def _volume(self, features: Features) -> Scores:
        windows = np.flatnonzero(features.idle == 0)

        def reason(window: int, device: int) -> Reason:
            name = phrases.device(self.known.book, self.layout.devices[device])
            nearest = features.symbols.nearest[window, device]
            seen, expected = self._contrast(features, window, device, nearest)
            return Reason(f"{name} had {seen} in 1 s", expected)

        score = features.symbols.excess[windows]
        return score_devices("local.volume", kinds.ODD_VOLUME, features, windows, score, reason)

    def _contrast(self, features: Features, window: int, device: int, cluster: int) -> Reason:
        """The column in which a device's vector differs most from a cluster's centre."""
        assert features.extractor.coding
        scaling, centre = features.extractor.coding[0], self._codebook.centres[device, cluster]
        vector = scaling.vectors(features.traffic[window, None], features.values[window, None])
        column = int(np.nanargmax(np.abs(vector[0, device] - centre)))
        if column < N_TRAFFIC:
            name = list(vectors.COLUMNS)[column]
            usual = max(np.expm1(centre[column] / vectors.WEIGHTS[column]), 0)
            seen = features.traffic[window, device, column]
            return Reason(f"{seen:,.0f} {name}", f"about {usual:,.0f} {name}")
        slot = (device, column - N_TRAFFIC)
        signal = features.extractor.signals[scaling.signal[slot]]
        usual = scaling.low[slot] + scaling.span[slot] * centre[column] / scaling.weight[slot]
        seen = phrases.value(signal["space"], features.values[window, scaling.signal[slot]])
        return Reason(
            f"{phrases.points(signal['space'], signal['address'])} at {seen}",
            f"about {phrases.value(signal['space'], round(usual))}",
        )

    def _values(self, features: Features) -> Scores:
        predictors, signals = self._predictors, features.extractor.signals
        expected, seen, surprise = predict(predictors, features.readings, features.history)
        window, row = np.nonzero(surprise > 0.25)  # no threshold is ever set this low

        def subjects(items: Array) -> Array:
            of_items = signals[predictors.signal[row[items]]]
            return of_devices(features, kinds.ODD_VALUE, window[items], of_items)

        def reason(item: int) -> Reason:
            at, signal = (window[item], row[item]), signals[predictors.signal[row[item]]]
            give = abs(seen[at] - expected[at]) / surprise[at]
            return Reason(
                f"{phrases.signal(self.known.book, signal)} read {phrases.number(seen[at])}",
                f"{expected[at]:.0f}, give or take {give:.0f}, from its history and related signals",
            )

        def related(item: int) -> list[int]:
            sources = predictors.source[row[item]]
            return signals["server"][sources[sources >= 0]].tolist()

        return Scores("local.value", window, surprise[window, row], subjects, reason, related)
