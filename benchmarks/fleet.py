"""Simulated plants of any size, and the office traffic and floods that may share their wire."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array, Frames
from stillwell.core.terms import ACK, FIN, PSH, SECOND_NS, SYN
from stillwell.ingest.protocols.modbus import PORT, READ_HOLDING
from stillwell.lab import modbus, wire
from stillwell.lab.plant import START_S
from stillwell.lab.wire import Exchange, Node, Payloads

_CHUNK_VALUES, _STEP_NS = 1 << 20, 150_000
_GATEWAY_MAC = 0x02_00_00_00_FF_FF


def nodes(network: int, numbers: Array | int) -> Node:
    """Hosts of 10.`network`.0.0/16."""
    address = (10 << 24) + (network << 16) + 1 + np.asarray(numbers)
    return Node(wire.big(address, 4), 0x02_00_00_00_00_00 + address)


class Stations:
    """Each has a tank, a pump and ten registers, of which seven keep changing."""

    def __init__(self, count: int, random: np.random.Generator) -> None:
        built = np.random.default_rng(0)  # the same plant, whatever the seed
        self._usual = built.uniform(6, 14, count)
        self._rate = self._usual * built.uniform(2, 3, count)
        self._random, self._demand = random, self._usual.copy()
        self._level, self._is_on = random.uniform(1200, 3000, count), random.random(count) < 0.4
        self._total = random.uniform(0, 65536, count)

    def run(self, seconds: int) -> Array:
        """`[second, register]`."""
        noise = self._random.normal(size=(6, seconds, len(self._level)))
        level, is_on, demand = np.empty((3, *noise.shape[1:]))
        for second in range(seconds):
            self._is_on = self._level < np.where(self._is_on, 3000, 1200)
            self._demand += (self._usual - self._demand) / 120 + 0.1 * noise[0, second]
            self._level += self._rate * self._is_on - self._demand
            level[second], is_on[second], demand[second] = self._level, self._is_on, self._demand
        total = self._total + np.cumsum(demand, axis=0)
        self._total = total[-1]
        registers = (
            *(level + 2 * noise[1], is_on, is_on * (100 * self._rate + 12 * noise[2])),
            *(100 * demand + 12 * noise[3], 500 + level / 4 + 3 * noise[4], 150 + 2 * noise[5]),
            *(total % 65536, 0 * level + 3000, 0 * level + 1200, 0 * level),
        )
        return np.stack(registers, -1).reshape(seconds, -1).clip(0, 0xFFFF).astype(np.int64)


class Fleet(NamedTuple):
    """One master that reads each device's registers in one request."""

    devices: int
    registers: int
    period_s: float
    reconnects: bool = False

    def run(self, seed: int, seconds: int) -> Iterator[Frames]:
        random, width = np.random.default_rng(seed), self.devices * self.registers
        stations, master = Stations(-(-width // 10), random), nodes(0, 0)
        chunk_s = int(np.clip(_CHUNK_VALUES * min(self.period_s, 1) // width, 1, 3600))
        own = np.arange(self.devices)
        if not self.reconnects:
            start_ns = np.full(self.devices, START_S * SECOND_NS)
            yield Frames.merge(_opening(start_ns, master, nodes(1, own), (50_000 + own, PORT)))
        for first in range(0, seconds, chunk_s):
            shown = stations.run(min(chunk_s, seconds - first))[:, :width]
            polls = np.arange(*np.ceil(np.array([first, first + len(shown)]) / self.period_s))
            poll, device = (a.ravel() for a in np.meshgrid(polls.astype(int), own, indexing="ij"))
            second = np.minimum((poll * self.period_s).astype(int) - first, len(shown) - 1)
            values = shown.reshape(len(shown), self.devices, -1)[second, device]
            turn = (device + random.uniform(0.2, 0.5, len(poll))) / self.devices
            due_s = 0.002 + poll * self.period_s + 0.8 * turn * min(self.period_s, 1)
            ts_ns = START_S * SECOND_NS + (due_s * 1e6).astype(np.int64) * 1000
            exchange = modbus.reads(poll, 1, READ_HOLDING, 0, values)
            ends = (master, nodes(1, device))
            if self.reconnects:
                ports = (32_768 + (poll * self.devices + device) % 28_000, PORT)
                yield Frames.merge(_session(ts_ns, *ends, ports, exchange, 1))
            else:
                yield Frames.merge(_turn(ts_ns, *ends, (50_000 + device, PORT), exchange, poll))


Ports = tuple[wire.Numbers, wire.Numbers]


def _opening(ts_ns: Array, client: Node, server: Node, ports: Ports) -> list[Frames]:
    return [
        wire.tcp(ts_ns, client, server, ports, SYN),
        wire.tcp(ts_ns + _STEP_NS, server, client, ports[::-1], SYN | ACK, 0, 1),
        wire.tcp(ts_ns + 2 * _STEP_NS, client, server, ports, ACK, 1, 1),
    ]


def _turn(
    ts_ns: Array, client: Node, server: Node, ports: Ports, exchange: Exchange, done: wire.Numbers
) -> list[Frames]:
    """A request and its response, after `done` others of the same sizes."""
    request, response = exchange
    sent, received = 1 + done * request.lengths, 1 + done * response.lengths
    answer = (PSH | ACK, received, sent + request.lengths, response)
    return [
        wire.tcp(ts_ns, client, server, ports, PSH | ACK, sent, received, request),
        wire.tcp(ts_ns + _STEP_NS, server, client, ports[::-1], *answer),
    ]


def _session(
    ts_ns: Array, client: Node, server: Node, ports: Ports, exchange: Exchange, turns: int
) -> list[Frames]:
    frames = _opening(ts_ns, client, server, ports)
    for done in range(turns):
        frames += _turn(ts_ns + (3 + 2 * done) * _STEP_NS, client, server, ports, exchange, done)
    sent, received = (1 + turns * part.lengths for part in exchange)
    end_ns = ts_ns + (3 + 2 * turns) * _STEP_NS
    return [
        *frames,
        wire.tcp(end_ns, client, server, ports, FIN | ACK, sent, received),
        wire.tcp(end_ns + _STEP_NS, server, client, ports[::-1], FIN | ACK, received, sent + 1),
        wire.tcp(end_ns + 2 * _STEP_NS, client, server, ports, ACK, sent + 1, received + 1),
    ]


def _times(frames: Frames, per_s: float, random: np.random.Generator) -> Array:
    first_ns, last_ns = frames.records["ts_ns"][[0, -1]]
    count = round(per_s * (last_ns - first_ns) / SECOND_NS)
    return random.integers(first_ns // 1000, last_ns // 1000 + 1, count) * 1000


def with_office(plant: Iterator[Frames], habits: int, seed: int) -> Iterator[Frames]:
    """60 desks look up and call `habits` servers each, 100 times a second, in 28 packets a call."""
    random = np.random.default_rng([seed, 1])
    for frames in plant:
        parts = [frames]
        for ts_ns in np.array_split(_times(frames, 100, random), 16):
            desk, count = random.integers(60, size=len(ts_ns)), len(ts_ns)
            odds = np.arange(1, habits + 1) ** -1.5
            server = (7 * desk + random.choice(habits, count, p=odds / odds.sum())) % 200
            desks, servers = nodes(2, desk), nodes(3, server)._replace(mac=_GATEWAY_MAC)
            ports = random.integers(32_768, 65_536, count)
            exchange = [_noise(random.integers(40, most, count), random) for most in (400, 1460)]
            parts += [
                wire.udp(ts_ns, desks, nodes(4, 0), (ports, 53), 40),
                wire.udp(ts_ns + _STEP_NS, nodes(4, 0), desks, (53, ports), 90),
                *_session(ts_ns + 2 * _STEP_NS, desks, servers, (ports, 443), tuple(exchange), 10),
            ]
        yield Frames.merge(parts)


def _noise(lengths: Array, random: np.random.Generator) -> Payloads:
    octets = random.integers(256, size=(len(lengths), lengths.max(initial=0)), dtype=np.uint8)
    return Payloads(octets * (np.arange(octets.shape[1]) < lengths[:, None]), lengths)


def with_flood(plant: Iterator[Frames], target: Node, per_s: float, seed: int) -> Iterator[Frames]:
    """SYNs, datagrams and Modbus reads in equal parts, each from an address of its own."""
    random = np.random.default_rng([seed, 2])
    for frames in plant:
        parts = [frames]
        for style, ts_ns in enumerate(np.array_split(_times(frames, per_s, random), 3)):
            count = len(ts_ns)
            sources = Node(random.integers(11, 224, (count, 4), np.uint8), _GATEWAY_MAC)
            ends = (ts_ns, sources, target, (random.integers(1024, 65_536, count), PORT))
            if style == 0:
                parts.append(wire.tcp(*ends, SYN))
            elif style == 1:
                parts.append(wire.udp(*ends, 32))
            else:
                reads = modbus.reads(
                    np.arange(count), 1, READ_HOLDING, 1, np.zeros((count, 1), int)
                )
                parts.append(wire.tcp(*ends, PSH | ACK, 1, 1, reads[0]))
        yield Frames.merge(parts)
