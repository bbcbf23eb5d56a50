"""`accept`, `mute`, `pair`, `undo`, and learning one device again."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from scapy.layers.l2 import Ether
from support import (
    START_S,
    T0,
    alerts,
    decode,
    export_text,
    plant,
    save,
    scene,
    signatures,
    told,
    waterworks,
)

from stillwell.alerts.deciding import Decider
from stillwell.cli.main import run
from stillwell.core.addresses import host_id
from stillwell.core.batches import Delivery, Frames
from stillwell.core.model import Model
from stillwell.core.terms import SECOND_NS
from stillwell.features.layout import Layout
from stillwell.features.predictor import Predictors
from stillwell.lab import attacks, modbus, wire
from stillwell.lab.plant import HMI, PLCS
from stillwell.lab.sabotage import Sabotage
from stillwell.lab.story import INTRUDER
from stillwell.sensor import edits
from stillwell.sensor.post import Post
from stillwell.sensor.settings import Settings
from stillwell.sensor.watch import Watch

BASELINE = Path("model/baseline.yaml")
STANDBY = wire.Node.at("192.0.2.21", 0x02_00_00_00_00_21)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch, model_folder):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(model_folder, "model")

    def cli(*command, status=0):
        capsys.readouterr()
        assert run([*command[0].split(), *command[1:], "-m", "model"]) == status
        return capsys.readouterr()

    return cli


def detect(cli, frames, options=""):
    """Every alert, whatever its severity."""
    save(Path("in.pcap"), [frames])
    cli(f"detect in.pcap -o eve.json {options}")
    return list(map(json.loads, Path("eve.json").read_text().splitlines()))


def with_attacks(*injected, **options):
    return next(attacks.inject([plant(120, **options)], injected))


def write(at_s=60, address=30, value=1, function=5, **where):
    return attacks.one_write(scene(at_s, **where), function, address, value)


def polls(client, count=20):
    times = T0 + np.arange(40 * count, 100 * count) * (SECOND_NS // count)
    exchange = modbus.reads(
        np.arange(len(times)),
        1,
        3,
        100 + np.arange(len(times)) % count,
        np.ones((len(times), 1), int),
    )
    return attacks.Attack(
        Frames.merge(modbus.session(client, PLCS[1], times, exchange, np.random.default_rng(0)))
    )


def replaced(frames, old, new, after_s=0):
    """The same frames, with another host in one's place."""
    frames = frames.take(slice(None))
    offsets = frames.records["offset"][frames.records["ts_ns"] >= T0 + after_s * SECOND_NS]
    for places, (was, now) in (
        ((0, 6, 22, 32), (wire.big(n.mac, 6) for n in (old, new))),
        ((26, 30, 28, 38), (old.ip, new.ip)),
    ):
        for place in places:
            at = offsets[:, None] + place + np.arange(len(was))
            frames.data[at[(frames.data[at] == was).all(1)]] = now
    return frames


def without(frames, node, after_s):
    is_gone = (decode([frames]).packets["src_mac"] == node.mac) & (
        frames.records["ts_ns"] > T0 + after_s * SECOND_NS
    )
    return frames.take(~is_gone)


def from_now(frames):
    frames.records["ts_ns"] += (int(datetime.now(UTC).timestamp()) + 60 - START_S) * SECOND_NS
    return frames


def forged(amount, point="Tank_7"):
    return plant(120, sabotage=[Sabotage("forged value", point, 60, 10, amount)])


