"""`learn`: from a recording of clean traffic to a calibrated model."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from stillwell.core.batches import Array
from stillwell.core.counters import Count
from stillwell.core.model import Model
from stillwell.detectors.combine import DETECTORS, NOTABLE
from stillwell.features.extractor import SCHEMA, Extractor
from stillwell.features.known import Known
from stillwell.features.symbols import Codebook, Scaling, Symbols
from stillwell.features.windows import Windows
from stillwell.sensor.pipeline import Judge
from stillwell.sensor.settings import Settings
from stillwell.training import calibration, gru
from stillwell.training.baseline import fit_baseline
from stillwell.training.classifier import fit_row_models
from stillwell.training.crf import fit_crf
from stillwell.training.examples import Examples, make_examples
from stillwell.training.layout import fit_layout
from stillwell.training.predictors import fit_predictors
from stillwell.training.ranges import survey_signals
from stillwell.training.recording import Recording
from stillwell.training.symbols import fit_codebook, fit_scaling

FOLDS = 4
STEPS = FOLDS + 3


def learn(
    recording: Recording, settings: Settings, on_step: Callable[[str], None] = lambda _: None
) -> Model:
    """The same recording and seed give the same model. `on_step` is called `STEPS` times."""
    with _one_thread():
        on_step("Injecting attacks")
        learner = _Learner(recording, settings)
        folds = []
        for fold in range(FOLDS):
            on_step(f"Holding out part {fold + 1} of {FOLDS}")
            folds.append(learner.fit(without=fold))
        peaks = [learner.held_out_peaks(model, fold) for fold, model in enumerate(folds)]
        on_step("Fitting on everything")
        model = learner.fit(without=-1)
        model.thresholds = calibration.thresholds(peaks, settings.false_incidents_per_day)
        on_step("Checking for false incidents")
        false: Counter[str] = Counter()
        for fold, partial in enumerate(folds):
            others = peaks[:fold] + peaks[fold + 1 :]
            partial.thresholds = calibration.thresholds(others, settings.false_incidents_per_day)
            false.update(learner.false_incidents(partial, fold))
    model.learned = {
        "seed": settings.seed,
        "packets": int(recording.counters[Count.PACKETS]),
        "seconds": len(recording.views[0]),
        "devices": len(learner.layout.devices),
        "signals": len(learner.layout.signals),
        "false_incidents_per_day": settings.false_incidents_per_day,
        "held_out_incidents": dict(false.most_common()),
    }
    return model


@contextmanager
def _one_thread() -> Iterator[None]:
    """The order in which threads add numbers up would make two runs differ."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(threads)


class _Learner:
    """Blocked cross-validation: each fold is one stretch of time, with its share of the traffic."""

    def __init__(self, recording: Recording, settings: Settings) -> None:
        self.recording, self.settings = recording, settings
        windows = recording.views[0]
        survey = survey_signals(windows)
        self.baseline = fit_baseline(windows, survey.signals, recording.book)
        self.known = Known(self.baseline, recording.book)
        self.layout = fit_layout(windows, survey, self.known)
        self.examples = make_examples(recording.excerpts, self.known, self.layout, settings.seed)
        busy = np.flatnonzero(windows.windows["packets"])
        self._starts = busy[len(busy) * np.arange(1, FOLDS) // FOLDS]

    def _fold_of(self, windows: Windows) -> Array:
        return np.searchsorted(self._starts, np.arange(len(windows)), "right")

    def _part(self, fold: int, inside: bool) -> list[Windows]:
        return [
            view.where((self._fold_of(view) == fold) == inside) for view in self.recording.views
        ]

    def fit(self, without: int) -> Model:
        seed, views = self.settings.seed, self._part(without, inside=False)
        random = np.random.default_rng(seed)
        features = Extractor(self.known, self.layout).extract(Windows.join(views))
        model = Model(self.baseline, SCHEMA)
        model.put(self.layout)

        is_kept = np.isin(self.examples.second, views[0].windows["second"])
        is_kept |= not is_kept.any()
        fit_row_models(model, features.rows, Examples(*(a[is_kept] for a in self.examples)), seed)

        scaling = fit_scaling(features, len(views))
        is_whole = features.windows.windows["partial"] == 0
        vectors = scaling.vectors(features.traffic, features.values)[is_whole | ~is_whole.any()]
        codebook = fit_codebook(vectors, random)
        symbols = Symbols.of(vectors, codebook).nearest
        model.graphs["gru"] = gru.export(gru.fit_grus(symbols, seed))
        model.put(scaling, codebook, gru.count_visits(symbols, len(views)))
        model.put(fit_crf(symbols, len(views), random), fit_predictors(features, len(views)))
        return model

    def held_out_peaks(self, model: Model, fold: int) -> calibration.Peaks:
        """Scored against the whole baseline: what departs from it is `rules`' incident anyway."""
        extractor = Extractor(self.known, self.layout, (model.part(Scaling), model.part(Codebook)))
        features = extractor.extract(Windows.join(self._part(fold, inside=True)))
        return {
            scores.measure: calibration.block_peaks(scores, len(features.windows))
            for detector in DETECTORS.values()
            if detector.floors
            for scores in detector(model, extractor).score(features)
        }

    def false_incidents(self, model: Model, fold: int) -> list[str]:
        """Run the whole sensor on a fold that neither its baseline nor its thresholds have seen."""
        rest, held_out = self._part(fold, inside=False)[0], self._part(fold, inside=True)[0]
        baseline = fit_baseline(rest, survey_signals(rest).signals, self.recording.book)
        settings = self.settings.model_copy(update={"detectors": tuple(DETECTORS)})
        judge = Judge(replace(model, baseline=baseline), settings)
        alerts = (record["alert"] for record in judge.judge(held_out).alerts)
        return [alert["signature"] for alert in alerts if alert["severity"] <= NOTABLE]
