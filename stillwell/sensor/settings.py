"""`stream.yaml`. The copy at the top of the repository explains each setting."""

from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError, field_validator

from stillwell.alerts.incidents import DEFAULT_QUIET_S
from stillwell.core.documents import Strict, first_problem, read_yaml
from stillwell.core.errors import StillwellError
from stillwell.core.terms import DAY_S
from stillwell.detectors.combine import DETECTORS
from stillwell.ingest.clock import DEFAULT_MAX_GAP_S


class Settings(Strict):
    model: Path | None = None
    detectors: tuple[str, ...] = tuple(DETECTORS)
    false_incidents_per_day: float = Field(default=1.0, gt=0)
    seed: int = Field(default=0, ge=0, lt=1 << 31)
    incident_quiet_s: int = Field(default=DEFAULT_QUIET_S, ge=5, le=DAY_S)
    max_gap_s: int = Field(default=DEFAULT_MAX_GAP_S, ge=5, le=DAY_S)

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
        """The file's settings, with the flags that were given on top."""
        values = read_yaml(path, cls).model_dump() if path else {}
        for name, value in values.items():
            if path and isinstance(value, Path):
                values[name] = path.parent / value.expanduser()
        try:
            return cls(**values | {name: flag for name, flag in flags.items() if flag is not None})
        except ValidationError as error:
            raise StillwellError(first_problem(error)) from None
