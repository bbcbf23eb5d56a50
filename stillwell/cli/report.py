"""`stillwell report`."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from stillwell.alerts.archive import Archive
from stillwell.alerts.outputs import Document
from stillwell.alerts.store import Store
from stillwell.cli.keeping import keeping, name_of
from stillwell.cli.outputs import check_outputs
from stillwell.cli.replay import Replay
from stillwell.cli.terminal import say
from stillwell.console.report import Comparison, render_report
from stillwell.core.disk import replace_file
from stillwell.core.errors import StillwellError
from stillwell.detectors.phrases import counted
from stillwell.ingest.files import STDIN
from stillwell.sensor.settings import Settings


def run_report(paths: list[Path], output: Path, against: Path | None, settings: Settings) -> None:
    if against and not all(path != STDIN and not path.is_fifo() for path in paths):
        raise StillwellError("--against reads the input twice, so it cannot be a pipe")
    replay, name, comparison = Replay(paths, settings), name_of(paths), None
    earlier = against and Replay(paths, settings.model_copy(update={"model": against}))
    for folder in filter(None, (replay.folder, against)):
        check_outputs([output], folder, replay.inputs.tables)
    if not output.absolute().parent.is_dir():
        raise StillwellError(f"the folder of {output} does not exist")
    with scratch_store(settings) as store:
        with keeping(replay, name, settings, store) as check_kept:
            now = _incidents(replay)
        if earlier:
            then = _incidents(earlier)
            added, removed = (
                [r for n, r in a.items() if n not in b] for a, b in ((now, then), (then, now))
            )
            comparison = Comparison(earlier.folder.absolute().name, added, removed)
            say(f"Incidents against {against}: {len(added):,} added, {len(removed):,} removed.")
        write_report(store, name, replay.folder, output, comparison)
    say(f"Reported {counted(len(now), 'incident')} in {output}.")
    replay.inputs.check_undamaged()
    check_kept()


@contextmanager
def scratch_store(settings: Settings) -> Iterator[Store]:
    """One that holds a single run, as a report does."""
    with (
        tempfile.TemporaryDirectory(prefix="stillwell.") as scratch,
        closing(Store(Path(scratch), settings.evidence_mb)) as store,
    ):
        yield store


def write_report(
    store: Store, name: str, model: Path, output: Path, comparison: Comparison | None = None
) -> None:
    with closing(Archive(store.folder)) as archive:
        page = render_report(archive, name, model.absolute().name, comparison).encode()
    if output == STDIN:
        sys.stdout.buffer.write(page)
    else:
        replace_file(output, page)


def _incidents(replay: Replay) -> dict[str, Document]:
    with replay.run("Detecting") as verdicts:
        return {
            r["alert"]["metadata"]["incident"][0]: r for batch in verdicts for r in batch.alerts
        }
