"""A slip of the hand in naming an output must not cost a capture, a table, a log or a model."""

from collections.abc import Sequence
from pathlib import Path

from stillwell.alerts.eve_file import OPENING
from stillwell.core.errors import StillwellError
from stillwell.ingest.files import is_capture


def check_outputs(
    outputs: Sequence[Path], model: Path, tables: Sequence[Path] = (), appends: bool = False
) -> None:
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise StillwellError("two outputs cannot go to the same place")
    for path in outputs:
        if is_capture(path):
            raise StillwellError(f"{path} is a capture; choose another name for the output")
        if path.is_file() and any(map(path.samefile, tables)):
            raise StillwellError(f"{path} is an input; choose another name for the output")
        if not appends and path.is_file() and _is_live_log(path):
            raise StillwellError(f"{path} is a sensor's log; choose another name for the output")
        if path.resolve().parent == model.resolve():
            raise StillwellError(f"{path} is inside the model; choose another place for the output")


def _is_live_log(path: Path) -> bool:
    """Only the records of `watch` name their sensor."""
    with path.open("rb") as lines:
        first = lines.readline(1 << 16)
    return first.startswith(OPENING) and b', "host": "' in first
