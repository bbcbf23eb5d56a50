"""Syslog to a real rsyslog, EVE files that rotate, the Python API, and plugins."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import rig
from rig import Running, wait_for
from support import alerts, plant, save, scene, signatures

from stillwell.alerts import choices, outputs
from stillwell.alerts.outputs import Outlet
from stillwell.api import Monitor, StillwellError
from stillwell.cli.main import run
from stillwell.lab import attacks
from stillwell.lab.sabotage import Sabotage

ROOT = Path(__file__).parents[1]
RSYSLOG = shutil.which("rsyslogd", path="/usr/sbin:/usr/bin")
needs_rsyslog = pytest.mark.skipif(not RSYSLOG, reason="needs rsyslog")


@pytest.fixture(autouse=True)
def attacked(tmp_path, monkeypatch, model_folder):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(outputs, "RETRY_S", 0.05)
    shutil.copytree(model_folder, "model")
    frames = plant(200, sabotage=[Sabotage("forged value", "Tank_7", 120, 5, 600)])
    (frames,) = attacks.inject([frames], [attacks.one_write(scene(20), 5, 20, 0)])
    save(Path("attack.pcap"), [frames])
    return frames


def rsyslog(transport, port):
    here, module = Path.cwd(), "imudp" if transport == "udp" else "imtcp"
    keys = (
        f'DefaultNetstreamDriverCertFile="{here}/cert" DefaultNetstreamDriverKeyFile="{here}/key"'
    )
    tls = 'StreamDriver.Name="gtls" StreamDriver.Mode="1" StreamDriver.AuthMode="anon"'
    Path("rsyslog.conf").write_text(f"""
        global(workDirectory="{here}" {keys * (transport == "tls")})
        module(load="{module}" {tls * (transport == "tls")})
        input(type="{module}" address="127.0.0.1" port="{port}")
        template(name="parts" type="string" string="%pri% %hostname% %app-name% %msg%\\n")
        if $app-name == "stillwell" then
            action(type="omfile" file="{here}/received" template="parts")
    """)
    running = Running(RSYSLOG, "-n", "-f", here / "rsyslog.conf", "-i", here / "pid")
    table = Path("/proc/net", module[2:])
    running.until(lambda: f"0100007F:{port:04X} 00000000:0000" in table.read_text())
    return running


def received():
    return Path("received").read_text().splitlines() if Path("received").exists() else []


def output(**entry):
    return choices.open_output(choices.checked(entry), Path())


@needs_rsyslog
@pytest.mark.parametrize("transport", ["udp", "tcp", "tls"])
def test_rsyslog_gets_every_alert_across_its_restart_and_ours(model, attacked, transport):
    rig.make_certificate()
    port, record = rig.free_port(), alerts(model, [attacked])[0] | {"host": "north"}
    options = {"type": "syslog", "host": "127.0.0.1", "port": port, "transport": transport}
    options |= {"ca_file": "cert"} if transport == "tls" else {}

    def send(outlet, numbers):
        for number in numbers:
            outlet.put([record | {"n": number}])
            assert outlet.settle(30)

    def numbers():
        return {json.loads(line.split(" ", 3)[3])["n"] for line in received() if line.endswith("}")}

    outlet = Outlet(output(**options))
    with rsyslog(transport, port) as receiver:
        send(outlet, range(10))
        receiver.process.terminate()
        send(outlet, range(10, 20))
        receiver.wait()
    send(outlet, range(20, 25))
    wait_for(lambda: outlet.problem, "word of the failure")
    with rsyslog(transport, port) as receiver:
        receiver.until(lambda: numbers() == set(range(25)))
    send(outlet, range(25, 30))
    assert outlet.close(30) == 0
    outlet = Outlet(output(**options))
    with rsyslog(transport, port) as receiver:
        receiver.until(lambda: numbers() == set(range(30)))
        assert (outlet.close(30), outlet.problem) == (0, "")
    assert {line.split(" {")[0] for line in received()} == {"130 north stillwell"}


@needs_rsyslog
def test_a_test_alert_arrives_as_cef_and_a_dead_receiver_stops_no_detection(capsys):
    port = rig.free_port()
    entry = f"{{type: syslog, host: 127.0.0.1, port: {port}, format: cef, framing: lines}}"
    Path("stream.yaml").write_text(f"model: model\noutputs: [{entry}]")
    assert run(["detect", "attack.pcap", "-c", "stream.yaml"]) == 2
    out, err = capsys.readouterr()
    assert (len(out.splitlines()), "Connection refused" in err) == (2, True)
    with rsyslog("tcp", port) as receiver:
        assert run(["test-alert", "-c", "stream.yaml"]) == 0
        receiver.until(lambda: len(received()) == 3)
    assert re.search(
        r"CEF:0\|Stillwell\|Stillwell\|[\d.]+\|1900089\|Test alert\|6\|rt=\d+ ", received()[2]
    )


@needs_rsyslog
def test_a_receiver_that_cannot_be_verified_gets_nothing(capsys):
    rig.make_certificate()
    port = rig.free_port()
    Path("stream.yaml").write_text(
        f"model: model\noutputs: [{{type: syslog, host: 127.0.0.1, port: {port}, transport: tls}}]"
    )
    with rsyslog("tls", port):
        assert run(["test-alert", "-c", "stream.yaml"]) == 2
    assert ("CERTIFICATE_VERIFY_FAILED" in capsys.readouterr().err, received()) == (True, [])


def test_a_spool_is_bounded(model, attacked):
    syslog = output(type="syslog", host="127.0.0.1", port=rig.free_port(), spool_mb=0.1)
    record = alerts(model, [attacked])[0] | {"host": "north"}
    syslog.send([record] * 20)
    with pytest.raises(StillwellError, match="spool takes no more"):
        syslog.send([record] * 200)
    assert next(Path().glob("syslog-*.db")).stat().st_size < 110_000


def test_a_damaged_spool_is_set_aside():
    options = {"type": "syslog", "host": "127.0.0.1", "port": rig.free_port()}
    output(**options).close()
    next(Path().glob("syslog-*.db")).write_text("no database" * 100)
    output(**options).close()
    assert sorted(path.suffix for path in Path().glob("syslog-*")) == [".damaged", ".db"]


def test_eve_files_rotate_and_only_the_oldest_goes():
    eve = output(type="eve", path="eve", rotate_mb=25 / 2**20, keep=2)
    for number in range(10):
        eve.send([{"n": number}])
        eve.tend()
    kept = [[r["n"] for r in rig.records_in(name)] for name in ("eve.3", "eve.2", "eve.1", "eve")]
    assert kept == [[], [3, 4, 5], [6, 7, 8], [9]]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{type: pigeon}", "there is no `pigeon`; choose from eve, syslog"),
        ("{type: syslog, hots: x}", "outputs: entry 1: host"),
        ("{type: syslog, host: x, ca_file: c}", "need `transport: tls`"),
        ("{type: eve, path: attack.pcap}", "is a capture"),
    ],
)
def test_a_bad_output_is_named(capsys, entry, message):
    Path("stream.yaml").write_text(f"model: model\noutputs: [{entry}]")
    assert run(["test-alert", "-c", "stream.yaml"]) == 2
    assert message in capsys.readouterr().err


def test_the_api_gives_the_incidents_of_detect_from_a_file_or_frames(model, attacked):
    monitor, expected = Monitor("model"), alerts(model, [attacked], worst=3)
    assert [incident.eve for incident in monitor.read("attack.pcap")] == expected
    pairs = [
        (ns / 1e9, attacked.data[at : at + size].tobytes())
        for ns, at, size, *_ in attacked.records.tolist()
    ]
    early = monitor.feed(pair for pair in pairs if pair[0] % 3600 < 20.5)
    (write,) = early + monitor.tick(pairs[0][0] + 21.01)
    assert (write.severity, write.source, write.time.second) == (1, "192.0.2.66", 20)
    monitor.finish()
    assert [incident.eve for incident in monitor.feed(pairs) + monitor.finish()] == expected
    with pytest.raises(StillwellError, match="not a time"):
        monitor.feed([(float("nan"), b"")])
    assert not Path("model.state").exists()


def test_the_example_plugin_installs_and_runs_beside_a_broken_one_and_an_output(
    monkeypatch, capsys
):
    shutil.copytree(ROOT / "examples" / "river_plugin", "source")
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--target", "site", "./source"],
        check=True,
        capture_output=True,
    )
    page = (ROOT / "docs" / "extending.md").read_text()
    broken = "class Broken(SignalDetector):\n name = 'broken'\n def judge(*_): return 1 / 0"
    documented = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1]
    Path("site/more.py").write_text(
        f"{documented}\nfrom stillwell.api import SignalDetector\n{broken}"
    )
    Path("site/more-1.dist-info").mkdir()
    Path("site/more-1.dist-info/METADATA").write_text("Name: more\nVersion: 1")
    Path("site/more-1.dist-info/entry_points.txt").write_text(
        "[stillwell.detectors]\nbroken = more:Broken\n[stillwell.outputs]\ndiary = more:Diary"
    )
    monkeypatch.syspath_prepend(Path("site").absolute())
    Path("stream.yaml").write_text(
        "detectors: [steps, broken, rules]\noutputs: [{type: diary, path: diary.txt}]"
    )
    assert (
        run(["detect", "attack.pcap", "-m", "model", "-c", "stream.yaml", "--windows", "w.csv"])
        == 0
    )
    found = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert {"Plugin failing", "Write from a host that never wrote"} < set(signatures(found))
    (forgery,) = (r["alert"]["metadata"] for r in found if r["timestamp"][14:19] == "02:00")
    assert (forgery["detectors"], "register 1 of 192.0.2.102" in forgery["observed"][0]) == (
        ["steps"],
        True,
    )
    assert Path("w.csv").read_text().splitlines()[0].endswith("global,steps,broken")
    assert len(Path("diary.txt").read_text().splitlines()) == len(found)
