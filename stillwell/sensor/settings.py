"""`stream.yaml`. The copy at the top of the repository explains each setting."""

import os
import re
import socket
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, ValidationError, field_validator

from stillwell.alerts import choices
from stillwell.alerts.incidents import DEFAULT_QUIET_S
from stillwell.core.documents import Names, Strict, beside, first_problem, read_yaml
from stillwell.core.entries import Name, Point, one_of
from stillwell.core.errors import StillwellError
from stillwell.core.terms import DAY_S, SIGNAL_KINDS
from stillwell.detectors.combine import DETECTORS, REGISTRY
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


def _listening(text: str) -> str:
    if text.lower() in ("off", "no", "false", ""):
        return ""
    host, _, port = text.rpartition(":")
    if not re.fullmatch(r"[0-9]{1,5}", port) or int(port) > 0xFFFF:
        raise ValueError("expected host:port, or a port")
    return f"{host or '127.0.0.1'}:{port}"


Listening = Annotated[str, AfterValidator(_listening)]
_Output = Annotated[dict[str, Any], AfterValidator(choices.checked)]


class Console(Strict):
    listen: Listening = "127.0.0.1:9751"
    hosts: Names = ()

    @field_validator("listen")
    @classmethod
    def _is_on(cls, address: str) -> str:
        if not address:
            raise ValueError("expected host:port, or a port")
        return address


def _host_name() -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "_", socket.gethostname())[:100] or "sensor"


class Settings(Strict):
    model: Path | None = None
    detectors: Names = tuple(DETECTORS)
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
    signals: tuple[SignalSetting, ...] = Field(default=(), fail_fast=True)
    sensor: SafeName = Field(default_factory=_host_name)
    output: Path | None = None
    outputs: tuple[_Output, ...] = Field(default=(), fail_fast=True)
    state: Path | None = None
    keep: bool = True
    evidence_mb: float = Field(default=512, ge=0)
    console: Console = Field(default_factory=Console)
    user: str | None = None
    learn_for_s: int = Field(default=DAY_S, ge=60, le=31 * DAY_S)
    heartbeat_s: int = Field(default=60, ge=0, le=DAY_S)
    max_lag_s: float = Field(default=10, gt=0)
    site_wait_s: float = Field(default=5, gt=0, le=3600)
    metrics: Listening = "127.0.0.1:9750"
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

    def make_state_folder(self) -> Path:
        """It holds packets and the console's token, so other users are kept out."""
        self.state_folder.mkdir(mode=0o750, parents=True, exist_ok=True)
        return self.state_folder

    def store_folder(self, is_live: bool) -> Path:
        return self.state_folder / ("live" if is_live else "replays")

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

    @field_validator("detectors")
    @classmethod
    def _known_detectors(cls, given: tuple[str, ...]) -> tuple[str, ...]:
        names = dict.fromkeys(name.lower() for name in given)
        try:
            for name in names or [""]:
                REGISTRY.get(name)
        except StillwellError as error:
            raise ValueError(str(error).removeprefix("there is no ``; ")) from None
        return tuple(name for name in DETECTORS | names if name in names)

    @classmethod
    def load(cls, path: Path | None, **flags: Any) -> "Settings":
        """The file's settings, with the flags that were given on top. A section's are a dict."""
        values = read_yaml(path, cls).model_dump(exclude_unset=True) if path else {}
        if "outputs" in values:
            values["outputs"] = [choices.checked(entry, path) for entry in values["outputs"]]
        try:
            return cls(**_overlay(beside(path, values) if path else values, flags))
        except ValidationError as error:
            raise StillwellError(first_problem(error)) from None


def _overlay(values: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    return values | {
        name: _overlay(values.get(name, {}), flag) if isinstance(flag, dict) else flag
        for name, flag in flags.items()
        if flag is not None
    }
