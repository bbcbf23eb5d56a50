"""`stillwell learn`."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from stillwell.cli.reading import open_labels, reading
from stillwell.cli.terminal import progress_bar, say
from stillwell.core.addresses import host_id
from stillwell.core.disk import locked
from stillwell.core.editing import read_text
from stillwell.core.errors import StillwellError
from stillwell.core.events import covered
from stillwell.core.model import BASELINE, Model, check_destination, read_decisions
from stillwell.core.terms import DAY_S
from stillwell.detectors.phrases import counted, duration, listing
from stillwell.detectors.soundness import check_arrays, load_model
from stillwell.features.extractor import Extractor
from stillwell.features.known import Known
from stillwell.features.layout import Layout
from stillwell.ingest.decoder import Decoder
from stillwell.ingest.inputs import Inputs
from stillwell.sensor.playback import open_inputs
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
    inputs.check_undamaged()
    inputs.check_understood(
        recording.counters, int(np.count_nonzero(~np.isnan(recording.views[0].columns)))
    )
    inputs.warn_of_blind_spots(recording.counters, say)
    return replace(recording, events=inputs.events or [])


def run_learn(
    paths: list[Path], labels: Path | None, settings: Settings, device: str | None = None
) -> None:
    if not settings.model:
        raise StillwellError("name the model folder to write, with -o or `model` in stream.yaml")
    check_can_learn()
    check_destination(settings.model)
    host = _host_to_relearn(device, settings.model) if device else None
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
    if host is None:
        fit_and_save(recording, settings)
    else:
        _relearn(host, recording, settings)


def _fit(recording: Recording, settings: Settings) -> Model:
    check_enough(recording)
    from stillwell.training.learn import STEPS, learn  # slow to import

    with progress_bar("Learning", STEPS + 1) as bar:
        return learn(recording, settings, bar.step)


def _save(model: Model, folder: Path) -> None:
    """One that could not be loaded must not replace one that can."""
    try:
        check_arrays(model)
    except ValueError as error:
        raise StillwellError(f"learning went wrong, so nothing is saved: {error}") from None
    model.save(folder)


def fit_and_save(recording: Recording, settings: Settings) -> None:
    """The decisions of a model that it replaces still stand."""
    model, folder = _fit(recording, settings), settings.model_folder
    with locked(folder):
        try:
            decisions = read_decisions(folder / BASELINE) if (folder / BASELINE).exists() else []
        except StillwellError as error:
            say(f"warning: any decisions stay behind in {folder}.previous: {error}")
            decisions = []
        model.baseline = model.baseline.model_copy(update={"decisions": decisions})
        _save(model, folder)
    _warn_of_unknown_devices(model, recording)
    _summarise(model, folder)
    if decisions:
        say(f"Kept the {counted(len(decisions), 'decision')} of the model that it replaces.")


def _warn_of_unknown_devices(model: Model, recording: Recording) -> None:
    from stillwell.training.labelled import culprits

    if named := {event.device: event for event in recording.events if event.device}:
        extractor = Extractor(Known(model.baseline, recording.book), model.part(Layout))
        if unknown := [name for name, one in named.items() if not culprits(one, extractor).any()]:
            say(
                f"warning: the labels' `device` {listing(unknown)} is no address, group or signal "
                "of the model, so those events count as naming none"
            )


def _host_to_relearn(device: str, folder: Path) -> int:
    load_model(folder).check_judges_packets(folder)
    try:
        return host_id(device)
    except ValueError:
        raise StillwellError(f"--device {device}: expected an IP address") from None


def _relearn(host: int, recording: Recording, settings: Settings) -> None:
    folder, name = settings.model_folder, recording.book.text(host)
    if host not in recording.clean_views()[0].rows.keys["src"]:
        raise StillwellError(f"{name} sends nothing in the input")
    new = _fit(recording, settings)
    from stillwell.training.relearn import relearn

    with locked(folder):
        old = replace(load_model(folder), baseline_text=read_text(folder / BASELINE))
        _save(relearn(old, new, host, recording), folder)
    say(f"Learned {name} again. The old model is {folder}.previous.")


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
