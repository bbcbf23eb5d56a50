"""Attacks as frames to lay over any plant's traffic. Style and strength are drawn at random."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array, Frames
from stillwell.core.terms import (
    ACK,
    ARP_REPLY,
    ARP_REQUEST,
    ETHERNET_LINK,
    FIN,
    MODBUS,
    RST,
    SECOND_NS,
    SYN,
)
from stillwell.ingest.protocols.modbus import PORT, READ_HOLDING
from stillwell.lab import dialects, modbus, wire
from stillwell.lab.wire import BROADCAST_MAC, Node

_REPLY_NS = 100_000
_PROBED_PORTS = (21, 22, 23, 80, 102, 135, 139, 443, 445, 502, 3389, 4840, 8080, 20000, 44818)


class Scene(NamedTuple):
    """Who attacks which server, and when. `client` is that server's usual client."""

    attacker: Node
    client: Node
    server: Node
    start_ns: int
    duration_s: float
    random: np.random.Generator
    port: int = PORT
    unit: int = 1
    app: int = MODBUS

    def times(self, lowest_per_s: float, highest_per_s: float) -> Array:
        rate = np.exp(self.random.uniform(np.log(lowest_per_s), np.log(highest_per_s)))
        count = max(int(rate * self.duration_s), 1)
        return self.start_ns + (np.arange(count) * (1e6 / rate)).astype(np.int64) * 1000

    def client_ports(self, count: int) -> Array:
        return self.random.integers(32768, 65536, count)

    def neighbours(self, count: int) -> Array:
        """Addresses counted through the server's subnet."""
        addresses = np.tile(self.server.ip, (count, 1))
        addresses[:, -1] = np.arange(count) % 254 + 1
        return addresses


class Attack(NamedTuple):
    frames: Frames
    relay: Scene | None = None  # while it lasts, client and server talk through the attacker


def _attack(frames: Sequence[Frames], relay: Scene | None = None) -> Attack:
    return Attack(Frames.merge(frames), relay)


def port_scan(scene: Scene) -> Attack:
    attacker, server, random = scene.attacker, scene.server, scene.random
    times = scene.times(2, 1000)
    ports = random.integers(1, random.choice([1024, 10_000, 65_536]), len(times))
    pair = (scene.client_ports(len(times)), ports)
    style = random.integers(6)
    if style == 0:
        return _attack([wire.udp(times, attacker, server, pair, int(random.integers(64)))])
    probes = wire.tcp(times, attacker, server, pair, (SYN, SYN, SYN, FIN, ACK)[style - 1])
    return _attack([probes, wire.tcp(times + _REPLY_NS, server, attacker, pair[::-1], RST | ACK)])


def host_scan(scene: Scene) -> Attack:
    times, style = scene.times(10, 500), scene.random.integers(3)
    everyone = Node(scene.neighbours(len(times)), scene.server.mac if style else BROADCAST_MAC)
    if style == 0:
        return _attack([wire.arp(times, scene.attacker, everyone, ARP_REQUEST)])
    everyone.ip[:, -2] ^= 1  # the next subnet, with the server standing in for its router
    if style == 1:
        return _attack([wire.ping(times, scene.attacker, everyone, 8)])
    ports = (scene.client_ports(len(times)), int(scene.random.choice(_PROBED_PORTS)))
    return _attack([wire.tcp(times, scene.attacker, everyone, ports, SYN)])


def service_scan(scene: Scene) -> Attack:
    """Whole connections that draw a service out, as version detection does."""
    random, times = scene.random, scene.times(1, 50)
    port = int(random.choice([*_PROBED_PORTS, *random.integers(1024, 65536, 8)]))
    sizes = (2 ** random.uniform(2, 10.5, (2, len(times)))).astype(np.int64)
    exchange = (wire.Payloads.zeros(sizes[0]), wire.Payloads.zeros(sizes[1]))
    return _attack(modbus.session(scene.attacker, scene.server, times, exchange, random, port))


def flood(scene: Scene) -> Attack:
    attacker, server, random = scene.attacker, scene.server, scene.random
    times, style = scene.times(1200, 6000), random.integers(5)
    ports, size = (scene.client_ports(len(times)), scene.port), int(2 ** random.uniform(3, 9))
    if style == 0:
        return _attack([wire.udp(times, attacker, server, ports, size)])
    if style == 1:
        replies = wire.ping(times + _REPLY_NS, server, attacker, size, is_reply=True)
        return _attack([wire.ping(times, attacker, server, size), replies])
    if style == 2:
        values = np.zeros((len(times), 1), np.int64)
        exchange = dialects.reads(
            scene.app, np.arange(len(times)), scene.unit, READ_HOLDING, 1, values
        )
        return _attack(modbus.session(attacker, server, times, exchange, random, scene.port))
    if style == 3:
        addresses = random.integers(1, 224, (len(times), server.ip.shape[-1]), np.uint8)
        attacker = attacker._replace(ip=addresses)
    replies = wire.tcp(times + _REPLY_NS, server, attacker, ports[::-1], SYN | ACK)
    return _attack([wire.tcp(times, attacker, server, ports, SYN), replies])


