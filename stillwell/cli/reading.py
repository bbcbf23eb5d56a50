"""Reading a command's inputs, and saying what was wrong with them."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

from stillwell.cli.terminal import progress_bar
from stillwell.core.batches import Frames
from stillwell.core.events import Event
from stillwell.ingest.inputs import Inputs
from stillwell.sensor.settings import Settings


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
        batches = inputs.frames(bar.advance, needs_packets)
        first = list(islice(batches, 1))
        yield chain(first, batches)