# What is accepted; whether its record alone suffices; and a near thing that must still alert.
CASES = {
    "stranger's write": (
        lambda: with_attacks(write()),
        True,
        lambda: with_attacks(write(address=31)),
    ),
    "trusted write": (
        lambda: with_attacks(write(attacker=HMI)),
        True,
        lambda: with_attacks(write(attacker=HMI, plc=1)),
    ),
    "set point": (
        lambda: with_attacks(write(119, 10, 5000, 6, attacker=HMI)),
        True,
        lambda: with_attacks(write(119, 10, 9000, 6, attacker=HMI)),
    ),
    "new historian": (
        lambda: with_attacks(polls(INTRUDER)),
        True,
        lambda: with_attacks(polls(INTRUDER), write(plc=1)),
    ),
    "more polling": (lambda: with_attacks(polls(HMI)), True, lambda: with_attacks(polls(HMI, 21))),
    "new card": (
        lambda: replaced(plant(120), PLCS[1], PLCS[1]._replace(mac=0x02_00_00_00_09_09), 60),
        True,
        lambda: replaced(plant(120), PLCS[1], PLCS[1]._replace(mac=0x02_00_00_00_09_0A), 60),
    ),
    "odd value": (lambda: forged(100), False, lambda: forged(900)),
    "retired PLC": (
        lambda: without(plant(120), PLCS[1], 50),
        False,
        lambda: without(plant(120), PLCS[3], 50),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_accept_is_whole_and_narrow_and_undo_reverts_it(cli, name):
    accepted, is_in_record, near = CASES[name]
    frames, before = accepted(), BASELINE.read_text()
    found = detect(cli, frames, "--no-keep" * is_in_record)
    (incident,) = {told(record, "incident") for record in found if record["alert"]["severity"] <= 2}
    cli(f"accept {incident} --alerts eve.json --why", "it is ours")
    assert BASELINE.read_text().startswith(before.removesuffix(" []\n"))
    assert [
        r
        for r in detect(cli, frames, "--windows w.csv")
        if r["alert"]["severity"] <= 2 or told(r, "incident") == incident
    ] == []
    assert ",1" not in Path("w.csv").read_text()
    assert alerts(Model.load(Path("model")), [near()])
    cli(f"undo {incident}")
    assert detect(cli, frames) == found
    log = json.loads(cli("decisions --json").out)
    assert [(one["action"], one["in_force"]) for one in log] == [("accept", False), ("undo", False)]
    assert log[0]["why"] == "it is ours"


def test_what_cannot_be_decided_gets_one_line_and_changes_nothing(cli):
    found = detect(cli, with_attacks(attacks.port_scan(scene(20)), write(100, attacker=HMI)))
    scan, command = (told(record, "incident") for record in found)
    cli(f"accept {command}")
    Path("odd.json").write_text(json.dumps(found[1]).replace("operations", "decisions") + "\n[")
    shutil.rmtree("model.state")
    before = BASELINE.read_bytes()
    for line, message in {
        f"accept {scan} --alerts eve.json": "nothing narrow to accept",
        f"accept {command} --alerts eve.json": "decision 1 has accepted that already",
        f"accept {command} --alerts odd.json": "no entry of a baseline",
        f"accept {command}": "name the file of its alert",
        "accept 00000000 --alerts eve.json": "there is no incident 00000000 in eve.json",
        f"mute {scan} --alerts eve.json": "say when it ends",
        f"mute {scan} --alerts eve.json --for 3months": "expected a length",
        f"mute {scan} --alerts eve.json --until 01/02/2030": "expected a time",
        f"mute {scan} --alerts eve.json --until 2001-01-01": "must end after",
        "mute --device 192.0.2.1800 --for 1h": "is no address",
        "pair 192.0.2.99 192.0.2.98": "name a host of the baseline",
        "undo 7": "no decision `7` in force",
    }.items():
        (said,) = cli(line, status=2).err.splitlines()
        assert message in said
    assert BASELINE.read_bytes() == before


def test_a_mute_lasts_until_it_expires_and_then_an_ongoing_incident_alerts(cli):
    frames = with_attacks(attacks.port_scan(scene(20, 80)), write(30, plc=2, attacker=HMI))
    scan, command = detect(cli, frames)
    cli(f"mute {told(scan, 'incident')} --until 2026-01-01T00:01:10")
    found = detect(cli, frames)
    assert found[0] == command
    assert (told(found[1], "incident"), found[1]["timestamp"][11:19]) == (
        told(scan, "incident"),
        "00:01:10",
    )
    cli(f"mute {told(scan, 'incident')} --for 2h")
    assert detect(cli, frames) == [command]
    cli("undo")
    assert detect(cli, frames) == found


def test_muting_an_incident_never_hides_a_graver_one(cli):
    frames = with_attacks(write(30))
    (alert,) = detect(cli, frames)
    alert["alert"]["severity"] = 3
    Path("notice.json").write_text(json.dumps(alert))
    shutil.rmtree("model.state")
    cli(f"mute {told(alert, 'incident')} --alerts notice.json --for 1h")
    assert [one["alert"]["severity"] for one in detect(cli, frames)] == [1]


def test_an_incident_muted_after_its_alert_alerts_again_when_the_mute_ends(cli):
    frames = with_attacks(*(write(second) for second in range(20, 80, 10)))
    (alert,) = detect(cli, frames)
    cli(f"mute {told(alert, 'incident')} --until 2026-01-01T00:00:55")
    BASELINE.write_text(BASELINE.read_text().replace("T00:00:20", "T00:00:25"))
    assert [one["timestamp"][14:19] for one in detect(cli, frames)] == ["00:20", "01:00"]


def test_a_replay_does_not_overwrite_the_log_of_a_sensor(cli):
    (alert,) = detect(cli, with_attacks(write(30)))
    Path("live.json").write_text(log := json.dumps(alert | {"host": "north"}))
    assert "a sensor's log" in cli("detect in.pcap -o live.json", status=2).err
    assert Path("live.json").read_text() == log


def test_a_muted_device_is_quiet_but_its_commands_to_others_are_not(cli):
    injected = [write(20, plc=1), write(40, attacker=PLCS[1], plc=0)]
    frames = without(with_attacks(*injected), PLCS[1], 50)
    before = signatures(detect(cli, frames))
    cli("mute --device 192.0.2.101 --for 1h")
    assert signatures(detect(cli, frames)) == before  # that capture is from before the mute
    (alert,) = detect(cli, from_now(frames))
    assert (alert["src_ip"], alert["dest_ip"]) == ("192.0.2.101", "192.0.2.18")


@pytest.mark.parametrize(
    ("standby", "partner"),
    [(STANDBY, "192.0.2.21"), (HMI._replace(mac=STANDBY.mac), "02:00:00:00:00:21")],
)
def test_a_declared_pair_fails_over_in_silence(cli, standby, partner):
    frames = replaced(plant(120), HMI, standby, 60)
    assert detect(cli, frames)
    cli(f"pair 192.0.2.20 {partner}")
    assert detect(cli, frames) == []
    (alert,) = detect(cli, Frames.merge([frames, write(90, attacker=standby).frames]))
    assert (alert["alert"]["severity"], alert["src_ip"]) == (1, ".".join(map(str, standby.ip)))


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.partition("# What `accept`")[0].rstrip().encode("utf-8-sig"),
        lambda text: ("decisions:\n" + text.replace("decisions: []\n", "")).encode(),
        lambda text: text.replace(
            "decisions: []", "decisions: [{number: 4, action: undo, by: é, at: 2026-01-01}]"
        ).encode(),
    ],
)
def test_decisions_fit_an_edited_file_and_keep_its_comments(cli, edit):
    BASELINE.write_bytes(edit(BASELINE.read_text().replace("hosts:", "# Zoë's note\nhosts:")))
    BASELINE.chmod(0o604)
    why = "a: b\n- c # \x1b[2J\u2028{'\"}"
    for _ in range(2):
        assert "\x1b" not in cli("mute --device 192.0.2.18 --for 1h --why", why).out
    assert [one.why for one in Model.load(Path("model")).baseline.decisions[-2:]] == [why, why]
    assert "# Zoë's note\nhosts:" in BASELINE.read_text()
    assert BASELINE.stat().st_mode & 0o777 == 0o604


