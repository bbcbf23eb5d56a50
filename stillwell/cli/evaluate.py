"""`stillwell evaluate`."""

import json
import sys
from pathlib import Path
from typing import Any

from stillwell.cli.reading import open_labels
from stillwell.cli.replay import Replay
from stillwell.cli.terminal import console, delay, say, table
from stillwell.core.errors import StillwellError
from stillwell.detectors.phrases import counted
from stillwell.sensor.settings import Settings
from stillwell.training.evaluation import GRACE_S, Run, evaluate

_MOST_EVENTS = 60


def run_evaluate(paths: list[Path], labels: Path | None, as_json: bool, settings: Settings) -> None:
    replay = Replay(paths, settings)
    events, judge = open_labels(labels, replay.inputs, settings), replay.sensor.judge
    if events is None and replay.inputs.events is None:
        raise StillwellError("the input has no label column; give a labels file with --labels")
    with replay.run("Evaluating") as verdicts:
        run = Run(verdicts, judge.detectors, judge.window_s, settings.incident_quiet_s)
    events = (replay.inputs.events or []) if events is None else events
    report = evaluate(run, events)
    if outside := len(events) - report["events"]:
        advice = "; check `timezone` in stream.yaml" * (not report["events"])
        events_text = counted(outside, "labelled event")
        say(f"warning: left out {events_text} outside the input's time{advice}")
    replay.warn_if_learned(run.seconds)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        _show(report)
    replay.inputs.check_undamaged()


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _row(name: str, scores: dict[str, Any]) -> list[Any]:
    found = f"{scores['events_found']} of {scores['events']}"
    figures = (_figure(scores[key]) for key in ("precision", "recall", "f1"))
    return [name, found, delay(scores["median_time_to_detect_s"]), *figures]


def _show(report: dict[str, Any]) -> None:
    out, headers = console(sys.stdout), ["Found", "Median delay", "Precision", "Recall", "F1"]
    rate = report["false_incidents_per_day"]
    out.print(
        f"Found {report['events_found']} of {counted(report['events'], 'event')}; a new incident "
        f"opened in {report['events_with_new_incident']}. "
        f"{counted(report['false_incidents'], 'false incident')} in "
        f"{report['clean_hours']:,.2f} clean hours"
        + (f": {rate:,.2f} a day." if rate is not None else ".")
    )
    teams = {"all together": report} | {f"{n} alone": s for n, s in report["detectors"].items()}
    rows = [
        [
            *_row(name, scores),
            *(_figure(scores[key]) for key in ("tnr", "batadal_score")),
            *(scores.get(key, "-") for key in ("false_incidents", "events_found_by_it_alone")),
        ]
        for name, scores in (teams | {"always alarm": report["always_alarm"]}).items()
    ]
    out.print(
        "",
        table(
            "Detectors",
            ["", *headers, "TNR", "BATADAL S", "False incidents", "Only it found"],
            rows,
        ),
    )
    events = [
        (
            e["start"][:19],
            e["label"],
            delay(e["time_to_detect_s"]),
            e["found_by"] or "missed",
            "".join(e["new_incidents"][:1]),
        )
        for e in report["event_list"]
    ]
    if events:
        out.print(
            "", table("Kinds", ["", *headers], (_row(*item) for item in report["by_kind"].items()))
        )
        out.print(
            "",
            table(
                "Events",
                ("Start (UTC)", "Label", "Delay", "Found by", "New incident"),
                events[:_MOST_EVENTS],
            ),
        )
    if events[_MOST_EVENTS:]:
        out.print(f"and {len(events) - _MOST_EVENTS:,} more; --json lists them")
    out.print(
        "\nPrecision, recall, F1 and TNR count single windows. "
        f"Clean hours leave out the {GRACE_S} s after each event."
    )
