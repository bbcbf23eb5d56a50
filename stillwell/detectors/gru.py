"""The `local` detector: each device against its own past (the second paper's Eq. 1)."""

from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.model import Model
from stillwell.detectors import kinds, phrases
from stillwell.detectors.contract import Detector, Reason, Scores
from stillwell.detectors.devices import Trail, contrast, score_devices
from stillwell.detectors.runtime import load_graph
from stillwell.detectors.subjects import of_devices
from stillwell.features.extractor import Extractor, Features, run_lengths
from stillwell.features.predictor import Predictors, predict
from stillwell.features.symbols import RARE

HIDDEN = 16


class Visits(NamedTuple):
    times: Array  # [device, symbol]: how often each device entered each state while learning


class Local(Detector):
    """Three measures: the order of a device's states, their volume, and each signal's next value.

    It is blind to a change that is slow enough to look normal from one reading to the next.
    """

    name = "local"
    floors: ClassVar = {"local.sequence": 20.0, "local.volume": 1.5, "local.value": 3.0}
    STATE = ("_hidden", "_previous", "_stayed", "_trail")

    def __init__(self, model: Model, extractor: Extractor) -> None:
        super().__init__(model, extractor)
        self._predictors = model.part(Predictors)
        self._run = load_graph(model.graphs["gru"], "log_probabilities", "next_hidden")
        devices = len(self.layout.devices)
        self._hidden = np.zeros((devices, 1, HIDDEN), np.float32)
        self._previous = np.full((1, devices), RARE, np.int64)
        self._stayed, self._visits = np.zeros(devices, np.int64), model.part(Visits).times
        self._trail = Trail(devices)

    def score(self, features: Features) -> Iterator[Scores]:
        yield self._sequence(features)
        yield self._volume(features)
        yield self._values(features)

    def _sequence(self, features: Features) -> Scores:
        symbol = features.symbols.symbol
        previous = np.concatenate([self._previous, symbol[:-1]])
        self._previous[:] = symbol[-1]
        log_probabilities, self._hidden[:] = self._run(
            previous=previous.T.copy(), hidden=self._hidden
        )
        windows = np.flatnonzero(features.is_telling)
        odds = log_probabilities[:, windows]
        chance = np.exp(np.take_along_axis(odds, symbol[windows].T[..., None], -1)[..., 0].T)
        # A few visits cannot show how long a state may last, whatever the GRU made of them.
        stayed = run_lengths(symbol == previous, self._stayed)[windows]
        visits = self._visits[np.arange(len(self._visits)), symbol[windows]]
        chance = np.maximum(chance, stayed / (stayed + visits + 1))
        # Less the entropy, a device that is unpredictable by nature scores zero on average.
        entropy = -np.einsum("dws,dws->wd", np.exp(odds), odds)
        evidence = (-np.log(chance + 1e-30) - entropy) * features.is_settled[windows, None]
        score = self._trail.add(evidence)

        def reason(window: int, device: int) -> Reason:
            odds = log_probabilities[device, window]
            name = phrases.device(self.known.book, self.layout.devices[device])
            seen, expected = contrast(features, window, device, odds[:RARE].argmax())
            return Reason(
                f"{name} had {seen}, the latest in a run of unlikely states",
                f"{expected}, given its last states",
            )

        return score_devices("local.sequence", kinds.ODD_SEQUENCE, features, windows, score, reason)

    def _volume(self, features: Features) -> Scores:
        windows = np.flatnonzero(features.idle == 0)

        def reason(window: int, device: int) -> Reason:
            name = phrases.device(self.known.book, self.layout.devices[device])
            nearest = features.symbols.nearest[window, device]
            seen, expected = contrast(features, window, device, nearest)
            return Reason(f"{name} had {seen} in 1 s", expected)

        score = features.symbols.excess[windows]
        return score_devices("local.volume", kinds.ODD_VOLUME, features, windows, score, reason)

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
                f"{expected[at]:.0f}, give or take {give:.0f}, from its past and related signals",
            )

        def related(item: int) -> list[int]:
            sources = predictors.source[row[item]]
            return signals["server"][sources[sources >= 0]].tolist()

        return Scores("local.value", window, surprise[window, row], subjects, reason, related)
