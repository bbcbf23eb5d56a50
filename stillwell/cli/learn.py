"""`stillwell learn`."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from stillwell.cli.reading import (
    check_overlap,
    check_readable,
    check_undamaged,
    open_inputs,
    open_labels,
    reading,
    warn_of_blind_spots,
)
from stillwell.cli.terminal import progress_bar, say
from stillwell.core.errors import StillwellError
from stillwell.core.events import covered
from stillwell.core.model import BASELINE, Model, check_destination
from stillwell.core.terms import DAY_S
from stillwell.detectors.phrases import counted, duration, listing
from stillwell.ingest.decoder import Decoder
from stillwell.ingest.inputs import Inputs
from stillwell.sensor.settings import Settings
from stillwell.training.recording import Recording, check_enough, record, record_table

_TRAINING_LIBRARIES = ("torch", "sklearn", "xgboost", "onnx", "onnxmltools", "skl2onnx")
_RULE_OF_THREE = 3  # with no event in some time, the rate is under 3 in that time, 19 times in 20


def check_can_learn() -> None:
    for name in _TRAINING_LIBRARIES:
        if not find_spec(name):
            raise StillwellError(f"learning needs {name}: install Stillwell with its `train` extra")


def read_recording(inputs: Inputs, decoder: Decoder, window_s: int, max_gap_s: int) -> Recording:
    if inputs.export and not inputs.has_packets:
        recording = record_table(inputs.export, window_s, max_gap_s)
    else:
        with reading(inputs, "Reading") as frames:
            recording = record(frames, decoder, inputs.export)
    check_undamaged(inputs)
    check_readable(recording.counters)
    check_overlap(inputs, int(np.count_nonzero(~np.isnan(recording.views[0].columns))))
    warn_of_blind_spots(inputs, recording.counters)
    return replace(recording, events=inputs.events or [])


def run_learn(paths: list[Path], labels: Path | None, settings: Settings) -> None:
    if not settings.model:
        raise StillwellError("name the model folder to write, with -o or `model` in stream.yaml")
    check_can_learn()
    check_destination(settings.model)
    inputs = open_inputs(paths, settings)
    events, window_s = (
        open_labels(labels, inputs, settings),
        (inputs.export and inputs.export.period_s) or 1,
    )
    recording = read_recording(
        inputs, Decoder(max_gap_s=settings.max_gap_s), window_s, settings.max_gap_s
    )
    if events:
        if not covered(events, recording.views[0].windows["second"], recording.window_s).any():
            say(f"warning: no event of {labels} is within the input; check `timezone`")
            events = []
        recording = replace(recording, events=sorted({*events, *recording.events}))
    if settings.operating_point == "precision" and not recording.events:
        raise StillwellError("`operating_point: precision` needs labelled attacks; give --labels")
    fit_and_save(recording, settings)


def fit_and_save(recording: Recording, settings: Settings) -> None:
    check_enough(recording)
    from stillwell.training.learn import STEPS, learn  # slow to import

    with progress_bar("Learning", STEPS + 1) as bar:
        model = learn(recording, settings, bar.step)
    model.save(settings.model_folder)
    _summarise(model, settings.model_folder)


def _summarise(model: Model, folder: Path) -> None:
    learned, baseline = model.learned, model.baseline
    found = [
        counted(len(baseline.hosts), "host"),
        counted(len(baseline.conversations), "conversation"),
    ]
    found = found * bool(learned["packets"]) + [counted(learned["signals"], "signal")]
    packets = f" ({counted(learned['packets'], 'packet')})" * bool(learned["packets"])
    say(
        f"Learned {listing(found)} from {duration(learned['seconds'])}{packets}. "
        f"Review them in {folder / BASELINE}."
    )
    if learned["labelled_events"]:
        say(
            f"Kept {counted(learned['labelled_events'], 'labelled event')} out of the baseline, "
            "to teach the classifier and the CRF."
        )
    budget, false = learned["false_incidents_per_day"], learned["held_out_incidents"]
    days, total = learned["seconds"] / DAY_S, sum(false.values())
    causes = ", ".join(f"{signature.lower()}: {count}" for signature, count in false.items())
    say(
        f"Each quarter of the data, judged by the other three, raised "
        f"{counted(total, 'false incident')} in all{f' ({causes})' if causes else ''}."
    )
    if total > budget * days:
        say(
            f"That is {total / days:,.1f} a day, against a budget of {budget:g}. "
            "The plant was still showing new behaviour: learn from a longer stretch."
        )
    elif days * budget < _RULE_OF_THREE:
        say(
            f"So little data can only show a rate under {_RULE_OF_THREE / days:,.1f} a day. "
            f"Thresholds for the budget of {budget:g} a day are extrapolated; "
            f"confirming it takes {duration(_RULE_OF_THREE / budget * DAY_S)} of it."
        )
    else:
        say(f"That is {total / days:.2f} a day, within the budget of {budget:g}.")