def test_decisions_at_the_same_time_are_all_kept(cli):
    def pair(number):
        return Decider(Path("model"), "me", "").pair("192.0.2.20", f"02:00:00:00:07:{number:02x}")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(pair, range(8)))
    assert [one.number for one in Model.load(Path("model")).baseline.decisions] == list(range(1, 9))


def test_a_decision_reaches_a_running_sensor(cli, monkeypatch):
    monkeypatch.setattr(edits, "SETTLE_S", 0)
    frames = next(attacks.inject([plant(300)], [write(at_s) for at_s in (20, 120, 220)]))
    watch = Watch(Settings(), [], None, print)
    post, incident = Post("north", Path("model"), watch), told(detect(cli, frames)[0], "incident")
    for third, command in enumerate((f"accept {incident}", "undo", "decisions")):
        post.take(
            Delivery([frames.take((frames.records["ts_ns"] - T0) // (100 * SECOND_NS) == third)])
        )
        post.drain()
        assert watch.alerts.total() == (1, 1, 2)[third]
        cli(command)
        post.drain()
        post.drain()


def test_undo_raises_an_ongoing_incident_anew(cli, monkeypatch):
    """The writes never pause, and the `accept` stands for less than an incident's quiet time."""
    monkeypatch.setattr(edits, "SETTLE_S", 0)
    frames = with_attacks(*(write(at_s) for at_s in range(5, 60, 5)))
    watch = Watch(Settings(), [], None, print)
    post, incident = Post("north", Path("model"), watch), told(detect(cli, frames)[0], "incident")
    for third, command in enumerate((f"accept {incident}", "undo", "decisions")):
        post.take(Delivery([frames.take((frames.records["ts_ns"] - T0) // 18e9 == third)]))
        post.drain()
        assert watch.alerts.total() == (1, 1, 2)[third]
        cli(command)
        post.drain()
        post.drain()


def test_a_device_is_muted_by_its_mac(cli):
    frames = from_now(with_attacks(write(20, plc=1), write(40, plc=0)))
    mac = wire.big(PLCS[1].mac, 6).tobytes().hex("-").upper()
    assert "device: 192.0.2.101" in cli(f"mute --device {mac} --for 1h").out
    assert [alert["dest_ip"] for alert in detect(cli, frames)] == ["192.0.2.18"]
    shared = BASELINE.read_text().replace("02:00:00:00:00:20", mac)
    BASELINE.write_text(shared)
    assert "serves several hosts" in cli(f"mute --device {mac} --for 1h", status=2).err


def test_an_incident_with_no_ip_address_is_muted_only_where_told(cli):
    frame = Ether(src="02:00:00:00:06:66", dst="02:00:00:00:06:67", type=0x88B5) / bytes(50)
    frames = Frames.merge([plant(40), Frames.of([(T0 + 20 * SECOND_NS, bytes(frame))])])
    (incident,) = {told(alert, "incident") for alert in detect(cli, frames)}
    before = BASELINE.read_text()
    assert "has no IP address" in cli(f"mute {incident} --for 1h", status=2).err
    assert BASELINE.read_text() == before
    cli(f"mute {incident} --for 1h --everywhere")
    assert "New host" not in signatures(detect(cli, frames))


def test_a_muted_group_does_not_swallow_the_flags_of_another(cli, table_model):
    """One forged column sets off the experts of two groups, which makes one incident."""
    model = Model.load(table_model)
    layout = model.part(Layout)
    layout.traits["owner"][layout.names == "Pressure"] = layout.groups.tolist().index("Spare")
    model.save(Path("model"))
    columns = waterworks(100, seed=2)
    columns["Level"][50:60] += 0.3
    Path("in.csv").write_text(export_text(columns, int(datetime.now(UTC).timestamp()) + 60))

    def devices():
        found = map(json.loads, cli("detect in.csv --detectors global").out.splitlines())
        return {told(alert, "device") for alert in found}

    (first,) = devices()
    cli("mute --for 1d --device", first)
    assert devices() == {"Pump group", "Spare"} - {first}


def test_sensor_chooses_among_several_models(cli):
    Path("model").rename("north")
    for name in ("north", "south"):
        shutil.copytree("north", f"model/{name}")

    def log(sensor):
        found = json.loads(cli(f"decisions --json --sensor {sensor}").out)
        return [(one["action"], one["in_force"]) for one in found]

    for sensor in ("north", "south"):
        cli(f"pair 192.0.2.20 192.0.2.21 --sensor {sensor}")
    cli("undo --sensor south")
    assert (log("north"), log("south")) == ([("pair", True)], [("pair", False), ("undo", False)])
    for command in (
        "undo",
        "decisions",
        "mute --device 192.0.2.18 --for 1h",
        "pair 192.0.2.20 192.0.2.22",
    ):
        assert "name one with --sensor" in cli(command, status=2).err
        assert "west does not exist" in cli(f"{command} --sensor west", status=2).err


def test_a_replaced_device_is_learned_again_and_the_others_are_untouched(cli):
    """Its successor has another MAC, and counts its level from 500."""

    def today(seconds, seed, *sabotage):
        frames = plant(seconds, seed, sabotage=sabotage)
        frames = replaced(frames, PLCS[1], PLCS[1]._replace(mac=0x02_00_00_00_09_09))
        packets = decode([frames]).packets
        at = packets["payload"][(packets["src"] == host) & (packets["size"] == 11)][:, None] + [
            9,
            10,
        ]
        frames.data[at] = wire.big(frames.data[at] @ [256, 1] + 500, 2)
        return frames

    host, old = host_id("192.0.2.101"), Model.load(Path("model"))
    cli("mute --device 192.0.2.18 --for 1h")
    BASELINE.write_text(BASELINE.read_text().replace("hosts:", "# My note\nhosts:"))
    before = BASELINE.read_text()
    assert detect(cli, today(300, 5))
    assert (
        run(
            [
                "learn",
                str(save(Path("new.pcap"), [today(1200, 4)])),
                "-o",
                "model",
                "--device",
                "192.0.2.101",
            ]
        )
        == 0
    )
    changed = set(before.splitlines()) ^ set(BASELINE.read_text().splitlines())
    assert changed
    assert all("192.0.2.101" in line for line in changed)
    new = Model.load(Path("model"))
    assert alerts(new, [today(600, 5)]) == []
    for point in ("Tank_6", "Tank_2"):
        assert alerts(new, [today(120, 5, Sabotage("forged value", point, 60, 10, 200))])

    def others(model):
        predictors, servers = model.part(Predictors), model.part(Layout).signals["server"]
        roots = predictors.experts["root"][servers[predictors.experts["signal"]] != host]
        return predictors.nodes[["threshold", "intercept", "spread"]][roots].tolist()

    np.testing.assert_equal(others(new), others(old))
    assert (new.thresholds, new.graphs["classifier"]) == (old.thresholds, old.graphs["classifier"])
