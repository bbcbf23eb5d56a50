"""Attacks on the simulated plant, and the incidents that they should become."""

import numpy as np
import pytest
from support import T0, alerts, decode, plant, scene, signatures, told

from stillwell.core.addresses import host_id
from stillwell.core.batches import Frames
from stillwell.core.entries import Conversation
from stillwell.core.terms import SECOND_NS, SYN
from stillwell.lab import attacks, everyday, modbus, wire
from stillwell.lab.attacks import inject, one_write
from stillwell.lab.plant import HMI, PLCS
from stillwell.lab.sabotage import Sabotage
from stillwell.lab.story import INTRUDER
from stillwell.sensor.settings import Settings

EXPECTED = {
    attacks.port_scan: {"Scan", "New host"},
    attacks.host_scan: {"Scan"},
    attacks.service_scan: {"New host"},
    attacks.flood: {"Flood"},
    attacks.man_in_the_middle: {"Address used by another MAC"},
    attacks.rogue_read: {"Read from a host that never polled"},
    attacks.rogue_write: {"Write from a host that never wrote"},
}


def under(model, *injected, seconds=120, **options):
    return alerts(model, inject([plant(seconds)], injected), **options)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("injector", EXPECTED, ids=lambda injector: injector.__name__)
def test_an_attack_is_one_or_two_incidents(model, injector, seed):
    found = under(model, injector(scene(duration_s=20, seed=seed)))
    assert signatures(found)[0] in EXPECTED[injector]
    assert len(found) <= 2
    assert found[0]["timestamp"].startswith("2026-01-01T00:01:00.")


@pytest.mark.parametrize("detector", ["classifier", "surrogate"])
@pytest.mark.parametrize("injector", EXPECTED, ids=lambda injector: injector.__name__)
def test_the_row_models_find_each_attack_alone(model, injector, detector):
    found = under(model, injector(scene(seed=9)), settings=Settings(detectors=[detector]))
    assert 1 <= len(found) <= 5
    assert found[0]["timestamp"].startswith("2026-01-01T00:01:00.")


def test_a_write_says_who_did_what(model):
    (record,) = under(model, one_write(scene(plc=2), 5, 1, 1))
    assert told(record, "observed") == "192.0.2.66 set coil 1 of 192.0.2.102 unit 1 to on"
    assert told(record, "expected") == "only 192.0.2.20 writes to this device"
    assert record["timestamp"] == "2026-01-01T00:01:00.101000+0000"
    assert (record["src_ip"], record["dest_ip"], record["dest_port"]) == (
        "192.0.2.66",
        "192.0.2.102",
        502,
    )
    assert (record["proto"], record["app_proto"], record["alert"]["severity"]) == (
        "TCP",
        "modbus",
        1,
    )
    assert record["community_id"].startswith("1:")
    metadata = record["alert"]["metadata"]
    assert {"rules", "classifier", "surrogate"} <= set(metadata["detectors"])
    assert metadata["mitre_technique_id"] == ["T1692.001", "T0855"]
    assert all(isinstance(text, str) for values in metadata.values() for text in values)


@pytest.mark.parametrize(
    ("function", "address", "value", "signature"),
    [
        (6, 10, 9000, "Value written out of range"),
        (6, 99, 1, "Write to a new target"),
        (5, 1, 0, "Write to a new target"),
    ],
)
def test_the_trusted_hmi_is_held_to_its_habits(model, function, address, value, signature):
    found = under(model, one_write(scene(attacker=HMI, plc=2), function, address, value), worst=1)
    assert signatures(found) == [signature]


@pytest.mark.parametrize(
    ("offset", "signature"), [(300, "Value far from its prediction"), (9000, "Value out of range")]
)
def test_a_forged_value_is_one_incident_that_names_it(model, offset, signature):
    found = alerts(model, [plant(sabotage=[Sabotage("forged value", "Tank_7", 60, 30, offset)])])
    assert signatures(found) == [signature]
    assert told(found[0], "observed").startswith("holding register 1 of 192.0.2.102 unit 1 read")


