"""`watch` and `publish` on real interfaces, in network namespaces."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import netlab
import numpy as np
import pytest
import rig
from rig import Running, alerts_in, cable, ip, namespace
from support import alerts, plant, save, scene, signatures, told

from stillwell.lab import attacks
from stillwell.lab.sabotage import Sabotage

_WHY_NOT = rig.why_no_namespaces("tcpreplay", "nmap")
pytestmark = pytest.mark.skipif(bool(_WHY_NOT), reason=_WHY_NOT)
METRICS, WRITE = "127.0.0.1:9750", "Write from a host that never wrote"


class Wires:
    """Two cables in a namespace, from `out0` to `in0` and from `out1` to `in1`."""

    def __init__(self, inside):
        self.inside = inside
        for number in range(2):
            cable(inside, f"out{number}", inside, f"in{number}")

    def watch(self, *options, **more):
        options = ("-m", "model", "-o", "eve", "-i", "in0", *options)
        return Running.stillwell("watch", *options, inside=self.inside, **more)

    def play(self, frames, *options, number=0):
        pcap = save(Path(rig.unique("sent")), [frames])
        return Running(
            "tcpreplay", "-T", "nano", "-i", f"out{number}", *options, pcap, inside=self.inside
        )

    def write(self, watch, address):
        """A rogue write, and its alert."""
        with self.play(attacks.one_write(scene(plc=address % 4), 5, address, 0).frames) as player:
            player.wait()
        watch.until(
            lambda: any(f"coil {address} " in told(r, "observed") for r in alerts_in("eve"))
        )

    def metric(self, name):
        return rig.metric(METRICS, f"stillwell_{name}", self.inside)


@pytest.fixture
def wires(model_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(model_folder, "model")
    with namespace() as inside:
        yield Wires(inside)


def gist(records):
    records = [r for r in records if told(r, "detectors") != "health"]
    return [
        (r["alert"]["signature"], r.get("src_ip"), r["dest_ip"], r["dest_port"]) for r in records
    ]


def test_a_capture_played_onto_a_wire_gives_the_incidents_of_its_file(wires, model):
    """It also shows that every kernel is loaded before capture opens."""
    injected = [attacks.one_write(scene(7, plc=1), 5, 9, 0), attacks.port_scan(scene(9, 2, seed=5))]
    forgery = Sabotage("forged value", "Tank_7", 4, 2, 900)
    frames = next(attacks.inject([plant(12, sabotage=[forgery])], injected))
    expected = gist(alerts(model, [frames]))
    assert len(expected) == 3
    environment = os.environ | {"NUMBA_DEBUG_CACHE": "1", "PYTHONUNBUFFERED": "1"}
    with wires.watch("--user", "root", env=environment) as watch:
        watch.until("Watching")
        assert "promiscuity 1" in ip(wires.inside, "-d link show in0")
        time.sleep(-time.time() % 1)  # so that windows cut the traffic where they cut the file
        with wires.play(frames) as player:
            player.wait()
        watch.stop()
    assert gist(alerts_in("eve", worst=2)) == expected
    assert ["[cache]" in part for part in watch.said.split("Watching")] == [True, False]
    assert rig.frames_sent(wires.inside, "in0") == 0


def test_the_halves_of_a_tap_are_one_conversation_and_a_filter_applies(wires):
    frames = next(attacks.inject([plant(3)], [attacks.host_scan(scene(1, 1, seed=1))]))
    source = frames.data[frames.records["offset"][:, None] + np.arange(34, 36)] @ [256, 1]
    cache = Path("sides")
    pcap = save(Path("both.pcap"), [frames])
    subprocess.run(["tcpprep", "--port", "-i", pcap, "-o", cache], check=True, capture_output=True)
    with wires.watch("-i", "in1", "--filter", "tcp port 502") as watch:
        watch.until("Watching in0 and in1")
        with wires.play(frames, "-c", cache, "-I", "out1") as player:
            player.wait()
        watch.until(lambda: wires.metric("modbus_responses_total") == np.sum(source == 502) - 4)
        assert wires.metric("modbus_unpaired_total") == 0
        assert wires.metric("packets_total") == len(plant(3).records)
    assert rig.frames_sent(wires.inside, "out1")


def test_without_root_a_link_that_goes_down_or_away_is_picked_up_again(wires):
    Path("model.state").mkdir()  # as a replay leaves it
    with wires.watch("-i", "in1", env=os.environ | {"SUDO_UID": "0"}) as watch:
        watch.until("Watching in0 and in1 as nobody")
        status = Path(f"/proc/{watch.process.pid}/status").read_text()
        assert "Uid:\t65534\t65534\t65534" in status
        assert Path("model.state/live/evidence").owner() == "nobody"
        assert "CapPrm:\t0000000000002000" in status
        ip(wires.inside, "link set in0 down")
        watch.until("Source lost: in0 is down")
        assert wires.metric("healthy") == 0
        ip(wires.inside, "link set in0 up")
        watch.until("in0 is up again")
        wires.write(watch, 1)
        ip(wires.inside, "link delete in0")
        watch.until(lambda: watch.said.count("in0 is down.") == 2)
        cable(wires.inside, "out0", wires.inside, "in0")
        watch.until(lambda: watch.said.count("in0 is up again") == 2)
        wires.write(watch, 2)


def test_sighup_reopens_the_log_and_swaps_the_model_and_sigterm_flushes(wires):
    baseline, frames = Path("model/baseline.yaml"), plant(4)
    with wires.watch("--user", "root") as watch:
        watch.until("Watching")
        wires.write(watch, 1)
        Path("eve").rename("eve.1")
        before, good = wires.metric("packets_total"), baseline.read_text()
        with wires.play(frames) as player:
            baseline.write_text("hosts: nonsense")
            watch.hang_up()
            watch.until("kept the model that was running")
            baseline.write_text(good.replace("00:00:00:00:20", "00:00:00:00:21"))
            watch.hang_up()
            player.wait()
        watch.until(lambda: "Address used by another MAC" in signatures(alerts_in("eve")))
        watch.until(lambda: wires.metric("packets_total") == before + len(frames.records))
        with wires.play(attacks.one_write(scene(plc=2), 5, 2, 0).frames) as player:
            player.wait()
        watch.stop()
    assert [signatures(alerts_in(name)).count(WRITE) for name in ("eve.1", "eve")] == [1, 1]


def test_kernel_drops_are_counted_and_reported(wires):
    Path("small.yaml").write_text("capture: {buffer_mb: 2}")
    frames = plant(400)
    with wires.watch("-c", "small.yaml") as watch:
        watch.until("Watching")
        watch.process.send_signal(signal.SIGSTOP)
        with wires.play(frames, "--topspeed") as player:
            player.wait()
        watch.process.send_signal(signal.SIGCONT)
        watch.until("Packets dropped")
        dropped = wires.metric("capture_dropped_total")
        assert dropped > 0
        watch.until(lambda: wires.metric("packets_total") == len(frames.records) - dropped)


def test_an_interface_is_published_and_its_silence_closes_windows(wires):
    """The broker is in the namespace too."""
    with rig.tansu(inside=wires.inside) as port:
        where = ("--brokers", f"127.0.0.1:{port}", "--topic", "span")
        with Running.stillwell("publish", "-i", "in0", *where, inside=wires.inside) as publish:
            publish.until("Publishing")
            with Running.stillwell(
                "watch", "-m", "model", "-o", "eve", *where, inside=wires.inside
            ) as watch:
                wires.write(watch, 1)
            publish.stop()
    assert "Sent 8 packets" in publish.said


def test_the_lab_is_learned_live_across_a_restart_and_then_attacked(tmp_path):
    options = ("--learn-for", "62", "--user", "root")
    with netlab.Lab() as lab:
        with lab.watch(tmp_path, *options) as watch:
            watch.until("next 62 seconds")
            time.sleep(10)
        with lab.watch(tmp_path, *options) as watch:
            watch.until("Watching")
            assert "next 62 seconds" not in watch.said
            watch.until("Fitting")
            watch.until("Detecting")
            time.sleep(3)
            assert alerts_in(tmp_path / "eve", worst=2) == []
            for name in netlab.ATTACKS:
                lab.attack(name, watch, tmp_path)
            watch.stop()
        assert rig.frames_sent(lab.hosts["sensor"], netlab.INTERFACE) == 0
    assert not any((tmp_path / "model.state" / "learning").iterdir())


@pytest.mark.parametrize(
    ("prefix", "options", "message"),
    [
        ("", "-i absent0", "cannot capture on absent0: there is no such interface"),
        ("", "-i in0 --filter nonsense", "the capture filter `nonsense`"),
        ("", "-i in0 --user absent", "there is no user `absent`"),
        ("setpriv --bounding-set -net_raw", "-i in0", "permission denied; run as root"),
    ],
)
def test_a_mistake_gets_one_clear_line(wires, prefix, options, message):
    command = [*prefix.split(), sys.executable, "-m", "stillwell", "watch", "-m", "model"]
    with Running(*command, *options.split(), inside=wires.inside) as watch:
        assert watch.process.wait() == 2
    (line,) = watch.said.splitlines()
    assert message in line
