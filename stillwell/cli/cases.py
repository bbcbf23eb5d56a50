"""Finding the incident that a user names, in the stores and in an EVE file."""

import json
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from stillwell.alerts.archive import Archive
from stillwell.alerts.deciding import Case
from stillwell.alerts.outputs import Document
from stillwell.core.errors import StillwellError
from stillwell.core.model import folder_for
from stillwell.sensor.settings import Settings

_Texts = Annotated[list[str], Field(min_length=1)]


class _Facts(BaseModel):
    incident: _Texts
    observed: _Texts
    expected: _Texts
    detectors: _Texts
    accept: list[str] = []
    device: _Texts = [""]


class _Alert(BaseModel):
    signature: str
    signature_id: int
    severity: int = Field(ge=1, le=3)
    metadata: _Facts


class _Record(BaseModel, strict=True):
    timestamp: datetime
    src_ip: str = ""
    dest_ip: str = ""
    host: str = ""
    alert: _Alert


class Found(NamedTuple):
    case: Case
    folder: Path  # of its model
    stored: Document | None = None
    evidence: Path | None = None


def find_case(incident: str, alerts: Path | None, settings: Settings, sensor: str | None) -> Found:
    """The store knows all of an incident, and a record only how it began."""
    incident, matches = incident.strip().lower(), []
    record = _last_record(incident, alerts, sensor) if alerts else None
    sensor = sensor or (record.get("host") if record else None)
    for is_live in (True, False):
        with closing(Archive(settings.store_folder(is_live))) as archive:
            for stored in archive.named(incident):
                is_same = not record or stored["record"]["timestamp"] == record["timestamp"]
                if is_same and (not sensor or sensor == stored["sensor"]):
                    case = Case(stored["record"], stored["grants"] or [])
                    folder = folder_for(stored["sensor"], settings.model_folder)
                    matches.append(Found(case, folder, stored, archive.evidence(stored)))
    if len({(one.folder, one.case.record["timestamp"]) for one in matches}) > 1:
        raise StillwellError(
            f"several incidents have the id {incident}; add --sensor, or use the console"
        )
    if matches:
        return matches[0]
    if not record:
        raise StillwellError(
            f"there is no incident {incident} in {settings.state_folder}; "
            "name the file of its alert with --alerts"
        )
    case = Case(record, record["alert"]["metadata"].get("accept", []))
    return Found(case, folder_for(sensor or "", settings.model_folder))


def _last_record(incident: str, alerts: Path, sensor: str | None) -> Document:
    found = {}
    with alerts.open("rb") as raw:
        encoding = json.detect_encoding(raw.read(4))
    with alerts.open(encoding=encoding, errors="replace") as lines:
        for line in (line for line in lines if incident in line):
            with suppress(ValidationError):
                record = _Record.model_validate_json(line)
                if record.alert.metadata.incident[0] == incident and record.timestamp.tzinfo:
                    found[record.host] = json.loads(line)
    if sensor:
        found = {host: record for host, record in found.items() if host in (sensor, "")}
    if len(found) != 1:
        raise StillwellError(
            f"several sensors have an incident {incident}; add --sensor"
            if found
            else f"there is no incident {incident} in {alerts}"
        )
    return found.popitem()[1]
