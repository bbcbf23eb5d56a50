"""Time each command and each source, on small and large inputs of many shapes.

python benchmarks/speed.py [PART...] [--work DIR]   the inputs take 25 GB
"""

import filecmp
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from bench import METRICS, Bench, race
from harness import STILLWELL, Report, notable_alerts, run_parts, timed
from shapes import FORGED_AT_S, ROGUE, SHAPES, TESTBED_START_S

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import rig

MEMORY_CAP_MB, LEARNING_CAP_MB = 400, 4096
SIZES = ("small", "long")

_READ = "import sys, stillwell.api as a; list(a.Monitor(sys.argv[2]).read(sys.argv[1]))"
_FEED = """
import itertools, sys, pcapy, stillwell.api
monitor, capture = stillwell.api.Monitor(sys.argv[2]), pcapy.open_offline(sys.argv[1])
packets = itertools.takewhile(lambda packet: packet[0], iter(capture.next, None))
frames = ((at[0] + at[1] / 1e6, frame) for head, frame in packets for at in [head.getts()])
while batch := list(itertools.islice(frames, 10_000)):
    monitor.feed(batch)
monitor.finish()
"""


def testbed(work: Path, report: Report) -> None:
    bench, name = Bench(work), "testbed-long.pcap"
    for one_core, cores, least in ((False, "all cores", 4), (True, "one core", 2)):
        ours, theirs = race(bench.detect(name), bench.suricata(name), one_core=one_core)
        report.figure(f"10 million packets, {cores}: Suricata", str(theirs))
        ratio = theirs.wall_s / ours.wall_s
        report.figure("  detect", f"{ours}, x{ratio:.1f}", f"x{least}", ratio >= least)
    parsed = int(re.findall(r"tx\.modbus .*?(\d+)\n", (work / "stats.log").read_text())[-1])
    report.figure("exchanges that Suricata parsed", f"{parsed:,}", "all", parsed >= 5_000_000)
    alerts, forged_s = notable_alerts(bench.eve(name)), TESTBED_START_S + FORGED_AT_S
    true = sum(
        0 <= datetime.fromisoformat(alert["timestamp"]).timestamp() - forged_s <= 2
        and "register 1 of 192.0.2.102" in alert["alert"]["metadata"]["observed"][0]
        for alert in alerts
    )
    figures = f"{true}, {len(alerts) - true}"
    report.figure("incidents for the forged value, and false", figures, "1, 0", figures == "1, 0")


def shapes(work: Path, report: Report) -> None:
    bench = Bench(work)
    for shape, (title, _, _, seconds, most_s, _) in list(SHAPES.items())[1:]:
        name = f"{shape}-long.pcap"
        (small,) = race(bench.detect(f"{shape}-small.pcap"))
        ours, theirs = race(bench.detect(name), bench.suricata(name))
        incidents = len(notable_alerts(bench.eve(name)))
        report.figure(f"{title}: Suricata", str(theirs))
        target, is_met = (
            (f"under {most_s:g} s", ours.wall_s < most_s)
            if most_s
            else ("x1", ours.wall_s <= theirs.wall_s)
        )
        report.figure("  detect", f"{ours}, x{theirs.wall_s / ours.wall_s:.1f}", target, is_met)
        figures = f"{small.wall_s:.2f} s, {seconds / ours.wall_s:,.0f}, {incidents}"
        report.figure("  small input; times real time; incidents", figures)


def flood(work: Path, report: Report) -> None:
    bench, name = Bench(work), "flood-long.pcap"
    run, alerts = timed(*bench.detect(name)), notable_alerts(bench.eve(name))
    is_capped = run.peak_mb < MEMORY_CAP_MB
    report.figure("a flood of 10 million packets", str(run), f"under {MEMORY_CAP_MB} MB", is_capped)
    report.figure("  incidents", str(len(alerts)), "5 at most", len(alerts) <= 5)
    is_caught = any(a["src_ip"] == ROGUE for a in alerts if a["alert"]["severity"] == 1)
    report.figure("  the rogue write is caught", str(is_caught), "True", is_caught)


def sources(work: Path, report: Report) -> None:
    bench = Bench(work)
    for size in SIZES:
        name = f"testbed-{size}.pcap"
        pcap, model = bench.file(name), bench.model(name)
        piped = shlex.join(map(str, (*STILLWELL, "detect", "-", "-m", model)))
        commands = {
            "pcap": bench.detect(name),
            "pcapng": bench.detect(f"{name}ng"),
            "gzip": bench.detect(f"{name}.gz"),
            "standard input": ("sh", "-c", f"cat {shlex.quote(str(pcap))} | {piped}"),
            "Monitor.read": (sys.executable, "-c", _READ, pcap, model),
            "Monitor.feed, from pcapy": (sys.executable, "-c", _FEED, pcap, model),
            "a table of 200 signals": bench.detect(f"slow-{size}.csv"),
        }
        for source, command in commands.items():
            report.figure(f"{source}, {size}", str(race(command)[0]))


def kafka(work: Path, report: Report) -> None:
    """A worker is timed from when it has its partitions to when it has read every packet."""
    bench = Bench(work)
    for size in SIZES:
        name = f"testbed-{size.replace('long', 'half')}.pcap"
        with rig.broker() as brokers:
            where = ("--brokers", brokers, "--topic", rig.unique("packets"))
            pcap, start = bench.file(name), time.monotonic()
            with rig.Running.stillwell("publish", pcap, *where) as publish:
                publish.wait()
            report.figure(f"publish, {name}", f"{time.monotonic() - start:.2f} s")
            packets = int(re.findall(r"([\d,]+) packets", publish.said)[-1].replace(",", ""))
            options = ("-m", bench.model(name), "-o", work / "kafka.log", *where)
            with rig.Running.stillwell("watch", *options) as watch:
                watch.until("Reading partitions")
                start = time.monotonic()
                watch.until(lambda n=packets: rig.metric(METRICS, "stillwell_packets_total") == n)
                wall_s = time.monotonic() - start
        target, rate = "1 million/s" * (size == "long"), packets / wall_s
        figures = f"{wall_s:.2f} s, {rate:,.0f}/s"
        report.figure("  one worker", figures, target, not target or rate >= 1e6)


