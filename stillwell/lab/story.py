"""The attacks of `stillwell demo`, on the simulated plant."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Frames
from stillwell.core.terms import SECOND_NS
from stillwell.ingest.protocols.modbus import WRITE_COIL, WRITE_REGISTER
from stillwell.lab import attacks
from stillwell.lab.attacks import Scene
from stillwell.lab.plant import HMI, PLCS, POINTS, START_S, Plant
from stillwell.lab.sabotage import Sabotage
from stillwell.lab.wire import Node

PACKETS_PER_S = 120
CLEAN_S, ATTACKED_S = 1800, 900
ATTACKED_START_S = START_S + 3600
INTRUDER = Node.at("192.0.2.66", 0x02_00_00_00_06_66)


class Event(NamedTuple):
    start_s: int  # into the attacked run
    duration_s: int
    label: str


EVENTS = SCAN, COMMAND, POISONING, FORGERY, FLOOD, SET_POINT = (
    Event(90, 10, "An intruder scans a PLC's ports"),
    Event(210, 1, "It stops a pump"),
    Event(330, 30, "It relays a PLC's traffic by ARP poisoning"),
    Event(480, 20, "A tank's level is forged, within its usual range"),
    Event(630, 15, "A PLC is flooded"),
    Event(780, 1, "The trusted HMI writes a set point that would overflow a tank"),
)


def clock_time(event: Event) -> str:
    return f"{datetime.fromtimestamp(ATTACKED_START_S + event.start_s, UTC):%H:%M:%S}"


def clean_run(seed: int) -> Iterator[Frames]:
    return Plant(seed, PACKETS_PER_S).run(CLEAN_S)


def sample() -> Frames:
    """Ten seconds with a little of everything: polls, a scan and a write."""
    start_ns, random = (START_S + 2) * SECOND_NS, np.random.default_rng(0)
    scene = Scene(INTRUDER, HMI, PLCS[0], start_ns, 5, random)
    injected = [attacks.port_scan(scene).frames, attacks.rogue_write(scene).frames]
    return Frames.merge([*Plant(0, PACKETS_PER_S).run(10), *injected])


def attacked_run(seed: int) -> Iterator[Frames]:
    random = np.random.default_rng(seed)

    def scene(event: Event, plc: int, attacker: Node = INTRUDER) -> Scene:
        start_ns = (ATTACKED_START_S + event.start_s) * SECOND_NS + SECOND_NS // 10
        return Scene(attacker, HMI, PLCS[plc], start_ns, event.duration_s - 0.2, random)

    pump, limit = POINTS["Pump_5"], POINTS["Tank_8_high"]
    injected = [
        attacks.port_scan(scene(SCAN, 0)),
        attacks.one_write(scene(COMMAND, pump.plc), WRITE_COIL, pump.address, 0),
        attacks.man_in_the_middle(scene(POISONING, 1)),
        attacks.flood(scene(FLOOD, 0)),
        attacks.one_write(scene(SET_POINT, limit.plc, HMI), WRITE_REGISTER, limit.address, 6000),
    ]
    forgery = Sabotage("forged value", "Tank_7", FORGERY.start_s, FORGERY.duration_s, 300)
    plant = Plant(seed, PACKETS_PER_S, ATTACKED_START_S, [forgery])
    return attacks.inject(plant.run(ATTACKED_S), injected)
