"""The console's pages, on a made-up store of 100,000 incidents and 500 devices.

python benchmarks/console.py [--work DIR]
"""

import shutil
import time
import timeit
from contextlib import closing
from pathlib import Path

import numpy as np
from harness import STILLWELL, Report, run_parts, timed

from stillwell.alerts.archive import Archive, Query
from stillwell.alerts.store import Store
from stillwell.console.app import Pages
from stillwell.core.batches import Frames
from stillwell.core.terms import DAY_S, SECOND_NS
from stillwell.lab import modbus
from stillwell.lab.plant import HMI, START_S
from stillwell.lab.wire import Node
from stillwell.sensor.inventory import Inventory

INCIDENTS, DEVICES, TOKEN = 100_000, 500, "for-the-benchmark"
PAGES = (
    "/",
    "/?page=1900",
    "/?q=pump+192.0.2&state=open",
    "/incident/5000",
    "/inventory",
    "/map",
    "/health",
)


def inventory() -> dict:
    frames, times, random = [], (START_S + np.arange(60)) * SECOND_NS, np.random.default_rng(0)
    exchange = modbus.reads(np.arange(60), 1, 3, 0, np.zeros((60, 4), int))
    for number in range(DEVICES):
        plc = Node.at(f"10.0.{number // 250}.{number % 250 + 1}", 0x00_80_F4_00_00_00 + number)
        frames += modbus.session(HMI, plc, times, exchange, random)
    return Inventory.of([Frames.merge(frames)], 3600).report()


def fill(demo: Path) -> None:
    """With the demo's incidents, over and over."""
    with closing(Archive(demo / "model.state" / "replays")) as archive:
        examples, (health,) = list(archive.incidents(Query())), archive.sensors("health").values()
    shutil.rmtree(demo / "model.state" / "live", ignore_errors=True)
    random, kept = np.random.default_rng(0), ("record", "detectors", "grants", "plot")
    changes = [
        {name: examples[number % len(examples)][name] for name in kept}
        | {"sensor": "north", "incident": f"{number:08x}", "opened_s": second}
        | {"last_s": second + 5, "open_until_s": second + 65}
        for number, second in enumerate(
            np.sort(START_S + random.integers(365 * DAY_S, size=INCIDENTS)).tolist()
        )
    ]
    health |= {"now_s": changes[-1]["last_s"], "is_running": True, "written_s": time.time()}
    with closing(Store(demo / "model.state" / "live", 512)) as store:
        store.send([*changes, {"sensor": "north", "health": health, "inventory": inventory()}])


def pages(work: Path, report: Report) -> None:
    demo = work / "full-console"
    if not demo.exists():
        timed(*STILLWELL, "demo", "-o", demo)
    fill(demo)
    client = Pages(demo / "model.state" / "live", demo / "model", TOKEN).app.test_client()
    for path in PAGES:

        def fetch(path: str = path) -> None:
            assert client.get(path, headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200

        seconds = sorted(timeit.repeat(fetch, number=1, repeat=3))[1]
        report.figure(path, f"{seconds:.2f} s", "under 1 s", seconds < 1)


if __name__ == "__main__":
    run_parts(__doc__, pages)
