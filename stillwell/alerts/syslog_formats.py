"""EVE records as RFC 5424 messages, in JSON or in ArcSight's Common Event Format."""

import json
import re
from datetime import datetime
from functools import cache
from importlib.metadata import version

from stillwell.alerts.outputs import Document
from stillwell.core.errors import printable

_SYSLOG_SEVERITY = {1: 2, 2: 4, 3: 5, None: 6}  # critical, warning, notice, informational
_CEF_SEVERITY = {1: 9, 2: 6, 3: 2}
_CEF_TEXTS = {"incident": "externalId", "observed": "msg"}
_CEF_CUSTOM = ("expected", "detectors", "mitre_technique_id", "signal", "device")


def syslog_message(record: Document, facility: int, is_cef: bool) -> bytes:
    priority = 8 * facility + _SYSLOG_SEVERITY[record.get("alert", {}).get("severity")]
    time = datetime.fromisoformat(record["timestamp"]).isoformat(timespec="microseconds")
    body = cef(record) if is_cef else json.dumps(record)
    header = f"<{priority}>1 {time} {record['host']} stillwell - {record['event_type']} -"
    return f"{header} {body}".encode()


def cef(record: Document) -> str:
    alert, time = record.get("alert"), datetime.fromisoformat(record["timestamp"])
    fields: dict[str, object] = {"rt": int(time.timestamp() * 1000), "dvchost": record["host"]}
    header = ["heartbeat", "Heartbeat", 0]
    if alert:
        header = [alert["signature_id"], alert["signature"], _CEF_SEVERITY[alert["severity"]]]
        for ours, version_4, version_6 in (("src_ip", "src", "c6a2"), ("dest_ip", "dst", "c6a3")):
            fields[version_6 if ":" in record.get(ours, "") else version_4] = record.get(ours)
        fields |= {"spt": record.get("src_port"), "dpt": record.get("dest_port")}
        fields |= {
            "proto": record.get("proto"),
            "app": record.get("app_proto"),
            "cat": alert["category"],
        }
        facts = {name: ", ".join(values) for name, values in alert["metadata"].items()}
        fields |= {theirs: facts[ours] for ours, theirs in _CEF_TEXTS.items()}
        for number, name in enumerate(_CEF_CUSTOM, 1):
            fields |= (
                {f"cs{number}Label": name, f"cs{number}": facts[name]} if name in facts else {}
            )
    start = "|".join(
        _escaped(part, "|") for part in ("Stillwell", "Stillwell", _version(), *header)
    )
    return f"CEF:0|{start}|" + " ".join(f"{k}={_escaped(v, '=')}" for k, v in fields.items() if v)


def _escaped(value: object, separator: str) -> str:
    return re.sub(rf"[\\{separator}]", r"\\\g<0>", printable(str(value)))


@cache
def _version() -> str:
    return version("stillwell")
