"""The `local` detector: each device against its own past (the second paper's Eq. 1)."""

from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.model import Model
from stillwell.detectors import kinds, phrases
from stillwell.detectors.contract import Detector, Reason, Scores
from stillwell.detectors.devices import Trail, contrast, score_devices
from stillwell.detectors.dwell import Dwell
from stillwell.detectors.readback import MAX_LAG, Readback
from stillwell.detectors.replay import Replay
from stillwell.detectors.runtime import check_output, load_graph
from stillwell.detectors.strain import Strain
from stillwell.features.extractor import Extractor, Features, run_lengths
from stillwell.features.symbols import N_SYMBOLS, RARE

HIDDEN = 16


class Visits(NamedTuple):
    times: Array  # [device, symbol]: how often each device entered each state while learning


class Local(Detector):
    """The order of a device's states, their volume, and each signal against its own habits.

    It is blind to a forgery that keeps to the plant's physics from one reading to the next.
    """

    name = "local"
    floors: ClassVar = {
        "local.sequence": 20.0,
        "local.volume": 1.5,
        "local.jump": 1.25,
        "local.unrest": 1.25,
        "local.drift": 1.25,
        "local.frozen": 1.25,
        "local.dwell": 3.0,
        "local.constant": 0.5,
        "local.readback": MAX_LAG + 0.5,
        "local.replay": 0.5,
    }
    STATE = (
        "_hidden",
        "_previous",
        "_stayed",
        "_trail",
        "_strain",
        "_dwell",
        "_readback",
        "_replay",
    )

    def __init__(self, model: Model, extractor: Extractor) -> None:
        super().__init__(model, extractor)
        self._strain, self._dwell = Strain(model, extractor, is_step=True), Dwell(model)
        self._readback, self._replay = Readback(model), Replay(model)
        self._run = load_graph(model.graphs["gru"], "log_probabilities", "next_hidden")
        devices = len(self.layout.devices)
        self._hidden = np.zeros((devices, 1, HIDDEN), np.float32)
        self._previous = np.full((1, devices), RARE, np.int64)
        self._stayed, self._visits = np.zeros(devices, np.int64), model.part(Visits).times
        self._trail = Trail(devices)
        odds, hidden = self._run(previous=self._previous.T.repeat(2, 1), hidden=self._hidden)
        check_output(odds, devices, 2, N_SYMBOLS)
        check_output(hidden, *self._hidden.shape)

    def score(self, features: Features) -> Iterator[Scores]:
        yield self._sequence(features)
        yield self._volume(features)
        yield from self._strain.score(features, self._strain.errors(features))
        yield from self._dwell.score(features)
        yield self._readback.score(features)
        yield self._replay.score(features)

    def _sequence(self, features: Features) -> Scores:
        symbol = features.symbols.symbol
        previous = np.concatenate([self._previous, symbol[:-1]])
        self._previous[:] = symbol[-1]
        log_probabilities, self._hidden[:] = self._run(
            previous=previous.T.copy(), hidden=self._hidden
        )
        windows = np.flatnonzero(features.is_telling.any(axis=1) & features.is_settled)
        odds = log_probabilities[:, windows]
        chance = np.exp(np.take_along_axis(odds, symbol[windows].T[..., None], -1)[..., 0].T)
        # A few visits cannot show how long a state may last, whatever the GRU made of them.
        stayed = run_lengths(symbol == previous, self._stayed)[windows]
        visits = self._visits[np.arange(len(self._visits)), symbol[windows]]
        chance = np.maximum(chance, stayed / (stayed + visits + 1))
        # Less the entropy, a device that is unpredictable by nature scores zero on average.
        entropy = -np.einsum("dws,dws->wd", np.exp(odds), odds)
        evidence = np.zeros(symbol.shape)
        evidence[windows] = -np.log(chance + 1e-30) - entropy
        score = self._trail.add(features, evidence)

        def reason(window: int, device: int) -> Reason:
            odds = log_probabilities[device, window]
            name = phrases.device(self.known.book, self.layout.devices[device])
            seen, expected, signal = contrast(features, window, device, odds[:RARE].argmax())
            return Reason(
                f"{name} had {seen}, the latest in a run of unlikely states",
                f"{expected}, given its last states",
                signal,
            )

        return score_devices("local.sequence", kinds.ODD_SEQUENCE, features, score, reason)

    def _volume(self, features: Features) -> Scores:
        def reason(window: int, device: int) -> Reason:
            name = phrases.device(self.known.book, self.layout.devices[device])
            nearest = features.symbols.nearest[window, device]
            seen, expected, _ = contrast(features, window, device, nearest)
            return Reason(f"{name} had {seen} in 1 s", expected)

        score = features.symbols.excess * ((features.idle == 0) & (features.one_way == 0))[:, None]
        return score_devices("local.volume", kinds.ODD_VOLUME, features, score, reason)
