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
        print(f"{name:<52}{value:<26}{verdict}", flush=True)
        self._missed += not is_met

    def finish(self) -> None:
        raise SystemExit(bool(self._missed))
