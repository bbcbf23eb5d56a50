"""`learn`: from a recording of a plant to a calibrated model."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits

from stillwell.core.counters import Count
from stillwell.core.model import Model
from stillwell.sensor.budget import pick_point
from stillwell.sensor.settings import Settings
from stillwell.training import calibration
from stillwell.training.calibration import Evidence
from stillwell.training.fitting import FOLDS, Study
from stillwell.training.held_out import HeldOut
from stillwell.training.recording import Recording
from stillwell.training.units import fit_units, keep_record

STEPS = 2 * FOLDS + 3


def learn(
    recording: Recording, settings: Settings, on_step: Callable[[str], None] = lambda _: None
) -> Model:
    """The same recording and seed give the same model. `on_step` is called `STEPS` times."""
    budget, window_s = settings.false_incidents_per_day, recording.window_s
    with _one_thread():
        on_step("Surveying the plant")
        study, predictors, records = Study(recording, settings), [], []
        for fold in range(FOLDS):
            on_step(f"Predicting part {fold + 1} of {FOLDS} from the others")
            predictors.append(study.fit_predictors(without=fold))
            unseen = study.part(fold, inside=True)[0]
            records.append(keep_record(predictors[fold], unseen, study.extractor()))
        folds, evidence = [], []
        for fold in range(FOLDS):
            on_step(f"Injecting attacks into part {fold + 1} of {FOLDS}")
            units = fit_units(records[:fold] + records[fold + 1 :], predictors[fold])
            folds.append(HeldOut(study, fold, study.fit(predictors[fold], units, without=fold)))
            evidence.append(folds[fold].evidence())
        on_step("Fitting on everything")
        final = study.fit_predictors()
        # Its trees are not those of the folds, and may err in other places even on their own data.
        own = keep_record(final, study.views[0], study.extractor())
        model = study.fit(final, fit_units([*records, own], final))
        model.curve = calibration.trade_off(
            Evidence.join(evidence), budget * calibration.LADDER, window_s
        )
        model.thresholds = pick_point(model.curve, settings).thresholds
        on_step("Checking for false incidents")
        false: Counter[str] = Counter()
        for fold, held_out in enumerate(folds):
            others = Evidence.join(evidence[:fold] + evidence[fold + 1 :])
            (point,) = calibration.trade_off(others, [budget], window_s)
            false.update(held_out.false_incidents(point.thresholds))
    seconds = recording.views[0].windows["second"]
    model.learned = {
        "seed": settings.seed,
        "classifier": settings.classifier,
        "surrogate": settings.surrogate,
        "packets": int(recording.counters[Count.PACKETS]),
        "seconds": len(study.views[0]) * window_s,
        "first_second": int(seconds.min()),
        "last_second": int(seconds.max()),
        "devices": len(study.layout.devices),
        "signals": len(study.layout.signals),
        "labelled_events": len(study.lessons),
        "sample_period_s": recording.export and recording.export.period_s,
        "date_order": recording.export and recording.export.date_order,
        "false_incidents_per_day": budget,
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
