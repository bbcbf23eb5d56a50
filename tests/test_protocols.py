"""DNP3, EtherNet/IP and S7 from the wire to the incident."""

import json
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from conftest import made_once
from crafted import ONE, of_cip, of_dnp3, of_s7, raw
from support import (
    CLIENT,
    DATA,
    PACKETS_PER_S,
    SERVER,
    T0,
    Talk,
    alerts,
    decode,
    frames_of,
    needs_data,
    plant,
    save,
    scene,
    signatures,
    told,
)

from stillwell.cli.main import run
from stillwell.core.addresses import AddressBook
from stillwell.core.batches import Frames
from stillwell.core.model import Model
from stillwell.core.terms import APPS, CONTROL, DNP3, ENIP, MALFORMED, S7COMM, SECOND_NS, WRITE
from stillwell.features.signals import Reader
from stillwell.features.windows import Windower, Windows
from stillwell.ingest.decoder import Decoder
from stillwell.ingest.files import Captures
from stillwell.ingest.protocols.s7comm import DEEDS
from stillwell.lab import attacks, dialects, modbus, wire
from stillwell.lab.plant import HMI, PLCS, Plant
from stillwell.lab.sabotage import Sabotage
from stillwell.lab.wire import Payloads
from stillwell.sensor.inventory import Inventory
from stillwell.training.baseline import fit_baseline
from stillwell.training.survey import survey_signals

each_app = pytest.mark.parametrize("app", [DNP3, ENIP, S7COMM], ids=APPS.__getitem__)


OPEN_FILE = struct.pack("<HH6xH8xHHH", 26, 9, 0o666, 2, 1024, 1) + b"logic.bin"
STOP_AND_DOWNLOAD = {
    DNP3: {
        "DNP3 cold restart": of_dnp3("c0 0d"),
        "DNP3 open file: file 'logic.bin'": of_dnp3("c0 19 4603 5b 01 2300" + OPEN_FILE.hex()),
    },
    ENIP: {
        "CIP stop": of_cip("07 02 208e 2401"),
        "CIP download to file": of_cip("4c 02 2037 24c8 00100000 0100 0100 00"),
    },
    S7COMM: {
        "S7 stop": of_s7("29 0000000000 09" + b"P_PROGRAM".hex()),
        "S7 download: block 'OB1'": of_s7("1a 00 0100 00000000 09" + b"_0800001P".hex()),
    },
}


@pytest.fixture
def folder(tmp_path_factory, app):
    def make(folder):
        return [save(folder / "clean.pcap", Plant(1, PACKETS_PER_S, app=app).run(900 + app))]

    return made_once(tmp_path_factory, APPS[app], make)


def trusted(app, at_s):
    return scene(at_s, attacker=HMI)._replace(app=app, port=dialects.PORTS[app])


def command(app, at_s, message):
    where, request = trusted(app, at_s), Payloads.of(1, np.frombuffer(message, np.uint8))
    when, exchange = np.array([where.start_ns]), (request, Payloads.zeros(0))
    frames = modbus.session(HMI, where.server, when, exchange, where.random, where.port)
    return attacks.Attack(Frames.merge(frames))


def commanded(app):
    stop, download = STOP_AND_DOWNLOAD[app].values()
    injected = [attacks.one_write(trusted(app, 40), 5, 20, 0)]
    injected += [command(app, 50, stop), command(app, 60, download)]
    return list(attacks.inject([plant(app=app)], injected))


@each_app
def test_commands_from_the_trusted_client_are_grave_and_say_what_was_done(folder, app):
    write, stop, download = found = alerts(Model.load(folder), commanded(app))
    assert {(one["alert"]["severity"], one["app_proto"]) for one in found} == {(1, APPS[app])}
    place = {DNP3: "binary output 20", ENIP: "tag 'States' element 20", S7COMM: "M2 bit 4"}[app]
    assert told(write, "observed").startswith(f"192.0.2.20 set {place} of 192.0.2.18")
    for alert, deed in zip((stop, download), STOP_AND_DOWNLOAD[app], strict=True):
        assert f"({deed}" in told(alert, "observed")
    assert [told(one, "mitre_technique_id") for one in found] == ["T1692.001", "T0816", "T0843"]


