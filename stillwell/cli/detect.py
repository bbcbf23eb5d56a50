"""`stillwell detect`."""

import json
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from stillwell.alerts import votes
from stillwell.cli.reading import check_readable, check_undamaged, reading, warn_of_blind_spots
from stillwell.cli.terminal import console, incident_table, say
from stillwell.core.counters import Count
from stillwell.core.errors import StillwellError
from stillwell.core.model import Model
from stillwell.detectors.phrases import counted
from stillwell.ingest.files import STDIN, Captures, is_capture
from stillwell.sensor.pipeline import Sensor
from stillwell.sensor.settings import Settings

_MOST_SHOWN = 20


def run_detect(
    inputs: list[Path],
    alerts: Path | None,
    windows: Path | None,
    settings: Settings,
    table_to: IO[str] | None = None,
) -> None:
    """When alerts go to a file, the first incidents are also shown as a table."""
    if not settings.model:
        raise StillwellError("name the model folder, with -m or `model` in stream.yaml")
    alerts = alerts or STDIN
    captures, sensor = Captures(inputs), Sensor(Model.load(settings.model), settings)
    _check_outputs([alerts, windows] if windows else [alerts], settings.model)
    shown: list[dict[str, Any]] = []
    severities: dict[str, int] = {}
    seconds = 0
    with reading(captures, "Detecting") as frames, ExitStack() as stack:
        csv = _open(windows, stack) if windows else None
        eve = _open(alerts, stack)
        if csv:
            csv.write(votes.HEADER)
        for verdicts in sensor.run(frames):
            seconds += len(verdicts.seconds)
            shown += verdicts.alerts[: _MOST_SHOWN - len(shown)]
            for record in verdicts.alerts:
                print(json.dumps(record), file=eve, flush=True)
                severities[record["alert"]["metadata"]["incident"][0]] = record["alert"]["severity"]
            if csv:
                csv.write(votes.vote_rows(verdicts.seconds, verdicts.votes))
    check_readable(sensor.counters)
    if shown and alerts != STDIN and (table_to or sys.stderr.isatty()):
        console(table_to or sys.stderr).print(incident_table(shown))
    warn_of_blind_spots(captures, sensor.counters)
    tally = sorted(Counter(severities.values()).items())
    by_severity = ", ".join(f"{count:,} of severity {severity}" for severity, count in tally)
    say(
        f"{counted(sensor.counters[Count.PACKETS], 'packet')} in {seconds:,} s: "
        f"{counted(len(severities), 'incident')}{f' ({by_severity})' if tally else ''}."
    )
    check_undamaged(captures)


def _check_outputs(outputs: list[Path], model: Path) -> None:
    """A slip of the hand must not cost a capture or a model."""
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise StillwellError("alerts and --windows cannot go to the same place")
    for path in outputs:
        if is_capture(path):
            raise StillwellError(f"{path} is a capture; choose another name for the output")
        if path.resolve().parent == model.resolve():
            raise StillwellError(f"{path} is inside the model; choose another place for the output")


def _open(path: Path, stack: ExitStack) -> IO[str]:
    return sys.stdout if path == STDIN else stack.enter_context(path.open("w", encoding="utf-8"))
