"""Harmless things that a short capture may not happen to hold, so the classifier is shown them."""

import numpy as np

from stillwell.core.batches import Frames
from stillwell.core.terms import ACK, ARP_REPLY, ARP_REQUEST, FIN, RST
from stillwell.lab import wire
from stillwell.lab.attacks import Attack, Scene
from stillwell.lab.wire import BROADCAST_MAC, Connection, Node


def upkeep(scene: Scene) -> Attack:
    """A known host, in the attacker's place, looks up its neighbours and announces itself."""
    host, random, times = scene.attacker, scene.random, scene.times(0.5, 8)
    absent = Node(scene.neighbours(254)[random.integers(254)], BROADCAST_MAC)
    everyone = Node(np.full_like(host.ip, 255), BROADCAST_MAC)
    port, size = (
        int(random.choice([67, 123, 137, 138, 1900, 5353])),
        int(2 ** random.uniform(5, 10)),
    )
    frames = [
        wire.arp(times, host, scene.server._replace(mac=BROADCAST_MAC), ARP_REQUEST),
        wire.arp(times + 1000, host, scene.client, ARP_REQUEST),
        wire.arp(times + 200_000, scene.server, host, ARP_REPLY),
        wire.arp(times, host, absent, ARP_REQUEST),
        wire.udp(times, host, everyone, (port, port), size),
        wire.udp(times, host, scene.server, (port, port), size),
    ]
    return Attack(Frames.merge(frames))


def reconnections(scene: Scene) -> Attack:
    """The usual client connects again, and hangs up in one way or another."""
    frames = []
    for ts_ns in scene.times(0.5, 8)[:12]:
        connection = Connection(scene.client, scene.server, scene.port, scene.random)
        endings = [(FIN | ACK, FIN | ACK, ACK), (ACK, ACK, RST), (ACK, RST | ACK)]
        frames += connection.open(ts_ns)
        frames += connection.close(ts_ns + 2_000_000, endings[scene.random.integers(3)])
    return Attack(Frames.merge(frames))
