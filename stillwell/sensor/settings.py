"""`stream.yaml`. The copy at the top of the repository explains each setting."""

import os
import re
import socket
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import Field, ValidationError, field_validator

from stillwell.alerts.incidents import DEFAULT_QUIET_S
from stillwell.core.baseline import Name, Point, one_of
from stillwell.core.documents import Strict, first_problem, read_yaml
from stillwell.core.errors import StillwellError
from stillwell.core.terms import DAY_S, SIGNAL_KINDS
from stillwell.detectors.combine import DETECTORS
from stillwell.features.known import signal_key
from stillwell.ingest.clock import DEFAULT_MAX_GAP_S
from stillwell.ingest.kafka.settings import Kafka, SafeName
from stillwell.ingest.live import Capture
from stillwell.surrogates.settings import Evolution


class SignalSetting(Point):
    kind: Annotated[str, one_of(SIGNAL_KINDS)] | None = None
    device: Name = ""

    def __str__(self) -> str:
        return self.name or f"{self.space} {self.address} of {self.server} unit {self.unit}"


def _host_name() -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "_", socket.gethostname())[:100] or "sensor"


class Settings(Strict):
    model: Path | None = None
    detectors: tuple[str, ...] = tuple(DETECTORS)
    false_incidents_per_day: float = Field(default=1.0, gt=0)
    operating_point: Literal["budget", "precision"] = "budget"
    classifier: Literal["compact", "xgboost", "mlp", "bagging"] = "compact"
    surrogate: Literal["mixture", "aml", "apcml"] = "mixture"
    evolution: Evolution = Field(default_factory=Evolution)
    seed: int = Field(default=0, ge=0, lt=1 << 31)
    incident_quiet_s: int = Field(default=DEFAULT_QUIET_S, ge=5, le=DAY_S)
    max_gap_s: int = Field(default=DEFAULT_MAX_GAP_S, ge=5, le=DAY_S)
    timezone: str = "UTC"
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    signals: tuple[SignalSetting, ...] = ()
    sensor: SafeName = Field(default_factory=_host_name)
    output: Path | None = None
    state: Path | None = None
    user: str | None = None
    learn_for_s: int = Field(default=DAY_S, ge=60, le=31 * DAY_S)
    heartbeat_s: int = Field(default=60, ge=0, le=DAY_S)
    max_lag_s: float = Field(default=10, gt=0)
    site_wait_s: float = Field(default=5, gt=0, le=3600)
    metrics: str = "127.0.0.1:9750"
    capture: Capture = Field(default_factory=Capture)
    kafka: Kafka = Field(default_factory=Kafka)

    @property
    def model_folder(self) -> Path:
        if not self.model:
            raise StillwellError("name the model folder, with -m or `model` in stream.yaml")
        return self.model

    @property
    def state_folder(self) -> Path:
        folder = Path(os.path.abspath(self.model_folder))
        return self.state or folder.with_name(f"{folder.name}.state")

    @field_validator("metrics")
    @classmethod
    def _listening_address(cls, text: str) -> str:
        if text.lower() in ("off", "no", "false", ""):
            return ""
        host, _, port = text.rpartition(":")
        if not re.fullmatch(r"[0-9]{1,5}", port) or int(port) > 0xFFFF:
            raise ValueError("expected host:port, a port, or `off`")
        return f"{host or '127.0.0.1'}:{port}"

    @field_validator("timezone")
    @classmethod
    def _known_timezone(cls, name: str) -> str:
        try:
            return name if name == "UTC" else ZoneInfo(name).key
        except (KeyError, ValueError, OSError):
            raise ValueError("expected a name such as Europe/Rome") from None

    @field_validator("signals")
    @classmethod
    def _distinct_signals(cls, signals: tuple[SignalSetting, ...]) -> tuple[SignalSetting, ...]:
        seen = set[object]()
        for signal in signals:
            marks = {signal_key(signal), signal.name.casefold()} - {""}
            if marks & seen:
                raise ValueError(f"{signal} is listed twice")
            seen |= marks
        return signals

    @field_validator("detectors", mode="before")
    @classmethod
    def _known_detectors(cls, given: Any) -> tuple[str, ...]:
        parts = given.split(",") if isinstance(given, str) else given
        names = {str(part).strip().lower() for part in parts} - {""}
        if not names or names - set(DETECTORS):
            wrong = f"there is no `{min(names - set(DETECTORS))}`; " if names else ""
            raise ValueError(f"{wrong}choose from {', '.join(DETECTORS)}")
        return tuple(name for name in DETECTORS if name in names)

    @classmethod
    def load(cls, path: Path | None, **flags: Any) -> "Settings":
        """The file's settings, with the flags that were given on top. A section's are a dict."""
        values = read_yaml(path, cls).model_dump(exclude_unset=True) if path else {}
        try:
            return cls(**_overlay(_beside(path, values) if path else values, flags))
        except ValidationError as error:
            raise StillwellError(first_problem(error)) from None


def _beside(file: Path, value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _beside(file, inner) for name, inner in value.items()}
    return file.parent / value.expanduser() if isinstance(value, Path) else value


def _overlay(values: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    return values | {
        name: _overlay(values.get(name, {}), flag) if isinstance(flag, dict) else flag
        for name, flag in flags.items()
        if flag is not None
    }
