"""Timing whole processes, and reporting figures against their targets."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

SHARED = Path(__file__).parents[2] / "shared"
DATA = Path(os.environ.get("STILLWELL_DATA", SHARED / "data"))
STILLWELL = (sys.executable, "-m", "stillwell")
_SHARES = ("precision", "recall", "f1")
# Linux counts a parent's memory in its child's peak, so a tiny process starts and times each one.
_TIMER = """
import os, sys, time
start, quiet = time.perf_counter(), [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1024)
sys.exit(bool(status))
"""


class Run(NamedTuple):
    wall_s: float
    peak_mb: float

    def __str__(self) -> str:
        return f"{self.wall_s:.2f} s, {self.peak_mb:.0f} MB"


def timed(*command: object, one_core: bool = False) -> Run:
    pin = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] if one_core else []
    timer = [*pin, sys.executable, "-S", "-c", _TIMER, *map(str, command)]
    done = subprocess.run(timer, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return Run(*map(float, done.stdout.split()))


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


@contextmanager
def work_folder(given: Path | None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = given or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        yield folder


def run_parts(description: str | None, *parts: Callable[[Path, Report], None]) -> None:
    """The command line of a benchmark: it runs all its parts, unless some are named."""
    named = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", metavar="PART", help=", ".join(named))
    parser.add_argument("--work", type=Path, help="keep inputs and models here, and reuse them")
    options, report = parser.parse_args(), Report()
    if set(options.names) - set(named):
        parser.error(f"choose from {', '.join(named)}")
    with work_folder(options.work) as work:
        for name in options.names or named:
            named[name](work, report)
    report.finish()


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
