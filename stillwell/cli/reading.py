"""Reading a command's inputs, and saying what was wrong with them."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice

from stillwell.cli.terminal import progress_bar, say
from stillwell.core.batches import Array, Frames
from stillwell.core.counters import Count
from stillwell.core.errors import StillwellError
from stillwell.ingest.files import Captures

_BLIND_SPOTS = {
    Count.CAPTURE_UNKNOWN_LINK: "packets have a link type that Stillwell cannot read",
    Count.CAPTURE_UNDECODABLE: "packets have broken or cut headers",
    Count.CAPTURE_TRUNCATED: "packets were cut by the snap length, so values may be missing",
    Count.TIME_WILD: "packets had a wild timestamp and took their neighbours' time",
    Count.WINDOWS_DROPPED_PACKETS: "packets did not fit in their window's table",
    Count.WINDOWS_DROPPED_OPERATIONS: "operations did not fit in their window's table",
}


@contextmanager
def reading(
    captures: Captures, title: str, needs_packets: bool = True
) -> Iterator[Iterator[Frames]]:
    """The frames, behind a progress bar. Input that cannot be read at all fails on entry."""
    with progress_bar(title, captures.total_bytes) as bar:
        batches = captures.read(bar.advance)
        first = list(islice(batches, 1))
        if not first and (needs_packets or captures.damage):
            cause = [*captures.damage, *captures.warnings]
            raise StillwellError("no packets to read" + "".join(f": {text}" for text in cause[:1]))
        yield chain(first, batches)


def warn_of_blind_spots(captures: Captures, counters: Array) -> None:
    for warning in captures.warnings:
        say(f"warning: {warning}")
    for count, text in _BLIND_SPOTS.items():
        if counters[count]:
            say(f"warning: {counters[count]:,} {text}")


def check_readable(counters: Array) -> None:
    """Silence about a capture of which nothing was understood would pass for a clean result."""
    for count in (Count.CAPTURE_UNKNOWN_LINK, Count.CAPTURE_UNDECODABLE):
        if counters[count] == counters[Count.PACKETS]:
            raise StillwellError(f"all {counters[count]:,} {_BLIND_SPOTS[count]}")


def check_undamaged(captures: Captures) -> None:
    if captures.damage:
        raise StillwellError("; ".join(captures.damage))