@each_app
def test_a_forged_value_is_caught_by_a_model(folder, app):
    forgery = Sabotage("forged value", "Tank_7", 60, 10, 300)
    (alert,) = alerts(Model.load(folder), [plant(app=app, sabotage=[forgery])])
    assert alert["alert"]["category"] == "Process anomaly"
    assert "rules" not in alert["alert"]["metadata"]["detectors"]
    assert "of 192.0.2.102" in told(alert, "signal")


@each_app
def test_accept_report_and_explain_work_unchanged(folder, app, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(folder, "model")
    save(Path("in.pcap"), commanded(app))

    def cli(line):
        capsys.readouterr()
        assert run([*line.split(), "-m", "model"]) == 0
        return capsys.readouterr().out

    before = list(map(json.loads, cli("detect in.pcap").splitlines()))
    if shutil.which("tshark"):
        layer = {DNP3: "DNP3", ENIP: "CIP", S7COMM: "S7COMM"}[app]
        assert f"\n  {layer}\n" in cli(f"explain {told(before[1], 'incident')}")
    cli("report in.pcap -o report.html")
    assert f"{APPS[app]} server" in Path("report.html").read_text()
    cli(f"accept {told(before[2], 'incident')}")
    assert signatures(map(json.loads, cli("detect in.pcap").splitlines())) == signatures(before[:2])


@each_app
@pytest.mark.parametrize("port", [None, 9999])
def test_a_write_is_found_on_any_port_and_for_any_split_in_any_order(app, port):
    message = raw(dialects.writes(app, ONE, 1, 6, 7, 42)[0])
    for cut in range(1, len(message)):
        for is_swapped in (False, True):
            talk = Talk(port or dialects.PORTS[app]).send(0, message[:cut]).send(0, message[cut:])
            if is_swapped:
                talk.packets[-2:] = talk.packets[:-3:-1]
            assert talk.decode().column("app", "action", "values") == [(app, WRITE, [42])], cut


@each_app
def test_a_malformed_message_is_counted_and_hides_nothing(app):
    message = raw(dialects.writes(app, ONE, 1, 6, 7, 42)[0])
    decoded = Talk(dialects.PORTS[app]).send(0, message).send(0, b"\xff" * 9 + message).decode()
    assert decoded.column("outcome").count(MALFORMED) == 1
    assert decoded.column("values").count([42]) == 2
    assert decoded.counts["cip" if app == ENIP else APPS[app]]["invalid_header"] == 1


def test_a_dnp3_command_is_joined_across_frames():
    first, second = (
        of_dnp3("c0 05 2901 28 01", transport="47"),
        of_dnp3("00 0700 2a000000 00", transport="88"),
    )
    assert Talk(20000).send(0, first).send(0, second).decode().column("address", "values") == [
        (7, [42])
    ]


@pytest.mark.parametrize("app", [DNP3])
def test_a_master_that_starts_up_is_no_alert_and_hides_no_write(folder, app):
    clock, model = "c1 02 3201 07 01 000000000000", Model.load(folder)
    start = b"".join(map(of_dnp3, ("c0 02 5001 00 07 07 00", "c0 18", clock, "c2 14 3c02 06")))
    hiding = of_dnp3(f"{clock} 00f5 00 0000 0103414243")
    injected = [command(app, 40, start), command(app, 100, hiding)]
    (alert,) = alerts(model, attacks.inject([plant(app=app)], injected))
    assert (alert["timestamp"][14:19], alert["alert"]["severity"]) == ("01:40", 1)


def test_an_s7_stop_is_found_after_a_fragment_whose_end_was_lost():
    stop, _ = STOP_AND_DOWNLOAD[S7COMM].values()
    talk = (
        Talk(102).send(0, bytes.fromhex("0300000b 02f000 32010000")).send(0, bytes(20), lost=True)
    )
    assert CONTROL in talk.send(0, stop).decode().column("action")


@needs_data
def test_a_real_s7_download_names_its_block():
    decoded = decode(Captures([DATA / "protocols/s7comm/gymgit_step7_s300_download.pcapng"]).read())
    done = {(DEEDS.get(f), decoded.book.space(at)) for f, at in decoded.column("function", "space")}
    assert {("download", "block 'DB1'"), ("activate block", "block 'DB1'")} <= done


@pytest.mark.parametrize("port", [20000, 20001])
def test_an_outstation_that_dials_its_master_is_still_the_server(port):
    decoded = Talk(port).send(0, of_dnp3("f0 82 0000 2002 17 01 03 01 2a00", False)).decode()
    assert decoded.column("address", "values")[0] == (3, [42])
    assert decoded.packets[-1][["to_server", "port"]].tolist() == (0, port)


def test_an_outstation_that_was_learned_on_one_connection_may_dial_again():
    talk = Talk(20000, handshake=False).send(1, of_dnp3("c0 01 3c02 06"))
    windows = windows_of(talk.send(0, of_dnp3("c0 81 0000", False)))
    talks = fit_baseline(windows, [], [], AddressBook()).conversations
    assert {(one.client, one.port, one.app) for one in talks} == {
        (SERVER, 20000, "dnp3"),
        (CLIENT, 20000, ""),
    }


def test_implicit_io_is_a_conversation_whose_producer_is_missed(tmp_path):
    def traffic(seconds, producing_s):
        times = T0 + np.arange(10 * producing_s) * (SECOND_NS // 10)
        return Frames.merge([plant(seconds), wire.udp(times, PLCS[1], PLCS[0], (2222, 2222), 32)])

    clean = save(tmp_path / "clean.pcap", [traffic(300, 300)])
    assert run(["learn", str(clean), "-o", str(tmp_path / "model")]) == 0
    found = alerts(Model.load(tmp_path / "model"), [traffic(60, 30)])
    assert "192.0.2.101 has not sent to 192.0.2.18 on UDP port 2222 for 8 s" in [
        told(alert, "observed") for alert in found
    ]


def windows_of(talk):
    decoder = Decoder()
    traffic = decoder.run([frames_of(talk.packets, SECOND_NS // 2)])
    return Windows.join(list(Windower(decoder.counters).run(traffic)))


def test_a_point_reported_by_exception_keeps_its_value():
    talk = Talk(20000, handshake=False)
    for objects in ("1e02 00 00 01 010500 010900", "", "2002 17 01 01 01 0b00", ""):
        talk.send(0, of_dnp3("c0 01 3c02 06")).send(1, of_dnp3(f"c0 81 0000 {objects}", False))
    windows = windows_of(talk)
    readings = Reader(survey_signals(windows).signals).of(windows)
    assert readings.last.tolist() == [[5, 9], [5, 9], [5, 11], [5, 11]]


def test_a_write_inside_a_multiple_service_packet_is_decoded_with_its_tag():
    read, write = "4c 04 9105 4c6576656c00 0100", "4d 04 9105 5370656564 00 ca00 0100 00002842"
    decoded = Talk(44818).send(0, of_cip(f"0a 02 2002 2401 0200 0600 1200 {read} {write}")).decode()
    assert list(map(decoded.book.space, decoded.column("space"))) == ["tag 'Level'", "tag 'Speed'"]
    assert decoded.column("action", "values")[1] == (WRITE, [42])


@needs_data
@pytest.mark.parametrize(
    ("capture", "name"),
    [
        ("opcua/icsnpp_python_opcua-client-server_minimal.pcap", "opc ua"),
        ("iec104/iti_090813_diverse.pcap", "iec 104"),
        ("bacnet/iti_bacnet_test.pcap", "bacnet"),
        ("s7comm/icsnpp_s7comm_plus.pcap", "s7comm-plus"),
    ],
)
def test_undecoded_protocols_are_named(capture, name):
    report = Inventory.of(Captures([DATA / "protocols" / capture]).read(), 60).report()
    assert name in {talk["app"] for talk in report["conversations"]}
