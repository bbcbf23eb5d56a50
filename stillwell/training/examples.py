"""Labelled rows for the classifier, from attacks injected into the user's own clean traffic."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stillwell.core.addresses import FAMILY, IPV4, IPV6
from stillwell.core.batches import Array, Frames
from stillwell.core.errors import StillwellError
from stillwell.core.tables import Index, fields
from stillwell.core.terms import SECOND_NS, TCP
from stillwell.detectors.rules_traffic import SCAN_FAN_OUT
from stillwell.features.conversations import NEW, is_upkeep
from stillwell.features.extractor import Extractor, Features
from stillwell.features.known import Known, Layout
from stillwell.features.rows import CLASSES, NORMAL
from stillwell.features.tally import ROW
from stillwell.features.windows import Windows
from stillwell.ingest.clock import DEFAULT_MAX_GAP_S
from stillwell.lab import everyday
from stillwell.lab.attacks import INJECTORS, Attack, Scene, inject
from stillwell.lab.wire import Node
from stillwell.sensor.pipeline import capture_stages

ROUNDS = 48
ATTACK_S = 3.0
_ROW_KEY = " ".join((ROW.names or ())[:-1])
_SPEEDS = (0.1, 2.5)  # polling slows down and speeds up without being an attack


class Examples(NamedTuple):
    rows: Array
    label: Array
    second: Array  # when the excerpt that each came from starts


class Cast:
    """Picks the hosts of a scene from the baseline."""

    def __init__(self, known: Known, random: np.random.Generator) -> None:
        self._known, self._random = known, random
        talks = known.conversations
        talks = talks[np.isin(talks["client"] & FAMILY, (IPV4, IPV6))]
        if not len(talks):
            raise StillwellError("too little traffic to learn from: none of it is IP")
        is_unicast = known.host_index.has(talks["server"]) & ~is_upkeep(
            *fields(talks, "protocol port")
        )
        worth = 0.01 + is_unicast * (1 + (talks["protocol"] == TCP) + 8 * (talks["app"] > 0))
        self._talks, self._odds = talks, worth / worth.sum()

    def scene(self, start_ns: int, by_known_host: bool) -> Scene:
        random = self._random
        talk = self._talks[random.choice(len(self._talks), p=self._odds)]
        client, server = self._node(talk["client"]), self._node(talk["server"])
        hosts = self._known.hosts
        hosts = hosts[(hosts & FAMILY == talk["client"] & FAMILY) & (hosts != talk["server"])]
        stranger = Node(server.ip.copy(), 0x02_00_00_00_00_00 + int(random.integers(1 << 32)))
        stranger.ip[-2:] = random.integers(1, 255, 2)
        attacker = self._node(random.choice(hosts)) if by_known_host and len(hosts) else stranger
        scene = Scene(attacker, client, server, start_ns, ATTACK_S, random)
        return (
            scene._replace(port=int(talk["port"]))
            if talk["protocol"] == TCP and talk["port"] > 0
            else scene
        )

    def _node(self, host: int) -> Node:
        macs = self._known.bindings["mac"][self._known.bindings["host"] == host]
        return Node.at(self._known.book.text(host), int(macs[0]) if len(macs) else 0)


def make_examples(excerpts: list[Frames], known: Known, layout: Layout, seed: int) -> Examples:
    random = np.random.default_rng(seed)
    cast, found = Cast(known, random), []
    for number in range(ROUNDS):
        excerpt = excerpts[number * len(excerpts) // ROUNDS]
        second = excerpt.records["ts_ns"][0] // SECOND_NS
        for label, rows in _round(excerpt, cast, known, layout, random):
            found.append((rows, np.full(len(rows), label), np.full(len(rows), second)))
    return Examples(*map(np.concatenate, zip(*found, strict=True)))


def _round(
    excerpt: Frames, cast: Cast, known: Known, layout: Layout, random: np.random.Generator
) -> Iterator[tuple[int, Array]]:
    """One attack of each class and some harmless changes, each alone on the same excerpt."""
    times = excerpt.records["ts_ns"]
    start_ns = int(random.choice(times[: len(times) // 2 + 1])) - 1000
    end = Frames.tick(max(times[-1], start_ns + int(ATTACK_S + 1) * SECOND_NS))

    def features(frames: Frames, *attacks: Attack) -> Features:
        decoder, windower = capture_stages(known, DEFAULT_MAX_GAP_S, max_windows=256)
        traffic = decoder.run(inject([Frames.merge([frames, end])], attacks))
        return Extractor(known, layout).extract(Windows.join(list(windower.run(traffic))))

    clean = Index(*_identity(features(excerpt)))
    for name, injectors in INJECTORS.items():
        scene = cast.scene(start_ns, by_known_host=random.random() < 0.6)
        attacked = features(excerpt, injectors[random.integers(len(injectors))](scene))
        is_injected = ~clean.has(*_identity(attacked))
        yield CLASSES.index(name), _rows(attacked, is_injected & _is_telltale(attacked))
        yield NORMAL, _rows(attacked, ~is_injected & ~_is_telltale(attacked))

    scene = cast.scene(start_ns, by_known_host=True)
    paced = excerpt.take(slice(None))
    paced.records["ts_ns"] = times[0] + ((times - times[0]) / random.uniform(*_SPEEDS)).astype(
        np.int64
    )
    harmless = features(paced, everyday.upkeep(scene), everyday.reconnections(scene))
    yield NORMAL, _rows(harmless, ~_is_telltale(harmless))


def _identity(features: Features) -> list[Array]:
    keys, cells = features.windows.rows
    second = features.windows.windows["second"][cells["window"]]
    return [second, cells["count"], *fields(keys[cells["key"]], _ROW_KEY)]


def _is_telltale(features: Features) -> Array:
    """Which cells depart from the baseline at all.

    The handshake before a trusted host's rogue write is just a handshake. Labelling it an attack
    would teach the classifier to fear reconnections.
    """
    standing, sums = features.standing, features.sums
    by_key = (standing.standing == NEW) | standing.is_spoofed | standing.is_diverted
    by_sum = (sums.packets >= sums.max_packets) | (sums.fan_out >= SCAN_FAN_OUT)
    key = features.windows.rows.cells["key"]
    return (by_key | standing.is_new_function)[key] | by_sum[sums.cells.numbers]


def _rows(features: Features, is_chosen: Array) -> Array:
    rows = features.rows
    return rows.distinct[np.unique(rows.row[is_chosen[rows.cell]])]
