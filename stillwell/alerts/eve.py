"""Alerts as records in Suricata's EVE format."""

import base64
import hashlib
import ipaddress
import json
import struct
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from stillwell.alerts.incidents import Alert
from stillwell.core.addresses import FAMILY, NAMED, AddressBook
from stillwell.core.grants import Grant
from stillwell.core.terms import APPS, ICMPV6, LLC, TCP, UDP, protocol_name
from stillwell.detectors.grants import TOO_BROAD
from stillwell.detectors.kinds import KINDS, TACTICS

MAX_GRANTS_TOLD = 24  # so that a record fits in a syslog message
TIME_FORMAT = "%Y-%m-%dT%H:%M:%S.%f%z"
_EPOCH = datetime.fromtimestamp(0, UTC)


def community_id(protocol: int, src_ip: str, src_port: int, dest_ip: str, dest_port: int) -> str:
    """Version 1 with seed 0, for TCP and UDP.

    >>> community_id(6, "128.232.110.120", 34855, "66.35.250.204", 80)
    '1:LQU9qZlK+B5F3KDmev6m5PMibrg='
    """
    ends = [(src_ip, src_port), (dest_ip, dest_port)]
    (ip, port), (other_ip, other_port) = sorted(
        (ipaddress.ip_address(a).packed, p) for a, p in ends
    )
    flow = bytes(2) + ip + other_ip + struct.pack(">BxHH", protocol, port, other_port)
    return "1:" + base64.b64encode(hashlib.sha1(flow, usedforsecurity=False).digest()).decode()


def eve_record(alert: Alert, book: AddressBook) -> dict[str, Any]:
    subject, kind = alert.subject, KINDS[alert.subject.kind]
    time = _EPOCH + timedelta(microseconds=subject.ts_ns // 1000)
    src_ip, dest_ip = book.ip(subject.actor), book.ip(subject.target)
    has_ports = subject.protocol in (TCP, UDP)
    flow = {
        "src_ip": src_ip,
        "src_port": has_ports and src_ip and subject.client_port,
        "dest_ip": dest_ip,
        "dest_port": has_ports and dest_ip and subject.port,
        "proto": 0 < subject.protocol < LLC and _proto(subject.protocol),
        "app_proto": APPS[subject.app],
    }
    if src_ip and dest_ip and flow["src_port"] and flow["dest_port"]:
        ends = (src_ip, subject.client_port, dest_ip, subject.port)
        flow["community_id"] = community_id(subject.protocol, *ends)
    metadata = {
        "incident": [alert.incident],
        "detectors": list(alert.detectors),
        "observed": [alert.reason.observed],
        "expected": [alert.reason.expected],
        "signal": [alert.reason.signal] * bool(alert.reason.signal),
        "device": [book.text(subject.target)] if subject.target & FAMILY == NAMED else [],
        "mitre_technique_id": list(kind.techniques),
        "mitre_tactic_id": list(dict.fromkeys(TACTICS[name] for name in kind.techniques)),
        "accept": as_lines(alert.grants) if len(alert.grants) <= MAX_GRANTS_TOLD else [],
    }
    return {
        "timestamp": time.strftime(TIME_FORMAT),
        "event_type": "alert",
        **{name: value for name, value in flow.items() if value},
        "alert": {
            "action": "allowed",
            "gid": 1,
            "signature_id": kind.signature_id,
            "rev": 1,
            "severity": subject.severity,
            "signature": kind.signature,
            "category": kind.category,
            "metadata": {name: values for name, values in metadata.items() if values},
        },
    }


def as_lines(grants: Sequence[Grant]) -> list[str]:
    """Such as `hosts: {"address": "192.0.2.9"}`. None, for an incident that cannot be accepted."""
    return [] if TOO_BROAD in grants else [f"{name}: {json.dumps(entry)}" for name, entry in grants]


def _proto(protocol: int) -> str:
    return "IPv6-ICMP" if protocol == ICMPV6 else protocol_name(protocol).upper()