def man_in_the_middle(scene: Scene) -> Attack:
    times, operation = scene.times(0.5, 5), int(scene.random.choice([ARP_REPLY, ARP_REQUEST]))
    lies = [
        wire.arp(times, one._replace(mac=scene.attacker.mac), other, operation)
        for one, other in ((scene.client, scene.server), (scene.server, scene.client))
    ]
    return _attack(lies, scene)


def rogue_read(scene: Scene) -> Attack:
    times, function = scene.times(0.5, 100), int(scene.random.integers(1, 5))
    count = int(2 ** scene.random.uniform(0, 6.9)) if function >= READ_HOLDING else 1
    ids, values = np.arange(len(times)), np.zeros((len(times), count), np.int64)
    return _speak(
        scene, times, dialects.reads(scene.app, ids, scene.unit, function, ids * count, values)
    )


def rogue_write(scene: Scene) -> Attack:
    times = scene.times(0.01, 20)
    function, (address, value) = (
        int(scene.random.choice(modbus.WRITES)),
        scene.random.integers(64, size=2),
    )
    return _speak(
        scene,
        times,
        dialects.writes(scene.app, np.arange(len(times)), scene.unit, function, address, value),
    )


def one_write(scene: Scene, function: int, address: int, value: int) -> Attack:
    exchange = dialects.writes(scene.app, np.ones(1, int), scene.unit, function, address, value)
    when = np.array([scene.start_ns])
    return _attack(
        modbus.session(scene.attacker, scene.server, when, exchange, scene.random, scene.port)
    )


def _speak(scene: Scene, times: Array, exchange: wire.Exchange) -> Attack:
    exchange = (
        modbus.refused(exchange)
        if scene.random.random() < 0.3 and scene.app == MODBUS
        else exchange
    )
    ends = (scene.attacker, scene.server)
    return _attack(modbus.session(*ends, times, exchange, scene.random, scene.port))


# By the name of the class that they teach.
INJECTORS: dict[str, tuple[Callable[[Scene], Attack], ...]] = {
    "scan": (port_scan, host_scan, service_scan),
    "flood": (flood,),
    "man in the middle": (man_in_the_middle,),
    "rogue read": (rogue_read,),
    "rogue write": (rogue_write,),
}


def inject(batches: Iterable[Frames], attacks: Sequence[Attack]) -> Iterator[Frames]:
    """The frames of `batches` with the attacks laid over them."""
    done = [0] * len(attacks)
    for frames in batches:
        parts, until_ns = [], frames.records["ts_ns"].max(initial=0)
        for number, (injected, relay) in enumerate(attacks):
            due = int(np.searchsorted(injected.records["ts_ns"], until_ns, "right"))
            parts.append(injected.take(slice(done[number], due)))
            done[number] = max(due, done[number])
            frames = _relayed(frames, relay) if relay else frames
        yield Frames.merge([frames, *parts])


def _relayed(frames: Frames, scene: Scene) -> Frames:
    """Each frame between the victims goes to the attacker, who sends it on."""
    records = frames.records
    into_s = (records["ts_ns"] - scene.start_ns) / SECOND_NS
    is_ethernet = (records["link"] == ETHERNET_LINK) & (records["captured"] >= 14)
    chosen = np.flatnonzero(is_ethernet & (into_s > 0) & (into_s < scene.duration_s))
    macs = frames.data[records["offset"][chosen, None] + np.arange(12)]
    pair = np.concatenate([wire.big(scene.client.mac, 6), wire.big(scene.server.mac, 6)])
    chosen = chosen[(macs == pair).all(1) | (macs == np.roll(pair, 6)).all(1)]
    diverted, forwarded = frames.take(chosen), frames.take(chosen)
    forwarded.records["ts_ns"] += _REPLY_NS
    for copy, at in ((diverted, 0), (forwarded, 6)):
        copy.data[copy.records["offset"][:, None] + at + np.arange(6)] = wire.big(
            scene.attacker.mac, 6
        )
    return Frames.merge([Frames(frames.data, np.delete(records, chosen)), diverted, forwarded])
