"""What a capture holds: hosts, conversations, devices, and how healthy the capture itself is."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from stillwell.core.addresses import AddressBook, mac_text
from stillwell.core.batches import Array, Frames
from stillwell.core.counters import Count, nested
from stillwell.core.events import iso_time
from stillwell.core.tables import Index, fields
from stillwell.core.terms import (
    ACTIONS,
    APPS,
    MALFORMED,
    READ,
    REFUSED,
    REQUEST,
    protocol_name,
)
from stillwell.features.conversations import ends, is_upkeep
from stillwell.features.windows import Windower, Windows
from stillwell.ingest.apps import undecoded_name
from stillwell.ingest.decoder import Decoder

MAX_ENTRIES = 20_000  # in each list
PASSING = 3  # packets

Counts = Counter[tuple[int, ...]]


class _Totals:
    """Counts by key, for `MAX_ENTRIES` keys. When it is full, those seen in passing make room."""

    def __init__(self, width: int) -> None:
        self.keys, self.counts = np.zeros((width, 0), np.int64), np.zeros(0, np.int64)
        self.is_complete, self._refused = True, 0
        self._index = Index(*self.keys)

    def add(self, counts: Array, *columns: Array) -> None:
        row = self._index.group_of(*columns)
        self.counts += np.bincount(row + 1, counts, len(self.counts) + 1)[1:].astype(np.int64)
        if not len(new := np.flatnonzero(row < 0)):
            return
        keys = np.array([column[new] for column in columns])
        index, room = Index(*keys), MAX_ENTRIES - len(self.counts)
        self.keys = np.hstack([self.keys, keys[:, index.first[:room]]])
        self.counts = np.append(self.counts, index.sum(counts[new])[:room].astype(np.int64))
        self._refused += max(len(index) - room, 0)
        self.is_complete &= len(index) <= room
        if self._refused > MAX_ENTRIES // 4:
            self._refused, is_kept = 0, self.counts > PASSING
            self.keys, self.counts = self.keys[:, is_kept], self.counts[is_kept]
        self._index = Index(*self.keys)

    def counter(self) -> Counts:
        """Once it has been full, those seen in passing are an arbitrary few, and are left out."""
        is_kept = (self.counts > PASSING) | self.is_complete
        keys = map(tuple, self.keys[:, is_kept].T.tolist())
        return Counter(dict(zip(keys, self.counts[is_kept].tolist(), strict=True)))


class Inventory:
    def __init__(self, counters: Array, book: AddressBook) -> None:
        self.counters, self.book = counters, book
        self._senders, self._talks, self._messages, self._polls = map(_Totals, (2, 4, 8, 6))
        self.seconds, self._bounds = 0, list[int]()

    @classmethod
    def of(cls, source: Iterable[Frames], max_gap_s: int) -> "Inventory":
        decoder = Decoder(max_gap_s=max_gap_s)
        inventory = cls(decoder.counters, decoder.book)
        for windows in Windower(decoder.counters).run(decoder.run_ahead(source)):
            inventory.add(windows)
        return inventory

    def add(self, windows: Windows) -> None:
        rows, accesses = windows.rows.keys, windows.accesses.keys
        packets, messages = (
            np.bincount(cells["key"], cells["count"], len(keys))
            for keys, cells in (windows.rows, windows.accesses)
        )
        self._senders.add(packets, *fields(rows, "src src_mac"))
        self._talks.add(packets, *ends(rows), *fields(rows, "protocol port"))
        self._messages.add(
            messages, *fields(accesses, "server port unit app client action function outcome")
        )
        is_poll = (accesses["action"] == READ) & (accesses["outcome"] == REQUEST)
        polled = fields(accesses[is_poll], "server port unit client space address")
        self._polls.add(messages[is_poll], *polled)
        self.seconds += len(windows)
        seconds = self._bounds + windows.windows["second"].tolist()
        self._bounds = [min(seconds), max(seconds)]

    def report(self) -> dict[str, Any]:
        times = list(map(iso_time, self._bounds))
        start, end = times if times else (None, None)
        text, talks, messages = (
            cache(self.book.text),
            self._talks.counter(),
            self._messages.counter(),
        )
        apps = {(k[4], *k[:2]): APPS[k[3]] for k in messages if k[-1] != MALFORMED}
        return nested(self.counters) | {
            "start": start,
            "end": end,
            "seconds": self.seconds,
            "not_understood": self._not_understood(),
            "complete": all(t.is_complete for t in (self._senders, self._talks, self._messages)),
            "hosts": self._hosts(),
            "devices": self._devices(messages),
            "conversations": [
                {
                    "client": text(client),
                    "server": text(server),
                    "protocol": protocol_name(protocol),
                    "port": port,
                    "app": undecoded_name(protocol, port) or apps.get((client, server, port), ""),
                    "packets": packets,
                }
                for (client, server, protocol, port), packets in talks.most_common()
            ],
        }

    def _not_understood(self) -> float:
        """The share of packets that are broken, or neither upkeep nor in a decoded conversation."""
        server, port, _, _, client, _, _, outcome = self._messages.keys
        decoded = Index(*np.array([client, server, port])[:, outcome < MALFORMED])
        (client, server, protocol, port), packets = self._talks.keys, self._talks.counts
        is_known = is_upkeep(protocol, port) | decoded.has(client, server, port)
        lost = self.counters[[Count.CAPTURE_UNDECODABLE, Count.CAPTURE_UNKNOWN_LINK]].sum()
        return round(
            float((np.sum(packets, where=~is_known) + lost) / max(packets.sum() + lost, 1)), 4
        )

    def _hosts(self) -> list[dict[str, Any]]:
        hosts: dict[int, dict[str, Any]] = {}
        for (host, mac), packets in sorted(self._senders.counter().items()):
            entry = hosts.setdefault(
                host, {"address": self.book.text(host), "macs": [], "packets": 0}
            )
            entry["macs"] += [mac_text(mac)] if mac else []
            entry["packets"] += packets
        return sorted(hosts.values(), key=lambda entry: -entry["packets"])

    def _devices(self, all_messages: Counts) -> list[dict[str, Any]]:
        by_device = defaultdict(list)
        for key, count in sorted(all_messages.items()):
            if key[-1] < MALFORMED:
                by_device[key[:4]].append((*key[4:], count))
        devices, polls = [], Counts()
        for key, count in self._polls.counter().items():
            polls[key[:3]] = max(polls[key[:3]], count)
        for (server, port, unit, app), messages in by_device.items():
            requests = [message for message in messages if message[3] == REQUEST]
            clients = {
                name: list(
                    dict.fromkeys(self.book.text(m[0]) for m in requests if ACTIONS[m[1]] == name)
                )
                for name in ACTIONS[1:]
            }
            devices.append(
                {
                    "address": self.book.text(server),
                    "port": port,
                    "unit": unit,
                    "app": APPS[app],
                    "functions": sorted({function for _, _, function, _, _ in messages}),
                    "requests": sum(count for *_, count in requests),
                    "exceptions": sum(
                        count for *_, outcome, count in messages if outcome == REFUSED
                    ),
                    "clients": clients,
                    "polled_every_s": round(self.seconds / most, 3)
                    if (most := polls[server, port, unit]) > 1
                    else None,
                }
            )
        return devices
