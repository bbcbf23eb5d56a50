"""Replay the simulated plant in each protocol, beside Suricata with that protocol's parser on.

python benchmarks/protocols.py [--work DIR] [--peers DIR] [--repeats N]
"""

import argparse
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness import SHARED, STILLWELL, Report, median, notable_alerts, timed

APPS = ("modbus", "dnp3", "enip", "s7comm")
PACKETS_PER_S, SECONDS = 2260, {"clean": 1800, "long": 4425}
# Suricata's port for each, and a rule that makes it parse every message.
PARSERS = {
    "dnp3": (20000, "dnp3_func: cold_restart"),
    "enip": (44818, "cip_service: 7"),
}


def simulate(path: Path, app: str, seed: int, seconds: int) -> None:
    from stillwell.core import terms
    from stillwell.ingest.writer import write_pcap
    from stillwell.lab.plant import Plant

    with path.open("wb") as file:
        write_pcap(file, Plant(seed, PACKETS_PER_S, app=terms.APPS.index(app)).run(seconds))


def suricata(app: str, work: Path, peers: Path) -> tuple[object, ...]:
    port, test = PARSERS[app]
    settings = (peers / "suricata.yaml").read_text().replace("modbus", app)
    (work / "suricata.yaml").write_text(settings.replace("dp: 502", f"dp: {port}"))
    (work / "rules").write_text(f'alert {app} any any -> any any (msg:"stop"; {test}; sid:1;)\n')
    return (
        *("suricata", "-c", work / "suricata.yaml", "-S", work / "rules", "-l", work),
        *("-r", work / f"{app}-long.pcap", "--runmode", "single", "-k", "none"),
    )


def measure(work: Path, peers: Path, repeats: int, report: Report) -> None:
    ours = {}
    for app in APPS:
        model, eve = work / f"{app}-model", work / f"{app}.json"
        timed(*STILLWELL, "learn", work / f"{app}-clean.pcap", "-o", model)
        detect = (*STILLWELL, "detect", work / f"{app}-long.pcap", "-m", model, "-o", eve)
        timed(*detect)  # compiles whatever is not cached yet
        ours[app] = median([timed(*detect) for _ in range(repeats)])
        figures = f"{ours[app].wall_s:.2f} s, {ours[app].peak_mb:.0f} MB"
        report.figure(f"{app}: detect, 10 million packets", figures)
        report.figure("  false incidents", str(len(notable_alerts(eve))))
        if app in PARSERS:
            theirs = median([timed(*suricata(app, work, peers)) for _ in range(repeats)]).wall_s
            parsed = re.findall(rf"tx\.{app}\w* .*?(\d+)\n", (work / "stats.log").read_text())[-1]
            report.figure("  Suricata", f"{theirs:.2f} s, {int(parsed):,} parsed")
            ratio = theirs / ours[app].wall_s
            report.figure("  its time over ours", f"{ratio:.1f}", "at least 2", ratio >= 2)
    ratio = ours["s7comm"].wall_s / ours["modbus"].wall_s
    report.figure("  its time over Modbus's", f"{ratio:.1f}", "at most 2", ratio <= 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, help="keep the captures (6 GB) here, and reuse them")
    parser.add_argument("--peers", type=Path, default=SHARED / "peers", help="Suricata's settings")
    parser.add_argument("--repeats", type=int, default=3)
    options, report = parser.parse_args(), Report()
    with tempfile.TemporaryDirectory() as scratch:
        work = options.work or Path(scratch)
        work.mkdir(parents=True, exist_ok=True)
        with ProcessPoolExecutor() as pool:
            jobs = [
                pool.submit(simulate, path, app, seed, seconds)
                for app in APPS
                for seed, (name, seconds) in enumerate(SECONDS.items())
                if not (path := work / f"{app}-{name}.pcap").exists()
            ]
        for job in jobs:
            job.result()
        measure(work, options.peers, options.repeats, report)
    report.finish()


if __name__ == "__main__":
    main()
