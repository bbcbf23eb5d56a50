"""Timing whole processes, and reporting figures against their targets."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

SHARED = Path(__file__).parents[2] / "shared"
DATA = Path(os.environ.get("STILLWELL_DATA", SHARED / "data"))
STILLWELL = (sys.executable, "-m", "stillwell")
_SHARES = ("precision", "recall", "f1")


class Run(NamedTuple):
    wall_s: float
    peak_mb: float


def timed(*command: object, one_core: bool = False) -> Run:
    """Linux counts the parent's memory in a child's peak, so the caller must stay small."""
    pin = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] if one_core else []
    start = time.perf_counter()
    with subprocess.Popen(
        [*pin, *map(str, command)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        assert process.stderr
        messages = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{messages}")
    return Run(time.perf_counter() - start, usage.ru_maxrss / 1024)


def median(runs: list[Run]) -> Run:
    return Run(sorted(run.wall_s for run in runs)[len(runs) // 2], max(run.peak_mb for run in runs))


def notable_alerts(eve: Path) -> list[dict[str, Any]]:
    records = map(json.loads, eve.read_text().splitlines())
    return [record for record in records if record["alert"]["severity"] <= 2]


class Report:
    def __init__(self) -> None:
        self._missed = 0

    def figure(self, name: str, value: str, target: str = "", is_met: bool = True) -> None:
        verdict = f"{'met' if is_met else 'MISSED'}: {target}" if target else ""
        print(f"{name:<52}{value:<30}{verdict}", flush=True)
        self._missed += not is_met

    def finish(self) -> None:
        raise SystemExit(bool(self._missed))


def detector_table(title: str, scores: dict[str, Any]) -> None:
    """From the report of `evaluate`: each kind of event, then each detector alone."""
    print(f"\n{title:<28}  found  only it  delay s  precision  recall     F1  false incidents")
    rows = (
        {"all detectors": scores} | scores["detectors"] | {"always alarm": scores["always_alarm"]}
    )
    for name, row in (scores["by_kind"] | rows).items():
        figures = [
            "-"
            if row.get(key) is None
            else f"{row[key]:.3f}"
            if key in _SHARES
            else f"{row[key]:g}"
            for key in (
                "events_found_by_it_alone",
                "median_time_to_detect_s",
                *_SHARES,
                "false_incidents",
            )
        ]
        found = f"{row['events_found']}/{row['events']}"
        print("  {:<26}{:>7}{:>9}{:>9}{:>11}{:>8}{:>7}{:>17}".format(name, found, *figures))
