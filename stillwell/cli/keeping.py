"""Keeping a replay's incidents and packets, for `explain`, `accept` and the console."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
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


@contextmanager
def keeping(
    replay: Replay, name: str, settings: Settings, also: Store | None = None
) -> Iterator[None]:
    """Trouble with the model's own store costs only that store."""
    with ExitStack() as stack:
        stores: list[Store] = []

        def give_up(error: Exception) -> None:
            say(f"warning: not keeping incidents or evidence: {describe(error)}; see --no-keep")
            stores.clear()

        def put(changes: list[Document]) -> None:
            if also:
                also.send(changes)
                also.tend()
            try:
                for store in stores:
                    store.send(changes)
                    store.tend()
            except (StillwellError, OSError) as error:
                give_up(error)

        try:
            if settings.keep:
                settings.make_state_folder()
                store = Store(settings.store_folder(is_live=False), settings.evidence_mb)
                stores.append(stack.enter_context(closing(store)))
        except (StillwellError, OSError) as error:
            give_up(error)
        if stores or also:
            keeps_packets = replay.inputs.has_packets and settings.evidence_mb > 0
            replay.sensor.keep_with(Keeper(name, put, keeps_packets))
        yield
