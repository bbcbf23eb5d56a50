"""Keeping a replay's incidents and packets, for `explain`, `accept` and the console."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path

from stillwell.alerts.outputs import Document
from stillwell.alerts.store import Store
from stillwell.cli.replay import Replay
from stillwell.cli.terminal import say
from stillwell.core.errors import StillwellError, describe, printable
from stillwell.detectors.phrases import listing
from stillwell.ingest.files import STDIN
from stillwell.sensor.keeper import Keeper
from stillwell.sensor.settings import Settings


def name_of(paths: Sequence[Path]) -> str:
    return printable(listing("standard input" if p == STDIN else p.absolute().name for p in paths))


def open_store(settings: Settings, is_live: bool) -> Store | None:
    """None if it is turned off, or is somewhere that this user may only read."""
    if not settings.keep:
        return None
    folder = settings.store_folder(is_live)
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if not os.access(nearest, os.W_OK):
        say(f"warning: not keeping incidents or evidence: {nearest} is read-only; see --no-keep")
        return None
    store = Store(folder, settings.evidence_mb)
    with suppress(StillwellError, OSError):  # each change tries again, and reports it
        settings.make_state_folder()
        store.open()
    return store


@contextmanager
def keeping(
    replay: Replay, name: str, settings: Settings, also: Store | None = None
) -> Iterator[Callable[[], None]]:
    """Trouble with the model's own store stops nothing. What this yields raises it, afterwards."""
    store, problem = open_store(settings, is_live=False), ""

    def put(changes: list[Document]) -> None:
        nonlocal problem
        if also:
            also.send(changes)
            also.tend()
        if store and not problem:
            try:
                store.send(changes)
                store.tend()
            except (StillwellError, OSError) as error:
                problem = describe(error)

    def check() -> None:
        if problem:
            raise StillwellError(
                f"not all incidents and evidence were kept: {problem}; see --no-keep"
            )

    if store or also:
        keeps_packets = replay.inputs.has_packets and settings.evidence_mb > 0
        replay.sensor.keep_with(Keeper(name, put, keeps_packets))
    with closing(store) if store else nullcontext():
        yield check
