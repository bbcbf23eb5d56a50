"""Learn the simulated plant, then replay 10 million of its packets beside Suricata.

python benchmarks/replay.py [--work DIR] [--peers DIR] [--repeats N]
"""

import argparse
import filecmp
import math
import re
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime
from pathlib import Path

from harness import SHARED, STILLWELL, Report, median, notable_alerts, timed

PACKETS, PACKETS_PER_S, START_S = 10_000_000, 2260, 1_767_312_000
LONG_S = math.ceil(PACKETS / PACKETS_PER_S)
FORGED_AT_S = LONG_S - 100
CAPTURES = {"clean": 1800, "long": LONG_S, "half": LONG_S // 2, "small": 5}


def simulate(path: Path, seed: int, seconds: int) -> None:
    from stillwell.ingest.writer import write_pcap
    from stillwell.lab.plant import Plant
    from stillwell.lab.sabotage import Sabotage

    # Small enough to stay within the learned range, so that `rules` cannot see it.
    forgery = Sabotage("forged value", "Tank_7", FORGED_AT_S, 10, 300)
    with path.open("wb") as file:
        write_pcap(file, Plant(seed, PACKETS_PER_S, START_S, [forgery]).run(seconds))


def check_learning(work: Path, report: Report) -> None:
    models = [work / "model", work / "again"]
    runs = [timed(*STILLWELL, "learn", work / "clean.pcap", "-o", model) for model in models]
    slowest = max(runs)
    figures = f"{slowest.wall_s:.1f} s, {slowest.peak_mb:.0f} MB"
    report.figure("learn, 30 minutes", figures, "under 90 s", slowest.wall_s < 90)
    names = [path.name for path in models[0].iterdir()]
    is_same = len(filecmp.cmpfiles(*models, names, shallow=False)[0]) == len(names)
    report.figure("same seed, same model", str(is_same), "identical files", is_same)


def check_replay(work: Path, peers: Path, repeats: int, report: Report) -> None:
    def detect(name: str) -> tuple[object, ...]:
        files = (work / f"{name}.pcap", "-m", work / "model", "-o", work / f"{name}.json")
        return (*STILLWELL, "detect", *files)

    suricata = (
        *("suricata", "-c", peers / "suricata.yaml", "-S", peers / "modbus.rules"),
        *("-r", work / "long.pcap", "-l", work, "--runmode", "single", "-k", "none"),
    )
    timed(*detect("small"))  # compiles whatever is not cached yet
    small = median([timed(*detect("small")) for _ in range(repeats)])
    report.figure("detect, 11,300 packets", f"{small.wall_s:.2f} s", "under 2 s", small.wall_s < 2)
    for one_core, cores in ((False, "all cores"), (True, "one core")):
        pairs = [
            (timed(*detect("long"), one_core=one_core), timed(*suricata, one_core=one_core))
            for _ in range(repeats)
        ]
        ours, theirs = (median(list(runs)) for runs in zip(*pairs, strict=True))
        for name, run in (("Suricata", theirs), ("detect", ours)):
            figures = f"{run.wall_s:.2f} s, {run.peak_mb:.0f} MB"
            report.figure(f"{name}, 10 million packets, {cores}", figures)
        ratio = theirs.wall_s / ours.wall_s
        report.figure("  Suricata's time over ours", f"{ratio:.1f}", "at least 2", ratio >= 2)
    parsed = int(re.findall(r"tx\.modbus .*?(\d+)\n", (work / "stats.log").read_text())[-1])
    report.figure("exchanges that Suricata parsed", f"{parsed:,}", "all", parsed >= PACKETS // 2)
    half = timed(*detect("half"))
    is_flat = ours.peak_mb < min(400, 1.05 * half.peak_mb)
    figures = f"{half.peak_mb:.0f} MB, {ours.peak_mb:.0f} MB"
    report.figure("peak memory, 5 and 10 million packets", figures, "flat, under 400 MB", is_flat)


def check_alerts(work: Path, report: Report) -> None:
    alerts = notable_alerts(work / "long.json")
    true = [
        alert
        for alert in alerts
        if 0 <= datetime.fromisoformat(alert["timestamp"]).timestamp() - START_S - FORGED_AT_S <= 2
        and "register 1 of 192.0.2.102" in alert["alert"]["metadata"]["observed"][0]
    ]
    false = len(alerts) - len(true) + len(notable_alerts(work / "half.json"))
    report.figure("incidents for the forged value", str(len(true)), "1", len(true) == 1)
    report.figure("false incidents", str(false), "0", false == 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, help="keep the captures (1.7 GB) here, and reuse them")
    parser.add_argument("--peers", type=Path, default=SHARED / "peers", help="Suricata's settings")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if not shutil.which("suricata") or not (options.peers / "suricata.yaml").exists():
        parser.error(f"this needs suricata on the PATH and its settings in {options.peers}")
    report = Report()
    with tempfile.TemporaryDirectory() as scratch:
        work = options.work or Path(scratch)
        work.mkdir(parents=True, exist_ok=True)
        with ProcessPoolExecutor() as pool:
            jobs = [
                pool.submit(simulate, work / f"{name}.pcap", seed, seconds)
                for seed, (name, seconds) in enumerate(CAPTURES.items())
                if not (work / f"{name}.pcap").exists()
            ]
        for job in jobs:
            job.result()
        check_learning(work, report)
        check_replay(work, options.peers, options.repeats, report)
        check_alerts(work, report)
    report.finish()


if __name__ == "__main__":
    main()
