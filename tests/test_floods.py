"""Crowds of strangers, and whoever tries to hide a write among them."""

import json

import numpy as np
import pytest
from support import T0, alerts, plant, scene, signatures, split, told

from stillwell.core.batches import Frames
from stillwell.core.counters import Count
from stillwell.core.terms import ACK, PSH, SECOND_NS, SYN
from stillwell.features.cells import MAX_CELLS
from stillwell.lab import attacks, modbus, wire
from stillwell.lab.plant import HMI, PLCS
from stillwell.lab.sabotage import Sabotage
from stillwell.lab.wire import Node, big
from stillwell.sensor.inventory import MAX_ENTRIES
from stillwell.sensor.keeper import Keeper
from stillwell.sensor.pipeline import Sensor

CROWD = MAX_CELLS + 5000  # within one window
TIMES = T0 + 60 * SECOND_NS + np.arange(CROWD) * 5000
ROGUE_WRITE, NEW_WRITE = "Write from a host that never wrote", "Write to a new target"


def crowd(style, seed=0, later_s=0):
    random, ids = np.random.default_rng(seed), np.arange(CROWD)
    sources = Node(random.integers(11, 190, (CROWD, 4), np.uint8), 0x02_00_00_00_FF_FF)
    ends = (TIMES + later_s * SECOND_NS, sources, PLCS[0], (1024 + ids % 60_000, 502))
    if style == "SYNs":
        return wire.tcp(*ends, SYN)
    requests, _ = (
        modbus.reads(ids, 1, 3, ids % 60_000, np.zeros((CROWD, 1), int))
        if style == "reads"
        else modbus.writes(ids, 1, 6, ids % 60_000, 1)
    )
    return wire.tcp(*ends, PSH | ACK, 1, 1, requests)


def late_write(**options):
    return attacks.one_write(scene(60.8, plc=1, **options), 5, 77, 1).frames


@pytest.mark.parametrize("style", ["SYNs", "reads"])
def test_a_flood_is_a_few_incidents_and_a_rogue_write_in_it_names_its_sender(model, style):
    found = alerts(model, [Frames.merge([plant(), crowd(style), late_write()])])
    (write,) = [record for record in found if record["alert"]["severity"] == 1]
    assert (signatures([write]), "coil 77" in told(write, "observed")) == ([ROGUE_WRITE], True)
    assert write["src_ip"] == ".".join(map(str, scene().attacker.ip))
    assert 2 <= len(found) <= 5


def test_a_flood_of_writes_leaves_room_for_a_known_hosts(model):
    found = alerts(model, [Frames.merge([plant(), crowd("writes"), late_write(attacker=HMI)])])
    assert any("192.0.2.20 set coil 77" in told(record, "observed") for record in found)
    assert len(found) < 20


def test_a_known_host_that_fills_the_window_with_reads_hides_no_write(model):
    ids = np.arange(CROWD)
    reads = modbus.reads(ids, 1, 3 + ids % 2, ids // 2, np.zeros((CROWD, 1), int))
    connection = wire.Connection(HMI, PLCS[0], 502, np.random.default_rng(0))
    filler = connection.exchange(TIMES, reads[0], TIMES + 1000, reads[1])
    found = signatures(alerts(model, [Frames.merge([plant(), *filler, late_write(attacker=HMI)])]))
    assert {NEW_WRITE, "Packets dropped"} <= set(found)


def test_a_strangers_long_writes_leave_room_for_who_wrote_where(model):
    ids, coils = np.arange(400), 1968
    header = (big(ids, 2), big(7 + coils // 8, 4), big(0x010F, 2), big(ids, 2), big(coils, 2))
    requests = wire.Payloads.of(
        len(ids), *header, big(coils // 8, 1), np.ones(coils // 8, np.uint8)
    )
    connection = wire.Connection(scene().attacker, PLCS[0], 502, np.random.default_rng(0))
    filler = connection.exchange(TIMES[:400], requests, TIMES[:400], requests)[0]
    many = modbus.writes(np.arange(2000), 1, 5, 5000 + np.arange(2000), 1)
    last_bits = wire.Connection(HMI, PLCS[0], 502, np.random.default_rng(1))
    rest = last_bits.exchange(TIMES[400:2400], many[0], TIMES[400:2400], many[1])[0]
    found = alerts(model, [Frames.merge([plant(), filler, rest, late_write(attacker=HMI)])])
    assert any("192.0.2.20 changed coil 77" in told(record, "observed") for record in found)
    assert "Packets dropped" in signatures(found)


def test_an_open_incident_hides_no_health_alert(model):
    frames = plant(200, sabotage=[Sabotage("forged value", "Tank_7", 80, 20, 9000)])
    second = (frames.records["ts_ns"] - T0) / SECOND_NS
    found = signatures(alerts(model, [frames.take((second < 100.02) | (second > 130.9))]))
    assert found[:2] == ["Value out of range", "No traffic from the mirror"]


def test_a_very_fast_scan_is_one_incident(model):
    ports = (40_000, 1 + np.arange(5000))
    probes = wire.tcp(TIMES[:5000], scene().attacker, PLCS[0], ports, SYN)
    assert signatures(alerts(model, [Frames.merge([plant(), probes])])) == ["Scan"]


def test_strangers_evict_no_learned_device_and_leave_nothing_growing(model):
    sensor, changes = Sensor(model), []
    sensor.keep_with(Keeper("", changes.extend, keeps_packets=True))
    floods = [crowd("reads", seed, later_s=seed) for seed in range(6)]
    sizes = {name: part.nbytes for name, part in sensor.snapshot().items() if "open" not in name}
    batches = split(Frames.merge([plant(200), *floods]), 30_000)
    found = [alert for verdicts in sensor.run(batches) for alert in verdicts.alerts]
    assert not {"Polled device stopped answering", "Signal no longer reported"} & set(
        signatures(found)
    )
    assert sensor.counters[Count.WINDOWS_DROPPED_OPERATIONS] == 0
    assert {name: sensor.snapshot()[name].nbytes for name in sizes} == sizes
    inventory = [change["inventory"] for change in changes if "inventory" in change][-1]
    assert len(inventory["hosts"]) <= MAX_ENTRIES
    assert json.dumps(inventory["devices"][:4]).count("192.0.2.20") >= 4
