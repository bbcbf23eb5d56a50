"""What a capture holds: hosts, conversations, devices, and how healthy the capture itself is."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from stillwell.core.addresses import AddressBook, mac_text
from stillwell.core.batches import Array, Frames
from stillwell.core.counters import Count, nested
from stillwell.core.events import iso_time
from stillwell.core.export import Export
from stillwell.core.tables import Index, fields
from stillwell.core.terms import (
    ACTIONS,
    APPS,
    MALFORMED,
    READ,
    REFUSED,
    REQUEST,
    SECOND_NS,
    protocol_name,
)
from stillwell.features.conversations import ends, is_upkeep
from stillwell.features.windows import Tally, Windower, Windows
from stillwell.ingest.apps import undecoded_name
from stillwell.ingest.decoder import Decoder

MAX_ENTRIES = 20_000  # in each list
PASSING = 3  # packets


def describe_table(export: Export) -> dict[str, Any]:
    return {
        "rows": len(export.ts_ns),
        "period_s": export.period_s,
        "start": iso_time(export.ts_ns[0] / SECOND_NS),
        "end": iso_time(export.ts_ns[-1] / SECOND_NS),
        "signals": [
            {
                "name": name,
                "readings": int(np.count_nonzero(~np.isnan(values))),
                "lowest": float(np.nanmin(values)),
                "highest": float(np.nanmax(values)),
                "mean": float(f"{np.nanmean(values):.6g}"),
            }
            for name, values in zip(export.names, export.values.T, strict=True)
        ],
        "events": [
            {"start": iso_time(event.start_s), "end": iso_time(event.end_s), "label": event.label}
            for event in export.events or []
        ],
    }


class _Totals(Counter[tuple[int, ...]]):
    """Counts by key, for `MAX_ENTRIES` keys. When it is full, those seen in passing make room."""

    is_complete, _refused = True, 0

    def add(self, tally: Tally, *columns: Array) -> None:
        counts = np.bincount(tally.cells["key"], tally.cells["count"], len(tally.keys))
        index = Index(*columns)
        keys = map(tuple, np.stack(columns, axis=1)[index.first].tolist())
        for key, count in zip(keys, index.sum(counts).tolist(), strict=True):
            if key in self or len(self) < MAX_ENTRIES:
                self[key] += int(count)
            else:
                self.is_complete, self._refused = False, self._refused + 1
        if self._refused > MAX_ENTRIES // 4:
            self._refused = 0
            for key in [key for key, count in self.items() if count <= PASSING]:
                del self[key]


class Inventory:
    def __init__(self, counters: Array, book: AddressBook) -> None:
        self.counters, self.book = counters, book
        self._senders, self._talks, self._messages, self._polls = (_Totals() for _ in range(4))
        self.seconds, self._bounds = 0, list[int]()

    @classmethod
    def of(cls, source: Iterable[Frames], max_gap_s: int) -> "Inventory":
        decoder = Decoder(max_gap_s=max_gap_s)
        inventory = cls(decoder.counters, decoder.book)
        for windows in Windower(decoder.counters).run(decoder.run(source)):
            inventory.add(windows)
        return inventory

    def add(self, windows: Windows) -> None:
        rows, accesses = windows.rows, windows.accesses
        self._senders.add(rows, *fields(rows.keys, "src src_mac"))
        self._talks.add(rows, *ends(rows.keys), *fields(rows.keys, "protocol port"))
        self._messages.add(
            accesses, *fields(accesses.keys, "server port unit app client action function outcome")
        )
        is_poll = (accesses.keys["action"] == READ) & (accesses.keys["outcome"] == REQUEST)
        polled = fields(accesses.keys, "server port unit client space address")
        self._polls.add(accesses, *(column * is_poll for column in polled))
        self.seconds += len(windows)
        seconds = self._bounds + windows.windows["second"].tolist()
        self._bounds = [min(seconds), max(seconds)]

    def report(self) -> dict[str, Any]:
        times = list(map(iso_time, self._bounds))
        start, end = times if times else (None, None)
        text = self.book.text
        apps = {(k[4], *k[:2]): APPS[k[3]] for k in self._messages if k[-1] != MALFORMED}
        return nested(self.counters) | {
            "start": start,
            "end": end,
            "seconds": self.seconds,
            "not_understood": self._not_understood(),
            "complete": all(t.is_complete for t in (self._senders, self._talks, self._messages)),
            "hosts": self._hosts(),
            "devices": self._devices(),
            "conversations": [
                {
                    "client": text(client),
                    "server": text(server),
                    "protocol": protocol_name(protocol),
                    "port": port,
                    "app": undecoded_name(protocol, port) or apps.get((client, server, port), ""),
                    "packets": packets,
                }
                for (client, server, protocol, port), packets in self._talks.most_common()
            ],
        }

    def _not_understood(self) -> float:
        """The share of packets that are broken, or neither upkeep nor in a decoded conversation."""
        decoded = {(key[4], *key[:2]) for key in self._messages if key[-1] < MALFORMED}
        talks, packets = np.array(list(self._talks)).reshape(-1, 4), list(self._talks.values())
        is_known = is_upkeep(*talks.T[2:]) | np.array(
            [(c, s, p) in decoded for c, s, _, p in self._talks], bool
        )
        lost = self.counters[[Count.CAPTURE_UNDECODABLE, Count.CAPTURE_UNKNOWN_LINK]].sum()
        return round(
            float((np.sum(packets, where=~is_known) + lost) / max(sum(packets) + lost, 1)), 4
        )

    def _hosts(self) -> list[dict[str, Any]]:
        hosts: dict[int, dict[str, Any]] = {}
        for (host, mac), packets in sorted(self._senders.items()):
            entry = hosts.setdefault(
                host, {"address": self.book.text(host), "macs": [], "packets": 0}
            )
            entry["macs"] += [mac_text(mac)] if mac else []
            entry["packets"] += packets
        return sorted(hosts.values(), key=lambda entry: -entry["packets"])

    def _devices(self) -> list[dict[str, Any]]:
        by_device = defaultdict(list)
        for key, count in sorted(self._messages.items()):
            if key[-1] < MALFORMED:
                by_device[key[:4]].append((*key[4:], count))
        devices, polls = [], Counter[tuple[int, ...]]()
        for key, count in self._polls.items():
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
