"""Labelled rows for the classifier, from attacks injected into the user's own clean traffic."""

from typing import NamedTuple

import numpy as np

from stillwell.core.addresses import FAMILY, IPV4, IPV6
from stillwell.core.batches import Array, Frames
from stillwell.core.errors import StillwellError
from stillwell.core.tables import Index, fields
from stillwell.core.terms import MODBUS, SECOND_NS, TCP
from stillwell.detectors.rules_traffic import SCAN_FAN_OUT
from stillwell.features.cells import ROW
from stillwell.features.conversations import HOUSEKEEPING, NEW, is_upkeep
from stillwell.features.extractor import Extractor, Features
from stillwell.features.known import Known
from stillwell.features.layout import Layout
from stillwell.features.rows import CLASSES, NORMAL
from stillwell.features.windows import Windows
from stillwell.ingest.clock import DEFAULT_MAX_GAP_S
from stillwell.lab import dialects, everyday
from stillwell.lab.attacks import INJECTORS, Attack, Scene, inject
from stillwell.lab.wire import Node
from stillwell.sensor.pipeline import capture_stages
from stillwell.training.trials import Trial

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
        self._talks, self._odds = talks, worth
        self.targets = np.unique(talks["server"][is_unicast])

    def scene(self, start_ns: int, by_known_host: bool, target: int | None = None) -> Scene:
        random, odds = (
            self._random,
            self._odds * (target is None or self._talks["server"] == target),
        )
        talk = self._talks[random.choice(len(self._talks), p=odds / odds.sum())]
        client, server = self._node(talk["client"]), self._node(talk["server"])
        hosts = self._known.hosts
        hosts = hosts[(hosts & FAMILY == talk["client"] & FAMILY) & (hosts != talk["server"])]
        stranger = Node(server.ip.copy(), 0x02_00_00_00_00_00 + int(random.integers(1 << 32)))
        stranger.ip[-2:] = random.integers(1, 255, 2)
        attacker = self._node(random.choice(hosts)) if by_known_host and len(hosts) else stranger
        scene = Scene(attacker, client, server, start_ns, ATTACK_S, random)
        app = int(talk["app"]) if talk["app"] in dialects.PORTS else MODBUS
        return (
            scene._replace(port=int(talk["port"]), app=app)
            if talk["protocol"] == TCP and talk["port"] > 0
            else scene
        )

    def _node(self, host: int) -> Node:
        macs = self._known.bindings["mac"][self._known.bindings["host"] == host]
        return Node.at(self._known.book.text(host), int(macs[0]) if len(macs) else 0)


def windows_with(known: Known, frames: Frames, *attacks: Attack) -> Windows:
    """An excerpt with attacks laid over it, and time enough after it for them to end."""
    ends = [part.records["ts_ns"].max(initial=0) for part in (frames, *(a.frames for a in attacks))]
    decoder, windower = capture_stages(known, DEFAULT_MAX_GAP_S, max_windows=256)
    traffic = decoder.run(
        inject([Frames.merge([frames, Frames.tick(max(ends) + SECOND_NS)])], attacks)
    )
    return Windows.join(list(windower.run(traffic)))


def attack_start_ns(excerpt: Frames, random: np.random.Generator) -> int:
    times = excerpt.records["ts_ns"]
    return int(random.choice(times[: len(times) // 2 + 1])) - 1000


def network_trial(kind: str, windows: Windows, scene: Scene) -> Trial:
    start = int(np.searchsorted(windows.windows["second"], scene.start_ns // SECOND_NS))
    return Trial(kind, windows.between(0, start + int(scene.duration_s) + 1), start)


def make_examples(
    excerpts: list[Frames], known: Known, layout: Layout, seed: int
) -> tuple[Examples, list[Trial]]:
    """Each round has one attack of each class and some harmless changes, each alone."""
    random, extractor = np.random.default_rng(seed), Extractor(known, layout)
    cast, found, trials = Cast(known, random), [], []
    for number in range(ROUNDS):
        excerpt = excerpts[number * len(excerpts) // ROUNDS]
        start_ns, lessons = attack_start_ns(excerpt, random), []
        clean = Index(*_identity(windows_with(known, excerpt)))
        for name, injectors in INJECTORS.items():
            scene = cast.scene(start_ns, by_known_host=random.random() < 0.6)
            attack = injectors[random.integers(len(injectors))](scene)
            attacked = extractor.extract(windows_with(known, excerpt, attack))
            is_injected, is_telltale = (
                ~clean.has(*_identity(attacked.windows)),
                _is_telltale(attacked),
            )
            lessons.append((CLASSES.index(name), _rows(attacked, is_injected & is_telltale)))
            lessons.append((NORMAL, _rows(attacked, ~is_injected & ~is_telltale)))
            trials.append(network_trial(name, attacked.windows, scene))
        harmless = extractor.extract(
            _harmless(excerpt, cast.scene(start_ns, by_known_host=True), known)
        )
        lessons.append((NORMAL, _rows(harmless, ~_is_telltale(harmless))))
        second = excerpt.records["ts_ns"][0] // SECOND_NS
        found += [
            (rows, np.full(len(rows), label), np.full(len(rows), second)) for label, rows in lessons
        ]
    return Examples(*map(np.concatenate, zip(*found, strict=True))), trials


def _harmless(excerpt: Frames, scene: Scene, known: Known) -> Windows:
    paced, times = excerpt.take(slice(None)), excerpt.records["ts_ns"]
    paced.records["ts_ns"] = times[0] + (
        (times - times[0]) / scene.random.uniform(*_SPEEDS)
    ).astype(np.int64)
    return windows_with(known, paced, everyday.upkeep(scene), everyday.reconnections(scene))


def departing_rows(features: Features) -> tuple[Array, Array]:
    """The distinct rows that plainly depart from the baseline, and those of new housekeeping."""
    is_telltale, key = _is_telltale(features), features.windows.rows.cells["key"]
    is_housekeeping = (features.standing.standing == HOUSEKEEPING)[key] & ~is_telltale
    return _rows(features, is_telltale), _rows(features, is_housekeeping)


def _identity(windows: Windows) -> list[Array]:
    keys, cells = windows.rows
    second = windows.windows["second"][cells["window"]]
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
