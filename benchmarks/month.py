"""Thirty days of the slow plant through `watch`'s loop, with a rogue write every half hour.

python benchmarks/month.py [--work DIR]
"""

import shutil
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
from bench import Bench
from fleet import nodes
from harness import Report, run_parts
from prometheus_client import REGISTRY
from shapes import SLOW

from stillwell.alerts.eve_file import EveFile
from stillwell.alerts.store import EVIDENCE, Store
from stillwell.core.batches import Delivery, Frames
from stillwell.core.terms import DAY_S, SECOND_NS
from stillwell.ingest.protocols.modbus import WRITE_REGISTER
from stillwell.lab import attacks
from stillwell.lab.plant import START_S
from stillwell.sensor.post import Post
from stillwell.sensor.settings import Settings
from stillwell.sensor.watch import Duty, Signals, Watch

DAYS, ATTACK_EVERY_S, STEP_S = 30, 1800, 60
# Far below the defaults, so that a month fills them.
EVIDENCE_MB, ROTATE_MB, KEPT_FILES = 2, 0.1, 2


def traffic() -> Iterator[Frames]:
    random = np.random.default_rng(30)
    for frames in SLOW.run(30, DAYS * DAY_S):
        first_s, last_s = frames.records["ts_ns"][[0, -1]] // SECOND_NS
        writes = []
        for second in range(first_s + ATTACK_EVERY_S // 2, last_s, ATTACK_EVERY_S):
            ends = (nodes(9, random.integers(60_000)), nodes(0, 0), nodes(1, random.integers(10)))
            scene = attacks.Scene(*ends, second * SECOND_NS, 1, random)
            writes.append(attacks.one_write(scene, WRITE_REGISTER, 7, 3000))
        (frames,) = attacks.inject([frames], writes)
        for records in np.array_split(frames.records, (last_s - first_s) // STEP_S + 1):
            yield Frames(frames.data, records)


class Month(Duty):
    def __init__(self, post: Post, folder: Path) -> None:
        self._post, self._folder, self._traffic = post, folder, traffic()
        self.days: list[tuple[float, float, float, float]] = []

    def step(self) -> None:
        frames = next(self._traffic, None)
        self.is_done = frames is None
        self._post.take(Delivery([frames] if frames else [], is_end=self.is_done))
        self._post.drain()
        if (
            not frames
            or frames.records["ts_ns"][0] >= (START_S + (len(self.days) + 1) * DAY_S) * 1e9
        ):
            memory = REGISTRY.get_sample_value("process_resident_memory_bytes") or 0
            sizes = map(self._bytes, (f"{EVIDENCE}/*", "eve*", "*.db*"), (4096, 1, 1))
            self.days.append(tuple(size / 2**20 for size in (memory, *sizes)))

    def _bytes(self, pattern: str, block: int) -> int:
        """The quota for evidence counts whole blocks of the disk."""
        while True:
            try:
                sizes = [path.stat().st_size for path in self._folder.glob(pattern)]
                return sum(-(-size // block) * block for size in sizes)
            except FileNotFoundError:  # an output has just removed it
                continue

    def reload(self) -> None:
        self._post.reload()

    def finish(self) -> None:
        """The last step has ended the traffic."""


def month(work: Path, report: Report) -> None:
    model, folder = Bench(work).model("slow-long.pcap"), work / "month"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    store = Store(folder, EVIDENCE_MB)
    eve = EveFile(EveFile.Options(path=folder / "eve", rotate_mb=ROTATE_MB, keep=KEPT_FILES))
    with closing(Watch(Settings(model=model), [eve], None, print, store)) as watch:
        duty = Month(Post("slow", model, watch), folder)
        watch.run(duty, Signals())
    memory, evidence, logs, database = np.array(duty.days).T
    figures = ", ".join(f"{memory[day - 1]:.0f}" for day in (1, 5, 15, DAYS))
    is_flat = memory[4:].max() < 1.05 * memory[4]
    report.figure("MB of memory after 1, 5, 15 and 30 days", figures, "flat", is_flat)
    for name, sizes, most in (
        ("evidence", evidence, EVIDENCE_MB),
        ("EVE files", logs, (KEPT_FILES + 1) * ROTATE_MB),
    ):
        is_bounded = sizes.max() <= 1.05 * most
        report.figure(f"most MB of {name}", f"{sizes.max():.2f}", f"{most:g}", is_bounded)
    report.figure("MB of database after 15 and 30 days", f"{database[14]:.1f}, {database[-1]:.1f}")
    grave, writes = watch.alerts["slow", 1], DAYS * DAY_S // ATTACK_EVERY_S
    report.figure("incidents of severity 1", f"{grave:,}", f"{writes:,}", grave == writes)
    report.figure("incidents of severity 2", f"{watch.alerts['slow', 2]:,}")


if __name__ == "__main__":
    run_parts(__doc__, month)
