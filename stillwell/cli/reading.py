"""Reading a command's inputs, and saying what was wrong with them."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

from stillwell.cli.terminal import progress_bar, say
from stillwell.core.batches import Array, Frames
from stillwell.core.counters import Count
from stillwell.core.errors import StillwellError
from stillwell.core.events import Event
from stillwell.ingest.inputs import Inputs
from stillwell.sensor.settings import Settings

_BLIND_SPOTS = {
    Count.CAPTURE_UNKNOWN_LINK: "packets have a link type that Stillwell cannot read",
    Count.CAPTURE_UNDECODABLE: "packets have broken or cut headers",
    Count.CAPTURE_TRUNCATED: "packets were cut by the snap length, so values may be missing",
    Count.TIME_WILD: "packets had a wild timestamp and took their neighbours' time",
    Count.WINDOWS_DROPPED_PACKETS: "packets did not fit in their window's table",
    Count.WINDOWS_DROPPED_OPERATIONS: "operations did not fit in their window's table",
}


def open_inputs(paths: list[Path], settings: Settings, usual_order: str | None = None) -> Inputs:
    return Inputs(
        paths, timezone=settings.timezone, date_order=settings.date_order, usual_order=usual_order
    )


def open_labels(path: Path | None, inputs: Inputs, settings: Settings) -> list[Event] | None:
    if not path:
        return None
    from stillwell.ingest.sheets.labels import read_labels  # slow to import
    from stillwell.ingest.sheets.times import Calendar

    usual_order = inputs.export.date_order if inputs.export else None
    return read_labels(path, Calendar(settings.timezone, settings.date_order, usual_order))


@contextmanager
def reading(inputs: Inputs, title: str, needs_packets: bool = True) -> Iterator[Iterator[Frames]]:
    """The frames, behind a progress bar. Input that cannot be read at all fails on entry."""
    captures = inputs.captures
    with progress_bar(title, captures.total_bytes or None) as bar:
        batches = inputs.frames(bar.advance)
        first = list(islice(batches, 1))
        if inputs.has_packets and not first and (needs_packets or captures.damage):
            cause = [*captures.damage, *captures.warnings]
            raise StillwellError("no packets to read" + "".join(f": {text}" for text in cause[:1]))
        yield chain(first, batches)


def warn_of_blind_spots(inputs: Inputs, counters: Array) -> None:
    for warning in inputs.warnings:
        say(f"warning: {warning}")
    for count, text in _BLIND_SPOTS.items():
        if counters[count]:
            say(f"warning: {counters[count]:,} {text}")


def check_readable(counters: Array) -> None:
    """Silence about a capture of which nothing was understood would pass for a clean result."""
    for count in (Count.CAPTURE_UNKNOWN_LINK, Count.CAPTURE_UNDECODABLE):
        if counters[count] == counters[Count.PACKETS] > 0:
            raise StillwellError(f"all {counters[count]:,} {_BLIND_SPOTS[count]}")


def check_undamaged(inputs: Inputs) -> None:
    if inputs.captures.damage:
        raise StillwellError("; ".join(inputs.captures.damage))


def check_overlap(inputs: Inputs, windows_with_rows: int) -> None:
    if inputs.export and inputs.has_packets and not windows_with_rows:
        raise StillwellError(
            "the table and the packets cover different times; "
            "check `timezone` and `date_order` in stream.yaml"
        )
