"""A model fitted without one stretch of the recording, and what it makes of that stretch."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.model import Model
from stillwell.detectors.combine import DETECTORS, NOTABLE
from stillwell.features.extractor import Features
from stillwell.features.predictor import Predictors
from stillwell.features.windows import Windows
from stillwell.lab.faults import FAULTS
from stillwell.sensor.judge import Judge, batch_size
from stillwell.sensor.settings import Settings
from stillwell.training.baseline import fit_baseline
from stillwell.training.calibration import (
    FLOORS,
    MOMENTS,
    Evidence,
    by_moment,
    window_peaks,
)
from stillwell.training.fitting import Study
from stillwell.training.survey import ranged
from stillwell.training.trials import Stage, Trial

STRENGTHS = (0.01, 0.03, 0.1)  # of a signal's span; a drill uses others
NETWORK_TRIALS = 20
# Each trial judges the whole plant, so a large one gets fewer: from the least to the most.
TRIALS_OF_KIND, TRIED_SIGNALS = (2, 16), 1 << 15
MAX_STAGE_WINDOWS = 8192


class HeldOut:
    def __init__(self, study: Study, fold: int, model: Model) -> None:
        self._study, self._fold, self._model = study, fold, model

    def _batches(self, windows: Windows) -> Iterator[Windows]:
        return windows.batches(batch_size(self._study.layout, self._model.part(Predictors)))

    def evidence(self) -> Evidence:
        """Scored against the whole baseline: what departs from it is `rules`' incident anyway."""
        study, extractor = self._study, self._study.extractor(self._model)
        detectors = [
            k(self._model, extractor)
            for k in DETECTORS.values()
            if k.floors and k.applies(self._model, extractor.feed)
        ]

        def peaks(features: Features) -> Array:
            scores = (one for detector in detectors for one in detector.score(features))
            return window_peaks(scores, len(features.windows))

        def joined(parts: list[Windows]) -> Array:
            batches = (batch for part in parts for batch in self._batches(part))
            return np.hstack(
                [np.zeros((len(FLOORS), 0)), *map(peaks, map(extractor.extract, batches))]
            )

        views = study.part(self._fold, inside=True)
        clean, trials = joined(views), list(self._trials(views[0]))
        attacks = [
            by_moment(peaks(extractor.extract(t.windows, t.tamper))[:, t.start :]) for t in trials
        ]
        labelled = [
            joined([lesson.approach, lesson.windows])[:, len(lesson.approach) :]
            for lesson in study.lessons_in(self._fold, inside=True)
        ]
        return Evidence(
            clean,
            np.reshape(attacks, (len(trials), len(FLOORS), MOMENTS)),
            np.array([len(t.windows) - t.start for t in trials]) * study.recording.window_s,
            np.hstack([clean[:, :0], *labelled]),
        )

    def _trials(self, windows: Windows) -> Iterator[Trial]:
        study, random = self._study, np.random.default_rng([self._study.settings.seed, self._fold])
        own = [
            t for t in study.trials if study.fold_at(t.windows.windows["second"][0]) == self._fold
        ]
        yield from own[:NETWORK_TRIALS]
        stage = Stage(windows.between(0, MAX_STAGE_WINDOWS), study.extractor())
        count = np.clip(TRIED_SIGNALS // (len(study.layout.signals) + 1), *TRIALS_OF_KIND)
        for kind in FAULTS:
            signals = stage.targets(kind)
            for signal in random.choice(signals, count) if len(signals) else ():
                yield from stage.trial(kind, signal, random.choice(STRENGTHS), random)

    def false_incidents(self, thresholds: dict[str, float]) -> list[str]:
        """Run the whole sensor on the fold, which neither its baseline nor these have seen."""
        study, rest = self._study, self._study.part(self._fold, inside=False)[0]
        signals = ranged(study.survey, rest)
        baseline = fit_baseline(rest, signals, study.survey.names, study.recording.book)
        del rest
        model = replace(self._model, baseline=baseline, thresholds=thresholds)
        settings = Settings(incident_quiet_s=study.settings.incident_quiet_s)
        judge = Judge(model, settings, study.recording.feed)
        batches = self._batches(study.part(self._fold, inside=True)[0])
        alerts = (a["alert"] for batch in batches for a in judge.judge(batch).alerts)
        return [alert["signature"] for alert in alerts if alert["severity"] <= NOTABLE]
