"""The easy way to meet the detector contract: judge one reading of one signal at a time."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stillwell.core.model import Model
from stillwell.detectors import kinds, phrases
from stillwell.detectors.contract import Detector, Reason, Scores
from stillwell.detectors.subjects import score_signals
from stillwell.features.extractor import Extractor, Features


class Finding(NamedTuple):
    score: float  # above zero; higher is worse
    expected: str


class SignalDetector(Detector):
    """It runs Python for each reading, so it is far slower than a detector of whole batches."""

    def __init__(self, model: Model, extractor: Extractor) -> None:
        super().__init__(model, extractor)
        self._names = [phrases.signal(extractor, n) for n in range(len(extractor.signals))]

    @abstractmethod
    def judge(self, signal: str, time: int, value: float) -> Finding | None:
        """Called in time order, with each signal's last reading in each window."""

    def score(self, features: Features) -> Iterator[Scores]:
        values, seconds = features.readings.last, features.windows.windows["second"].tolist()
        found = [
            (window, signal, finding)
            for window, signal in np.argwhere(~np.isnan(values)).tolist()
            if (
                finding := self.judge(
                    self._names[signal], seconds[window], float(values[window, signal])
                )
            )
        ]
        if not found:
            return
        windows, signals, findings = zip(*found, strict=True)

        def reason(item: int) -> Reason:
            signal, name = signals[item], self._names[signals[item]]
            seen = phrases.reading(features.extractor, signal, values[windows[item], signal])
            return Reason(f"{name} read {seen}", str(findings[item].expected), name)

        columns = (
            np.array(windows),
            np.array(signals),
            np.array([f.score for f in findings], float),
        )
        yield score_signals(self.name, kinds.PLUGIN_VALUE, features, *columns, reason)
