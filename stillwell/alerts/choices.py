"""The `outputs` of `stream.yaml`: ours, and those of other packages."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from stillwell.alerts.eve_file import EveFile
from stillwell.alerts.outputs import Output
from stillwell.alerts.syslog import Syslog
from stillwell.core.documents import beside, first_problem
from stillwell.core.errors import StillwellError
from stillwell.core.plugins import Registry

OUTPUTS = Registry[Output]("stillwell.outputs", Output, {"eve": EveFile, "syslog": Syslog})


def checked(entry: dict[str, Any], file: Path | None = None) -> dict[str, Any]:
    """One entry, with its options typed and its paths made relative to the settings `file`."""
    options = dict(entry)
    kind = str(options.pop("type", "")).lower()
    try:
        options = OUTPUTS.get(kind).Options(**options).model_dump(exclude_unset=True)
    except StillwellError as error:
        raise ValueError(f"type: {error}") from None
    except ValidationError as error:
        raise ValueError(first_problem(error)) from None
    return {"type": kind} | (beside(file, options) if file else options)


def open_output(entry: dict[str, Any], folder: Path) -> Output:
    kind: Any = OUTPUTS.get(entry["type"])
    output = kind(kind.Options(**{k: v for k, v in entry.items() if k != "type"}), folder)
    output.name = output.name or entry["type"]
    return output
