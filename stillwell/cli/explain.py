"""`stillwell explain`."""

import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from stillwell.cli.cases import Found
from stillwell.cli.outputs import check_outputs
from stillwell.cli.terminal import say
from stillwell.core.errors import StillwellError, printable
from stillwell.core.events import iso_time
from stillwell.ingest.apps import app_named
from stillwell.ingest.files import Captures

_SEARCHED = 20  # packets from the one that was flagged, for what came of it
_CARRIERS = ("eth", "sll", "vlan", "ip", "ipv6", "tcp", "udp")


def run_explain(found: Found, pcap: Path | None) -> None:
    case, alert, stored = found.case, found.case.record["alert"], found.stored or {}
    facts = {
        "Time": case.record["timestamp"],
        "Observed": case.told("observed"),
        "Expected": case.told("expected"),
        "Flagged by": ", ".join(stored.get("detectors") or alert["metadata"]["detectors"]),
        "Last seen": stored and f"{iso_time(stored['last_s'])}{'; still open' * stored['is_open']}",
        "ATT&CK": case.told("mitre_technique_id"),
        "Evidence": found.evidence,
    }
    lines = [
        f"Incident {case.told('incident')}, severity {alert['severity']}: {alert['signature']}",
        "",
    ]
    lines += [f"{name:<12}{value}" for name, value in facts.items() if value]
    lines += ["", "`accept` would add to the baseline:"] * bool(case.grants)
    _show([*lines, *(f"  {grant}" for grant in case.grants)])
    if not found.evidence:
        if pcap:
            raise StillwellError("no packets are kept for that incident")
        say("No packets are kept for it.")
        return
    if pcap:
        check_outputs([pcap], found.folder)
        shutil.copyfile(found.evidence, pcap)
    if find_spec("pyshark") and shutil.which("tshark"):
        _dissect(found.evidence, stored["key_ns"], case.record)
    else:
        say("To see its packets dissected, install tshark and Stillwell's `explain` extra.")


def _show(lines: list[str]) -> None:
    print("\n".join(map(printable, lines)))


def _dissect(path: Path, key_ns: int, record: dict[str, Any]) -> None:
    import asyncio

    import pyshark

    times = np.concatenate([frames.records["ts_ns"].copy() for frames in Captures([path]).read()])
    first = min(int(np.count_nonzero(times < key_ns)), len(times) - 1) + 1
    # Wireshark tells a protocol by its port, where Stillwell goes by content.
    decode_as, dissector = {}, app_named(str(record.get("app_proto"))).dissector
    if dissector and isinstance(record.get("dest_port"), int):
        transport = "udp" if record.get("proto") == "UDP" else "tcp"
        decode_as[f"{transport}.port=={record['dest_port']}"] = dissector
    wanted = f"frame.number >= {first} && frame.number < {first + _SEARCHED}"
    with pyshark.FileCapture(
        path.absolute(),
        display_filter=wanted,
        decode_as=decode_as,
        eventloop=asyncio.new_event_loop(),
    ) as capture:
        capture.load_packets()
        key, *rest = (capture[number] for number in range(len(capture)))
    answers = [packet for packet in rest if "tcp" not in packet or packet.tcp.len != "0"]
    for packet in (key, *answers[:1]):
        ends = getattr(packet, "ip", None) or getattr(packet, "ipv6", None)
        route = f", {ends.src} to {ends.dst}" if ends else ""
        _show(["", f"Packet {packet.number} of {len(times)}{route}"])
        for layer in [
            one for one in packet.layers if one.layer_name not in _CARRIERS
        ] or packet.layers[-1:]:
            fields = (field for one in layer._all_fields.values() for field in one.all_fields)
            _show(
                [
                    f"  {layer.layer_name.upper()}",
                    *(f"    {f.showname}" for f in fields if f.showname and not f.hide),
                ]
            )
