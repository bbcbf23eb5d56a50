"""`stillwell inspect`."""

import json
import sys
from pathlib import Path
from typing import Any

from stillwell.cli.reading import check_undamaged, reading, warn_of_blind_spots
from stillwell.cli.terminal import console, table
from stillwell.ingest.files import Captures
from stillwell.sensor.inventory import MAX_ENTRIES, Inventory
from stillwell.sensor.settings import Settings

_MOST_ROWS = 40


def run_inspect(inputs: list[Path], as_json: bool, settings: Settings) -> None:
    captures = Captures(inputs)
    with reading(captures, "Reading", needs_packets=False) as frames:
        inventory = Inventory(frames, settings.max_gap_s)
    if as_json:
        print(json.dumps(inventory.report(), indent=2))
    else:
        _show(inventory.report())
    warn_of_blind_spots(captures, inventory.counters)
    check_undamaged(captures)


def _show(report: dict[str, Any]) -> None:
    out = console(sys.stdout)
    span = f" from {report['start']} to {report['end']}" if report["start"] else ""
    out.print(f"{report['packets']:,} packets in {report['seconds']:,} s{span}")
    devices = [
        (
            *(f"{device['address']} port {device['port']} unit {device['unit']}", device["app"]),
            *(device["functions"], device["requests"], device["exceptions"]),
            *(device["clients"]["read"], device["clients"]["write"]),
        )
        for device in report["devices"]
    ]
    talks = [
        (
            talk["client"],
            talk["server"],
            f"{talk['protocol']} {talk['port'] or ''}",
            talk["packets"],
        )
        for talk in report["conversations"]
    ]
    counts = [
        (f"{group} {name}".replace("_", " "), count)
        for group, named in report.items()
        if isinstance(named, dict)
        for name, count in named.items()
        if count
    ]
    sections: list[tuple[str, str, list[Any]]] = [
        ("Hosts", "Address,MAC,Packets sent", [tuple(host.values()) for host in report["hosts"]]),
        ("Devices", "Device,Speaks,Functions,Requests,Exceptions,Read by,Written by", devices),
        ("Conversations", "Client,Server,Service,Packets", talks),
        ("Capture health", "Counter,Count", counts),
    ]
    for title, headers, rows in sections:
        if rows:
            out.print("", table(title, headers.split(","), rows[:_MOST_ROWS]))
        if len(rows) > _MOST_ROWS:
            out.print(f"and {len(rows) - _MOST_ROWS:,} more; --json lists them")
    if not report["complete"]:
        out.print(f"\nEach list stops at its first {MAX_ENTRIES:,} entries.")
