"""Fitting every part of a model, on a whole recording or on all but one stretch of it."""

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.model import Model
from stillwell.detectors.classifier import Classes
from stillwell.detectors.strain import Units
from stillwell.features.extractor import SCHEMA, Extractor
from stillwell.features.known import Known
from stillwell.features.predictor import Predictors
from stillwell.features.symbols import N_TRAFFIC, Codebook, Scaling, Symbols
from stillwell.features.windows import Windows
from stillwell.sensor.settings import Settings
from stillwell.training import gru
from stillwell.training.baseline import fit_baseline
from stillwell.training.contradictions import fit_global
from stillwell.training.examples import Examples, make_examples
from stillwell.training.experts import Fitter, assemble
from stillwell.training.habits import fit_habits
from stillwell.training.labelled import Lesson, labelled_examples, lessons_of, merged
from stillwell.training.layout import fit_layout
from stillwell.training.planner import Planner
from stillwell.training.recording import Recording
from stillwell.training.row_models import RowSet, fit_row_models
from stillwell.training.strips import MAX_STRIP, sampled_views, strips, views_at
from stillwell.training.survey import survey_signals
from stillwell.training.symbols import fit_codebook, fit_scaling
from stillwell.training.temper import Temper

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
        self._plan(windows)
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

    def _plan(self, windows: Windows) -> None:
        window_s = self.recording.window_s
        self.layout, kin, views = fit_layout(windows, window_s, self.survey, self.known)
        temper = Temper(views, self.layout.traits, kin.lively, len(windows) * window_s)
        self._fitter = Fitter(temper, len(kin.lively))
        planner = Planner(views, self.layout, kin, self._fitter)
        self._experts = planner.plan(with_spares=bool(self.recording.export))

    def extractor(self, model: Model | None = None) -> Extractor:
        coding = (model.part(Scaling), model.part(Codebook)) if model else None
        return Extractor(self.known, self.layout, self.recording.feed, coding)

    def part(self, fold: int, inside: bool) -> list[Windows]:
        if fold == WHOLE:
            return self.views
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
        views = sampled_views(self.part(without, inside=False)[0], self.layout, self.survey.columns)
        return assemble(
            [(brief, self._fitter.fit(brief, views)) for brief, _ in self._experts],
            self.layout.traits,
        )

    def fit(self, predictors: Predictors, units: Units, without: int = WHOLE) -> Model:
        """All but the thresholds, which come from what was left out."""
        views, model = self.part(without, inside=False), Model(self.baseline, SCHEMA)
        model.put(self.layout, predictors, units)
        model.put(*fit_habits(strips(views[0], self.layout, self.survey.columns)))
        windows = Windows.join(views)
        scaling = fit_scaling(self.layout, self.survey.readings(windows), len(views))
        model.put(scaling)
        is_whole = windows.windows["partial"] == 0
        whole = np.flatnonzero(is_whole | ~is_whole.any())
        rows, vectors = self._describe(windows, whole, scaling)
        if self.recording.feed.has_packets:
            is_kept = self.fold_at(self._examples.second) != without
            examples = Examples(*(part[is_kept | ~is_kept.any()] for part in self._examples))
            model.put(Classes(np.array(self._classes)))
            fit_row_models(model, RowSet.of(rows, examples), self.settings)
        random = np.random.default_rng(self.settings.seed)
        codebook = fit_codebook(vectors, random)
        symbols = Symbols.of(vectors, codebook).nearest
        del vectors
        model.graphs["gru"] = gru.export(gru.fit_grus(symbols, self.settings.seed))
        model.put(codebook, gru.count_visits(symbols, len(views)))

        def views_for(chosen: Array) -> Array:
            return views_at(windows, self.layout, self.survey.columns, whole[chosen])

        lessons, is_absent = self.lessons_in(without, inside=False), self.extractor().is_absent
        attacks = [(one.event, self.extractor(model).extract(one.windows)) for one in lessons]
        model.put(fit_global(model, is_absent, views_for, symbols, len(views), attacks, random))
        return model

    def _describe(
        self, windows: Windows, chosen: Array, scaling: Scaling
    ) -> tuple[list[tuple[Array, Array]], Array]:
        """The counted rows of each batch, and the devices' vectors in the chosen windows."""
        shape = (len(chosen), len(scaling.signal), N_TRAFFIC + scaling.signal.shape[1])
        rows, vectors, extractor = [], np.empty(shape, np.float32), self.extractor()
        size = max(
            MAX_STRIP // (len(self.layout.signals) + N_TRAFFIC * len(scaling.signal)) // 4, 1
        )
        for number, features in enumerate(map(extractor.extract, windows.batches(size))):
            rows.append(features.rows.counted())
            own = slice(*np.searchsorted(chosen, [number * size, (number + 1) * size]))
            vectors[own] = scaling.vectors(features.traffic, features.values)[chosen[own] % size]
        return rows, vectors
