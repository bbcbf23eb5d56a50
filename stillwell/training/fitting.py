"""Fitting every part of a model, on a whole recording or on all but one stretch of it."""

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.model import Model
from stillwell.detectors.classifier import Classes
from stillwell.detectors.strain import Units
from stillwell.features.extractor import SCHEMA, Extractor, Features
from stillwell.features.known import Known
from stillwell.features.predictor import Predictors
from stillwell.features.symbols import Codebook, Scaling, Symbols
from stillwell.features.windows import Windows
from stillwell.sensor.settings import Settings
from stillwell.training import gru, habits
from stillwell.training.baseline import fit_baseline
from stillwell.training.contradictions import fit_global
from stillwell.training.examples import Examples, make_examples
from stillwell.training.labelled import Lesson, labelled_examples, lessons_of, merged
from stillwell.training.layout import fit_layout
from stillwell.training.predictors import Planner, assemble
from stillwell.training.recording import Recording
from stillwell.training.row_models import RowSet, fit_row_models
from stillwell.training.survey import survey_signals
from stillwell.training.symbols import fit_codebook, fit_scaling

FOLDS = 4
WHOLE = -1  # in place of a fold to leave out


class Study:
    """Blocked cross-validation: each fold is one stretch of time, with its share of the traffic."""

    def __init__(self, recording: Recording, settings: Settings) -> None:
        self.recording, self.settings, self.views = recording, settings, recording.clean_views()
        windows = self.views[0]
        self.survey = survey_signals(windows, recording.feed.columns, settings.signals)
        self.baseline = fit_baseline(
            windows, self.survey.signals, self.survey.names, recording.book
        )
        self.known = Known(self.baseline, recording.book)
        self.layout, kin = fit_layout(windows, recording.window_s, self.survey, self.known)
        self._planner = Planner(self.extractor().extract(windows).views, self.layout, kin)
        self._experts = self._planner.plan(with_spares=bool(recording.export))
        self.lessons = lessons_of(recording.views[0], recording.events, recording.window_s)
        if recording.feed.has_packets:
            injected, self.trials = make_examples(
                recording.clean_excerpts(), self.known, self.layout, settings.seed
            )
            labelled, self._classes = labelled_examples(self.lessons, self.extractor())
            self._examples = merged(injected, labelled)
        else:
            self.trials = []
        busy = np.flatnonzero(windows.windows["packets"])
        self._starts = busy[len(busy) * np.arange(1, FOLDS) // FOLDS]

    def extractor(self, model: Model | None = None) -> Extractor:
        coding = (model.part(Scaling), model.part(Codebook)) if model else None
        return Extractor(self.known, self.layout, self.recording.feed, coding)

    def part(self, fold: int, inside: bool) -> list[Windows]:
        folds = (
            np.searchsorted(self._starts, np.arange(len(view)), "right") for view in self.views
        )
        return [
            view.where((of == fold) == inside) for view, of in zip(self.views, folds, strict=True)
        ]

    def fold_at(self, seconds: Array) -> Array:
        """The fold of the clean window that comes last before each time."""
        clean = self.views[0].windows["second"]
        order = np.argsort(clean, kind="stable")
        window = order[np.maximum(np.searchsorted(clean[order], seconds, "right") - 1, 0)]
        return np.searchsorted(self._starts, window, "right")

    def lessons_in(self, fold: int, inside: bool) -> list[Lesson]:
        return [
            one
            for one in self.lessons
            if (self.fold_at(one.windows.windows["second"][0]) == fold) == inside
        ]

    def fit_predictors(self, without: int = WHOLE) -> Predictors:
        if without == WHOLE:
            return assemble(self._experts, self.layout.traits)
        views = self.extractor().extract(self.part(without, inside=False)[0]).views
        return assemble(
            [(brief, self._planner.fit(brief, views)) for brief, _ in self._experts],
            self.layout.traits,
        )

    def fit(self, predictors: Predictors, units: Units, without: int = WHOLE) -> Model:
        """All but the thresholds, which come from what was left out."""
        views = self.part(without, inside=False)
        features = self.extractor().extract(Windows.join(views))
        plain = self.extractor().extract(views[0]) if views[1:] else features
        model = Model(self.baseline, SCHEMA)
        model.put(self.layout, predictors, units)
        model.put(habits.fit_spells(plain), habits.fit_commanded(plain), habits.fit_noisy(plain))
        if self.recording.feed.has_packets:
            is_kept = self.fold_at(self._examples.second) != without
            examples = Examples(*(part[is_kept | ~is_kept.any()] for part in self._examples))
            model.put(Classes(np.array(self._classes)))
            fit_row_models(model, RowSet.of(features.rows, examples), self.settings)
        self._fit_devices(model, features, len(views), self.lessons_in(without, inside=False))
        return model

    def _fit_devices(
        self, model: Model, features: Features, n_views: int, lessons: list[Lesson]
    ) -> None:
        random, scaling = np.random.default_rng(self.settings.seed), fit_scaling(features, n_views)
        is_whole = features.windows.windows["partial"] == 0
        windows = np.flatnonzero(is_whole | ~is_whole.any())
        vectors = scaling.vectors(features.traffic, features.values)[windows]
        codebook = fit_codebook(vectors, random)
        symbols = Symbols.of(vectors, codebook).nearest
        model.graphs["gru"] = gru.export(gru.fit_grus(symbols, self.settings.seed))
        model.put(scaling, codebook, gru.count_visits(symbols, n_views))
        attacks = [(one.event, self.extractor(model).extract(one.windows)) for one in lessons]
        model.put(fit_global(model, features, windows, symbols, n_views, attacks, random))