def test_a_plc_that_stops_answering(model):
    frames = plant(200)
    is_gone = (decode([frames]).packets["src"] == host_id("192.0.2.101")) & (
        frames.records["ts_ns"] > T0 + 60 * SECOND_NS
    )
    found = alerts(model, [frames.take(~is_gone)])
    assert signatures(found) == ["Polled device stopped answering"]
    assert found[0]["dest_ip"] == "192.0.2.101"


def test_a_write_in_a_flood_from_random_addresses_is_still_seen(model):
    number = np.arange(300_000)
    crowd = INTRUDER._replace(ip=wire.big(0x0A000000 + number, 4))
    flood = wire.tcp(T0 + 59 * SECOND_NS + number * 10_000, crowd, PLCS[0], (40000, 502), SYN)
    found = under(model, attacks.Attack(flood), one_write(scene(60.5), 5, 20, 0))
    assert signatures(found) == ["Flood", "Write from a host that never wrote"]
    assert found[1]["src_ip"] == "192.0.2.66"


def test_a_sweep_of_writes_is_a_few_incidents_and_hides_no_new_target(model):
    where, number = scene(), np.arange(3000)
    exchange = modbus.writes(number, 1, 6, number + 100, 1)
    sweep = modbus.session(
        INTRUDER, PLCS[0], where.start_ns + number * 10**7, exchange, where.random
    )
    found = under(model, attacks.Attack(Frames.merge(sweep)), one_write(scene(70, plc=3), 5, 1, 0))
    assert [record["dest_ip"] for record in found] == ["192.0.2.18"] * 4 + ["192.0.2.103"]


@pytest.mark.parametrize(("pause_s", "incidents"), [(50, 1), (70, 2)])
def test_an_incident_ends_after_a_quiet_minute(model, pause_s, incidents):
    found = under(model, *(one_write(scene(at_s), 5, 20, 0) for at_s in (30, 30 + pause_s)))
    assert len({told(record, "incident") for record in found}) == len(found) == incidents


def test_an_incident_is_reported_again_when_its_severity_rises(model):
    model.baseline.operations[:] = [
        o.model_copy(update={"settled": False}) for o in model.baseline.operations
    ]
    where = scene(attacker=HMI, plc=2)
    found = under(
        model,
        one_write(where, 6, 1, 2000),
        one_write(scene(70, attacker=HMI, plc=2), 16, 1, 2000),
        worst=3,
    )
    writes = [record for record in found if record["alert"]["signature"] == "Write to a new target"]
    assert [record["alert"]["severity"] for record in writes] == [3, 1]
    assert told(writes[0], "incident") == told(writes[1], "incident")


@pytest.mark.parametrize("seed", range(3))
def test_upkeep_and_reconnections_page_nobody(model, seed):
    where = scene(attacker=PLCS[3], seed=seed)
    found = under(model, everyday.upkeep(where), everyday.reconnections(where), worst=3)
    assert {record["alert"]["severity"] for record in found} == {3}


def test_a_conversation_added_to_the_baseline_is_normal_for_every_detector(model):
    visit = attacks.Attack(wire.udp(scene().times(40, 41), PLCS[1], PLCS[2], (50000, 161), 100))
    assert {"rules", "classifier", "local"} <= set(
        under(model, visit)[0]["alert"]["metadata"]["detectors"]
    )
    allowed = Conversation(client="192.0.2.101", server="192.0.2.102", protocol="udp", port=161)
    model.baseline.conversations.append(allowed)
    assert under(model, visit) == []


def test_a_second_mac_added_to_the_baseline_is_no_spoof(model):
    standby = HMI._replace(mac=0x02_00_00_00_00_21)
    failover = everyday.reconnections(scene()._replace(client=standby))
    assert signatures(under(model, failover)) == ["Address used by another MAC"]
    next(host for host in model.baseline.hosts if host.address == "192.0.2.20").macs.append(
        "02:00:00:00:00:21"
    )
    assert under(model, failover) == []
