"""`stillwell inspect`."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from stillwell.cli.reading import reading
from stillwell.cli.terminal import console, say, table
from stillwell.core.events import iso_time
from stillwell.core.export import Export
from stillwell.core.terms import SECOND_NS
from stillwell.sensor.inventory import MAX_ENTRIES, Inventory
from stillwell.sensor.playback import open_inputs
from stillwell.sensor.settings import Settings

_MOST_ROWS = 40


def run_inspect(paths: list[Path], as_json: bool, settings: Settings) -> None:
    inputs = open_inputs(paths, settings)
    with reading(inputs, "Reading", needs_packets=False) as frames:
        inventory = Inventory.of(frames, settings.max_gap_s)
    described = {"table": _describe_table(inputs.export)} if inputs.export else {}
    if as_json:
        print(json.dumps(inventory.report() | described, indent=2))
    else:
        if inputs.has_packets:
            _show(inventory.report())
        if described:
            _show_table(described["table"])
    inputs.warn_of_blind_spots(inventory.counters, say)
    inputs.check_undamaged()


def _describe_table(export: Export) -> dict[str, Any]:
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


def _show_table(report: dict[str, Any]) -> None:
    out, period = (
        console(sys.stdout),
        f", {report['period_s']:,} s apart," if report["period_s"] else "",
    )
    out.print(f"{report['rows']:,} rows{period} from {report['start']} to {report['end']}")
    signals = [tuple(signal.values()) for signal in report["signals"]]
    _section("Signals", "Name,Readings,Lowest,Highest,Mean", signals)
    _section(
        "Labelled events", "Start,End,Label", [tuple(event.values()) for event in report["events"]]
    )


def _section(title: str, headers: str, rows: list[Any]) -> None:
    out = console(sys.stdout)
    if rows:
        out.print("", table(title, headers.split(","), rows[:_MOST_ROWS]))
    if len(rows) > _MOST_ROWS:
        out.print(f"and {len(rows) - _MOST_ROWS:,} more; --json lists them")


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
            talk["app"],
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
        ("Conversations", "Client,Server,Service,Speaks,Packets", talks),
        ("Capture health", "Counter,Count", counts),
    ]
    for section in sections:
        _section(*section)
    if not report["complete"]:
        out.print(f"\nA list had over {MAX_ENTRIES:,} entries, so some are left out.")
