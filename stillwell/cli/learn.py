"""`stillwell learn`."""

from importlib.util import find_spec
from pathlib import Path

from stillwell.cli.reading import check_readable, check_undamaged, reading, warn_of_blind_spots
from stillwell.cli.terminal import progress_bar, say
from stillwell.core.errors import StillwellError
from stillwell.core.model import BASELINE, Model, check_destination
from stillwell.core.terms import DAY_S
from stillwell.detectors.phrases import counted
from stillwell.ingest.files import Captures
from stillwell.sensor.settings import Settings
from stillwell.training.recording import check_enough, record

_TRAINING_LIBRARIES = ("torch", "sklearn", "xgboost", "onnx", "onnxmltools")
_RULE_OF_THREE = 3  # with no event in some time, the rate is under 3 in that time, 19 times in 20


def check_can_learn() -> None:
    for name in _TRAINING_LIBRARIES:
        if not find_spec(name):
            raise StillwellError(f"learning needs {name}: install Stillwell with its `train` extra")


def run_learn(inputs: list[Path], settings: Settings) -> None:
    if not settings.model:
        raise StillwellError("name the model folder to write, with -o or `model` in stream.yaml")
    check_can_learn()
    check_destination(settings.model)
    captures = Captures(inputs)
    with reading(captures, "Reading") as frames:
        recording = record(frames, settings.max_gap_s)
    check_undamaged(captures)
    check_readable(recording.counters)
    check_enough(recording)
    warn_of_blind_spots(captures, recording.counters)
    from stillwell.training.learn import STEPS, learn  # slow to import

    with progress_bar("Learning", STEPS + 1) as bar:
        model = learn(recording, settings, bar.step)
    model.save(settings.model)
    _summarise(model, settings.model)


def _duration(seconds: float) -> str:
    for unit, size in (("day", DAY_S), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * size:
            return counted(seconds / size, unit)
    return counted(seconds, "second")


def _summarise(model: Model, folder: Path) -> None:
    learned, baseline = model.learned, model.baseline
    say(
        f"Learned {counted(len(baseline.hosts), 'host')}, "
        f"{counted(len(baseline.conversations), 'conversation')} and "
        f"{counted(learned['signals'], 'signal')} from {_duration(learned['seconds'])} "
        f"({counted(learned['packets'], 'packet')}). Review them in {folder / BASELINE}."
    )
    budget, false = learned["false_incidents_per_day"], learned["held_out_incidents"]
    days, total = learned["seconds"] / DAY_S, sum(false.values())
    causes = ", ".join(f"{signature.lower()}: {count}" for signature, count in false.items())
    say(
        f"Each quarter of the traffic, judged by the other three, raised "
        f"{counted(total, 'false incident')} in all{f' ({causes})' if causes else ''}."
    )
    if total > budget * days:
        say(
            f"That is {total / days:,.1f} a day, against a budget of {budget:g}. "
            "The plant was still showing new behaviour: learn from a longer capture."
        )
    elif days * budget < _RULE_OF_THREE:
        say(
            f"So little traffic can only show a rate under {_RULE_OF_THREE / days:,.1f} a day. "
            f"Thresholds for the budget of {budget:g} a day are extrapolated; "
            f"confirming it takes {_duration(_RULE_OF_THREE / budget * DAY_S)} of traffic."
        )
    else:
        say(f"That is {total / days:.2f} a day, within the budget of {budget:g}.")
