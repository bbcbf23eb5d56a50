"""The simulated plant's network: an HMI polling four PLCs, laid out like the WDT testbed."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array, Frames
from stillwell.core.terms import ARP_REPLY, ARP_REQUEST, MODBUS, SECOND_NS
from stillwell.ingest.protocols.modbus import READ_COILS, READ_HOLDING, WRITE_REGISTER
from stillwell.lab import dialects, modbus, wire
from stillwell.lab.process import HIGH_MARK, SET_POINTS, WASH_RATE, Process
from stillwell.lab.sabotage import Sabotage, Saboteur
from stillwell.lab.wire import BROADCAST_MAC, Connection, Node

UNIT = 1
START_S = 1_767_225_600  # 2026-01-01
TESTBED_PACKETS_PER_S = 2260

HMI = Node.at("192.0.2.20", 0x02_00_00_00_00_20)
PLCS = tuple(Node.at(f"192.0.2.{n}", 0x02_00_00_00_01_00 + n) for n in (18, 101, 102, 103))


class Point(NamedTuple):
    plc: int
    function: int
    address: int


def _points(plc: int, function: int, first: int, names: str) -> dict[str, Point]:
    return {name: Point(plc, function, first + n) for n, name in enumerate(names.split())}


POINTS = {
    **_points(0, READ_HOLDING, 1, "Tank_1 Tank_2 Tank_3 Tank_4 Tank_5"),
    **_points(0, READ_HOLDING, 10, "Tank_1_high"),
    **_points(0, READ_COILS, 20, "Pump_1 Pump_2 Pump_3 Pump_4"),
    **_points(0, READ_COILS, 39, "Valv_10 Valv_11 Valv_12 Valv_13 Valv_14 Valv_15"),
    **_points(0, READ_COILS, 46, "Valv_17 Valv_18"),
    **_points(0, READ_COILS, 49, "Valv_20"),
    **_points(1, READ_HOLDING, 1, "Tank_6"),
    **_points(2, READ_HOLDING, 1, "Tank_7 Flow_sensor_1 Filter_drop"),
    **_points(2, READ_HOLDING, 10, "Tank_7_high Wash_rate"),
    **_points(2, READ_COILS, 1, "Pump_5 Backwash"),
    **_points(3, READ_HOLDING, 1, "Tank_8 Flow_sensor_2 Flow_sensor_4"),
    **_points(3, READ_HOLDING, 10, "Tank_8_high"),
    **_points(3, READ_COILS, 1, "Pump_6 Valv_22"),
}
_TABLE = np.array(list(POINTS.values()))
_CHUNK_PACKETS = 50_000
_WRITE_EVERY_S, _ARP_EVERY_S = 90, 60
_WARM_UP_S = 600


class Plant:
    """Each point is read in a request of its own, as often as `packets_per_s` allows."""

    def __init__(
        self,
        seed: int,
        packets_per_s: float = TESTBED_PACKETS_PER_S,
        start_s: int = START_S,
        sabotage: Sequence[Sabotage] = (),
        is_daily: bool = False,
        app: int = MODBUS,
    ) -> None:
        self._app, self._port = app, dialects.PORTS[app]
        self._random = np.random.default_rng(seed)
        self._process = Process(self._random, start_s - _WARM_UP_S, is_daily)
        self._start_s, self._is_washing = start_s, False
        self._saboteur = Saboteur(sabotage, self._process)
        self.sabotaged = self._saboteur.done  # with the times at which each really took hold
        self._period_s = 2 * len(POINTS) / packets_per_s
        self._chunk_s = min(max(int(_CHUNK_PACKETS / packets_per_s), 1), 600)
        self._connections = [Connection(HMI, plc, self._port, self._random) for plc in PLCS]
        self._writes_made = 0
        for _ in range(_WARM_UP_S):
            self._process.step()

    def run(self, seconds: int) -> Iterator[Frames]:
        opening = [f for c in self._connections for f in c.open(self._start_s * SECOND_NS)]
        for first in range(0, seconds, self._chunk_s):
            frames, shown = [] if first else opening, []
            for second in range(first, min(first + self._chunk_s, seconds)):
                instruments = self._saboteur.step(second)
                shown.append([instruments[name] for name in POINTS])
                frames += self._now_and_then(second)
            values = np.clip(np.rint(shown), 0, 0xFFFF).astype(np.int64)
            for plc in range(len(PLCS)):
                frames += self._poll(plc, first, values)
            yield Frames.merge(frames)

    def _poll(self, plc: int, first: int, values: Array) -> list[Frames]:
        columns = np.flatnonzero(_TABLE[:, 0] == plc)
        slot_s = min(self._period_s / len(columns), 0.004)
        # Slot number n is point n % len(columns) of cycle n // len(columns).
        cycles = np.arange(first // self._period_s - 1, (first + len(values)) // self._period_s + 1)
        slots = np.arange(int(max(cycles[0], 0)) * len(columns), int(cycles[-1] + 1) * len(columns))
        due_s = 0.002 + slots // len(columns) * self._period_s + slots % len(columns) * slot_s
        is_due = (first <= due_s) & (due_s < first + len(values))
        slots, due_s = slots[is_due], due_s[is_due]
        column = columns[slots % len(columns)]
        asked_s = due_s + slot_s * self._random.uniform(0, 0.3, len(slots))
        answered_s = asked_s + slot_s * self._random.uniform(0.25, 0.6, len(slots))
        read = values[due_s.astype(int) - first, column, None]
        requests, responses = dialects.reads(
            self._app, slots, UNIT, _TABLE[column, 1], _TABLE[column, 2], read
        )
        return self._connections[plc].exchange(
            self._ns(asked_s), requests, self._ns(answered_s), responses
        )

    def _now_and_then(self, second: int) -> list[Frames]:
        """The HMI writes a set point, for an operator or a sequence, or refreshes its ARP cache."""
        write, refresh, fraction = self._random.random(3)
        orders = self._saboteur.orders.copy()
        if write < 1 / _WRITE_EVERY_S:
            name = SET_POINTS[self._writes_made % len(SET_POINTS)]
            self._writes_made += 1
            orders[name] = HIGH_MARK + 50 * int(self._random.integers(-6, 7))
        if self._process.is_washing != self._is_washing:
            self._is_washing = self._process.is_washing
            orders["Wash_rate"] = WASH_RATE * self._is_washing
        self._process.set_points |= orders
        frames = []
        for name, value in orders.items():
            exchange = dialects.writes(
                self._app, np.ones(1, int), UNIT, WRITE_REGISTER, POINTS[name].address, value
            )
            when = self._ns(np.array([second + 0.99 * fraction]))
            frames += modbus.session(
                HMI, PLCS[POINTS[name].plc], when, exchange, self._random, self._port
            )
        if refresh < 1 / _ARP_EVERY_S:
            plc, when = PLCS[second % len(PLCS)], self._ns(np.array([second + 0.5 * fraction]))
            frames.append(wire.arp(when, HMI, plc._replace(mac=BROADCAST_MAC), ARP_REQUEST))
            frames.append(wire.arp(when + 200_000, plc, HMI, ARP_REPLY))
        return frames

    def _ns(self, into_run_s: Array) -> Array:
        return self._start_s * SECOND_NS + np.rint(into_run_s * 1e6).astype(np.int64) * 1000
