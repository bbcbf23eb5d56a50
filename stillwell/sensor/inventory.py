"""What a capture holds: hosts, conversations, devices, and how healthy the capture itself is."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from stillwell.core.addresses import mac_text
from stillwell.core.batches import Array, Frames
from stillwell.core.counters import nested
from stillwell.core.events import iso_time
from stillwell.core.export import Export
from stillwell.core.tables import Index, fields
from stillwell.core.terms import (
    ACTIONS,
    APPS,
    MALFORMED,
    REFUSED,
    REQUEST,
    SECOND_NS,
    protocol_name,
)
from stillwell.features.conversations import ends
from stillwell.features.windows import Tally, Windower, Windows
from stillwell.ingest.decoder import Decoder

MAX_ENTRIES = 20_000  # in each list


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
    """Counts by key, for the first `MAX_ENTRIES` keys."""

    is_complete = True

    def add(self, tally: Tally, *columns: Array) -> None:
        counts = np.bincount(tally.cells["key"], tally.cells["count"], len(tally.keys))
        index = Index(*columns)
        keys = map(tuple, np.stack(columns, axis=1)[index.first].tolist())
        for key, count in zip(keys, index.sum(counts).tolist(), strict=True):
            if key in self or len(self) < MAX_ENTRIES:
                self[key] += int(count)
            else:
                self.is_complete = False


class Inventory:
    def __init__(self, source: Iterable[Frames], max_gap_s: int) -> None:
        decoder = Decoder(max_gap_s=max_gap_s)
        self.counters, self._text = decoder.counters, decoder.book.text
        self._senders, self._talks, self._messages = _Totals(), _Totals(), _Totals()
        self._seconds, self._bounds = 0, list[int]()
        for windows in Windower(decoder.counters).run(decoder.run(source)):
            self._add(windows)

    def _add(self, windows: Windows) -> None:
        rows, accesses = windows.rows, windows.accesses
        self._senders.add(rows, *fields(rows.keys, "src src_mac"))
        self._talks.add(rows, *ends(rows.keys), *fields(rows.keys, "protocol port"))
        self._messages.add(
            accesses, *fields(accesses.keys, "server port unit app client action function outcome")
        )
        self._seconds += len(windows)
        seconds = self._bounds + windows.windows["second"].tolist()
        self._bounds = [min(seconds), max(seconds)]

    def report(self) -> dict[str, Any]:
        times = list(map(iso_time, self._bounds))
        start, end = times if times else (None, None)
        text = self._text
        return nested(self.counters) | {
            "start": start,
            "end": end,
            "seconds": self._seconds,
            "complete": all(t.is_complete for t in (self._senders, self._talks, self._messages)),
            "hosts": self._hosts(),
            "devices": self._devices(),
            "conversations": [
                {
                    "client": text(client),
                    "server": text(server),
                    "protocol": protocol_name(protocol),
                    "port": port,
                    "packets": packets,
                }
                for (client, server, protocol, port), packets in self._talks.most_common()
            ],
        }

    def _hosts(self) -> list[dict[str, Any]]:
        hosts: dict[int, dict[str, Any]] = {}
        for (host, mac), packets in sorted(self._senders.items()):
            entry = hosts.setdefault(host, {"address": self._text(host), "macs": [], "packets": 0})
            entry["macs"] += [mac_text(mac)] if mac else []
            entry["packets"] += packets
        return sorted(hosts.values(), key=lambda entry: -entry["packets"])

    def _devices(self) -> list[dict[str, Any]]:
        by_device = defaultdict(list)
        for key, count in sorted(self._messages.items()):
            if key[-1] != MALFORMED:
                by_device[key[:4]].append((*key[4:], count))
        devices = []
        for (server, port, unit, app), messages in by_device.items():
            requests = [message for message in messages if message[3] == REQUEST]
            clients = {
                name: list(
                    dict.fromkeys(self._text(m[0]) for m in requests if ACTIONS[m[1]] == name)
                )
                for name in ACTIONS[1:]
            }
            devices.append(
                {
                    "address": self._text(server),
                    "port": port,
                    "unit": unit,
                    "app": APPS[app],
                    "functions": sorted({function for _, _, function, _, _ in messages}),
                    "requests": sum(count for *_, count in requests),
                    "exceptions": sum(
                        count for *_, outcome, count in messages if outcome == REFUSED
                    ),
                    "clients": clients,
                }
            )
        return devices
