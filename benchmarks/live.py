"""`watch` on a veth, in a lab of network namespaces, and on Kafka. All but Kafka needs root.

python benchmarks/live.py [wire] [lab] [kafka] [--work DIR]
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from harness import STILLWELL, Report, timed
from replay import PACKETS_PER_S, simulate

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import netlab
import rig
from rig import Running

METRICS = "127.0.0.1:9750"
SECONDS, PACKETS = 2220, 5_000_000


def prepare(work: Path) -> None:
    for seed, (name, seconds) in enumerate({"clean": 1800, "five": SECONDS}.items()):
        if not (work / f"{name}.pcap").exists():
            simulate(work / f"{name}.pcap", seed, seconds)
    if not (work / "model").exists():
        timed(*STILLWELL, "learn", work / "clean.pcap", "-o", work / "model")


def wire(work: Path, report: Report) -> None:
    prepare(work)
    with rig.namespace() as inside:
        rig.cable(inside, "out", inside, "in")
        options = ("-m", work / "model", "-o", work / "wire.json", "-i", "in")
        with Running.stillwell("watch", *options, inside=inside) as watch:
            watch.until("Watching")

            def play(packets: int, *how: str) -> tuple[float, float]:
                """The time taken, and the share of a core that `watch` used."""
                start, cpu_s = time.monotonic(), watch.cpu_s()
                replay = ("tcpreplay", "-i", "out", "-L", packets, *how, work / "five.pcap")
                with Running(*replay, inside=inside) as player:
                    player.wait()
                wall_s = time.monotonic() - start
                return wall_s, (watch.cpu_s() - cpu_s) / wall_s

            share = play(60 * PACKETS_PER_S, "-T", "nano")[1]
            report.figure(
                "a core's share at 2,260 packets/s", f"{share:.1%}", "under 5%", share < 0.05
            )
            wall_s, share = play(PACKETS, "--topspeed", "-K")
            time.sleep(2)
            seen = rig.metric(METRICS, "stillwell_packets_total", inside) - 60 * PACKETS_PER_S
            report.figure(
                "top speed, and a core's share", f"{PACKETS / wall_s:,.0f}/s, {share:.0%}"
            )
            report.figure(
                "packets lost of 5 million", f"{PACKETS - seen:,.0f}", "0", seen == PACKETS
            )
            peak_mb = rig.metric(METRICS, "process_resident_memory_bytes", inside) / 2**20
            report.figure("memory, with the kernel's buffer", f"{peak_mb:.0f} MB")


def lab(work: Path, report: Report) -> None:
    with tempfile.TemporaryDirectory(dir=work) as folder, netlab.Lab() as plant:
        with plant.watch(folder, "--learn-for", "90", "--user", "root") as watch:
            watch.until("Detecting")
            time.sleep(3)
            for name in netlab.ATTACKS:
                delay_s = plant.attack(name, watch, folder)
                report.figure(
                    f"{name}: delay of its alert", f"{delay_s:.2f} s", "2 s", delay_s <= 2
                )
        sent = rig.frames_sent(plant.hosts["sensor"], netlab.INTERFACE)
        report.figure("frames that the sensor sent", str(sent), "0", sent == 0)


def kafka(work: Path, report: Report) -> None:
    """From when the worker has its partitions to when it has read every packet."""
    prepare(work)
    with rig.broker() as brokers:
        where = ("--brokers", brokers, "--topic", rig.unique("packets"))
        start = time.monotonic()
        with Running.stillwell("publish", work / "five.pcap", *where) as publish:
            publish.wait()
        packets = int(publish.said.split()[1].replace(",", ""))
        report.figure(
            "publish, as a whole process", f"{packets / (time.monotonic() - start):,.0f}/s"
        )
        options = ("-m", work / "model", "-o", work / "kafka.json", *where)
        with Running.stillwell("watch", *options) as watch:
            watch.until("Reading partitions")
            start = time.monotonic()
            watch.until(lambda: rig.metric(METRICS, "stillwell_packets_total") == packets)
            rate = packets / (time.monotonic() - start)
    report.figure("one worker consumes", f"{rate:,.0f}/s", "1 million", rate >= 1e6)


def main() -> None:
    parts = {part.__name__: part for part in (wire, lab, kafka)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="all three, unless some are named")
    parser.add_argument("--work", type=Path, help="keep the captures and the model here")
    options, report = parser.parse_args(), Report()
    if set(options.names) - set(parts):
        parser.error(f"choose from {', '.join(parts)}")
    if options.names != ["kafka"] and (why := rig.why_no_namespaces("tcpreplay", "nmap")):
        parser.error(f"this {why}")
    with tempfile.TemporaryDirectory() as scratch:
        work = options.work or Path(scratch)
        work.mkdir(parents=True, exist_ok=True)
        for name in options.names or parts:
            parts[name](work, report)
    report.finish()


if __name__ == "__main__":
    main()
