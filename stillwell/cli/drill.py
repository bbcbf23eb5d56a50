"""`stillwell drill`."""

import json
import sys
from pathlib import Path
from typing import Any

from stillwell.cli.learn import read_recording
from stillwell.cli.replay import Replay
from stillwell.cli.terminal import console, delay, progress_bar, table
from stillwell.core.errors import StillwellError
from stillwell.sensor.pipeline import capture_stages
from stillwell.sensor.settings import Settings
from stillwell.training.drill import plan, play, summarise

_CAVEAT = (
    "These attacks are synthetic. They were laid over clean data, so the rest of the plant did not "
    "react to them, and a real attacker may be subtler."
)


def run_drill(paths: list[Path], as_json: bool, settings: Settings) -> None:
    replay = Replay(paths, settings)
    judge = replay.sensor.judge
    decoder, _ = capture_stages(judge.known, settings.max_gap_s)
    recording = read_recording(replay.inputs, decoder, judge.window_s, settings.max_gap_s)
    is_learned = replay.warn_if_learned(recording.views[0].windows["second"])
    results = []
    with progress_bar("Drilling", None) as bar:
        for case in plan(recording, judge, settings.seed):
            bar.step(f"Attacking {case.device}")
            results.append(play(case, judge))
    if not results:
        raise StillwellError(
            "the input is too short, or its signals too still, to inject an attack"
        )
    report = {"synthetic": True, "note": _CAVEAT, "input_was_learned": is_learned} | summarise(
        results
    )
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        _show(report)


def _cells(tally: dict[str, Any]) -> tuple[str, str]:
    return f"{tally['caught']} of {tally['attacks']}", delay(tally["median_time_to_detect_s"])


def _show(report: dict[str, Any]) -> None:
    out, headers = console(sys.stdout), ("Attack", "Caught", "Median delay")
    by_device = [
        (device * (not number), kind, *_cells(tally))
        for device, found in report["by_device"].items()
        for number, (kind, tally) in enumerate(found["by_kind"].items())
    ]
    out.print(table("By device", ("Device", *headers), by_device))
    by_kind = [(kind, *_cells(tally)) for kind, tally in report["by_kind"].items()]
    out.print("", table("By kind", headers, by_kind))
    out.print(f"\nCaught {report['caught']} of {report['attacks']}. {_CAVEAT}")