def commands(work: Path, report: Report) -> None:
    """On the testbed's plant, and on 500 devices."""
    bench, labels = Bench(work), work / "labels.csv"
    report.figure("--help", str(race((*STILLWELL, "--help"))[0]))
    report.figure("demo", str(timed(*STILLWELL, "demo", "-o", work / "demo")))
    for name in ("testbed-small.pcap", "testbed-long.pcap", "wide-long.pcap"):
        start_s = SHAPES[name.split("-")[0]].start_s
        labels.write_text(f"start,end,label\n{start_s + 2},{start_s + 4},made up\n")
        given = (bench.file(name), "-m", bench.model(name))
        for command in (
            ("inspect", given[0]),
            ("report", *given, "-o", work / "report.html"),
            ("evaluate", *given, "--labels", labels),
            ("drill", bench.file(name.replace("small", "tenth")), *given[1:]),
        ):
            report.figure(
                f"{command[0]}, {Path(str(command[1])).stem}", str(race((*STILLWELL, *command))[0])
            )


def decisions(work: Path, report: Report) -> None:
    for shape, master in (("testbed", "192.0.2.20"), ("wide", "10.0.0.1")):
        _decide(Bench(work), shape, master, report)


def _decide(bench: Bench, shape: str, master: str, report: Report) -> None:
    """Decisions change a model, so they are made on a copy."""
    model, name = bench.work / "decided", f"{shape}-rogue.pcap"
    for folder in bench.work.glob("decided*"):
        shutil.rmtree(folder)
    shutil.copytree(bench.model(name), model)
    timed(*STILLWELL, "detect", bench.file(name), "-m", model, "-o", bench.eve(name))
    incident = notable_alerts(bench.eve(name))[0]["alert"]["metadata"]["incident"][0]
    for command in (
        *(("explain", incident), ("accept", incident, "--why", "timing"), ("undo", incident)),
        *(("mute", incident, "--for", "1h"), ("pair", master, "10.9.0.2"), ("decisions",)),
    ):
        report.figure(f"{command[0]}, {shape}", str(timed(*STILLWELL, *command, "-m", model)))


def growth(work: Path, report: Report) -> None:
    bench = Bench(work)
    for shape in ("testbed", "office", "flood", "slow", "wide"):
        tenth, whole = race(*(bench.detect(f"{shape}-{size}.pcap") for size in ("tenth", "long")))
        ratio, figures = (
            whole.wall_s / tenth.wall_s,
            f"{tenth.peak_mb:.0f} MB, {whole.peak_mb:.0f} MB",
        )
        report.figure(
            f"detect, {shape}: time for 10 times the input", f"x{ratio:.1f}", "x11", ratio <= 11
        )
        report.figure("  memory for each", figures, "flat", whole.peak_mb < 1.15 * tenth.peak_mb)


def learning(work: Path, report: Report) -> None:
    bench = Bench(work)
    run, model = bench.learn("testbed-clean.pcap"), bench.model("testbed-clean.pcap")
    report.figure("learn, 30 minutes at the testbed's rate", str(run), "90 s", run.wall_s < 90)
    timed(*STILLWELL, "learn", bench.file("testbed-clean.pcap"), "-o", work / "again")
    names = [path.name for path in model.iterdir()]
    is_same = len(filecmp.cmpfiles(model, work / "again", names, shallow=False)[0]) == len(names)
    report.figure("  same seed, same files", str(is_same), "True", is_same)
    report.figure("learn, a table of 200 signals and a day", str(bench.learn("slow-clean.csv")))
    run = bench.learn("wide-clean.pcap")
    is_met = run.wall_s < 600 and run.peak_mb < LEARNING_CAP_MB
    report.figure("learn, an hour of 500 devices", str(run), "600 s, 4 GB", is_met)
    tenth, week = bench.learn("slow-weektenth.pcap"), bench.learn("slow-week.pcap")
    report.figure("learn, a week of ten devices", str(week), "4 GB", week.peak_mb < LEARNING_CAP_MB)
    ratio = week.wall_s / tenth.wall_s
    report.figure("  a tenth of it", f"{tenth}, x{ratio:.1f}", "x11", ratio <= 11)


def first_run(work: Path, report: Report) -> None:
    """Its cache is a file, under which no folder can be made."""
    bench, name = Bench(work), "flood-small.pcap"
    timed(*bench.detect(name))
    expected, start = bench.eve(name).read_text(), time.monotonic()
    environment = os.environ | {"NUMBA_CACHE_DIR": __file__}
    command, times = list(map(str, bench.detect(name))), [start]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE) as process:
        times += [time.monotonic() for _ in process.stderr or ()]
    silence_s = max(later - earlier for earlier, later in pairwise(times))
    report.figure("first run; its longest silence", f"{times[-1] - start:.0f} s, {silence_s:.0f} s")
    is_same = process.returncode == 0 and bench.eve(name).read_text() == expected != ""
    report.figure("  same alerts with an unwritable cache", str(is_same), "True", is_same)


if __name__ == "__main__":
    parts = (testbed, shapes, flood, sources, kafka, commands, decisions, growth, learning)
    run_parts(__doc__, *parts, first_run)
