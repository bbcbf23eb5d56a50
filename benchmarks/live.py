"""`watch` on a veth, and in a lab of network namespaces. It needs root.

python benchmarks/live.py [wire] [lab] [--work DIR]
"""

import sys
import tempfile
import time
from pathlib import Path

from bench import METRICS, Bench
from harness import Report, run_parts

from stillwell.lab.plant import TESTBED_PACKETS_PER_S as PACKETS_PER_S

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import netlab
import rig
from rig import Running

PACKETS = 5_000_000


def wire(work: Path, report: Report) -> None:
    bench = Bench(work)
    pcap, model = bench.file("testbed-half.pcap"), bench.model("testbed-half.pcap")
    with rig.namespace() as inside:
        rig.cable(inside, "out", inside, "in")
        options = ("-m", model, "-o", work / "wire.json", "-i", "in")
        with Running.stillwell("watch", *options, inside=inside) as watch:
            watch.until("Watching")

            def play(packets: int, *how: str) -> tuple[float, float]:
                """The time taken, and the share of a core that `watch` used."""
                start, cpu_s = time.monotonic(), watch.cpu_s()
                replay = ("tcpreplay", "-i", "out", "-L", packets, *how, pcap)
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


if __name__ == "__main__":
    if why := rig.why_no_namespaces("tcpreplay", "nmap"):
        raise SystemExit(f"this {why}")
    run_parts(__doc__, wire, lab)
