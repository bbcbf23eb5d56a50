"""`stillwell detect`."""

import sys
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, Any

from stillwell.alerts import votes
from stillwell.alerts.eve_file import eve_lines
from stillwell.alerts.store import Store
from stillwell.cli.keeping import keeping, name_of
from stillwell.cli.outputs import check_outputs
from stillwell.cli.replay import Replay
from stillwell.cli.sending import listed_outputs, sending
from stillwell.cli.terminal import console, incident_table, say
from stillwell.core.counters import Count
from stillwell.core.disk import append, naming
from stillwell.detectors.phrases import counted
from stillwell.ingest.files import STDIN
from stillwell.sensor.settings import Settings

_MOST_SHOWN = 20


def run_detect(
    inputs: list[Path],
    alerts: Path | None,
    windows: Path | None,
    settings: Settings,
    table_to: IO[str] | None = None,
    also: Store | None = None,
) -> None:
    """When alerts go to a file, the first incidents are also shown as a table."""
    alerts, replay = alerts or STDIN, Replay(inputs, settings)
    check_outputs([alerts, windows] if windows else [alerts], replay.folder, replay.inputs.tables)
    shown: list[dict[str, Any]] = []
    severities: dict[str, int] = {}
    seconds = muted = 0
    with ExitStack() as stack:
        send = stack.enter_context(sending(listed_outputs(settings), settings.sensor))
        all_verdicts = stack.enter_context(replay.run("Detecting"))
        check_kept = stack.enter_context(keeping(replay, name_of(inputs), settings, also))
        write_csv = _writer(windows, stack) if windows else None
        write_eve = _writer(alerts, stack)
        if write_csv:
            write_csv(votes.vote_header(replay.sensor.judge.detectors))
        for verdicts in all_verdicts:
            seconds += len(verdicts.seconds) * replay.sensor.judge.window_s
            shown += verdicts.alerts[: _MOST_SHOWN - len(shown)]
            send(verdicts.alerts)
            muted += len(verdicts.news) - len(verdicts.alerts)
            write_eve(eve_lines(verdicts.alerts))
            for record in verdicts.alerts:
                severities[record["alert"]["metadata"]["incident"][0]] = record["alert"]["severity"]
            if write_csv:
                write_csv(votes.vote_rows(verdicts.seconds, verdicts.votes))
    if shown and alerts != STDIN and (table_to or sys.stderr.isatty()):
        console(table_to or sys.stderr).print(incident_table(shown))
    export, packets = replay.inputs.export, replay.sensor.counters[Count.PACKETS]
    read = [counted(packets, "packet")] * replay.inputs.has_packets + (
        [counted(len(export.ts_ns), "row")] if export else []
    )
    tally = sorted(Counter(severities.values()).items())
    by_severity = ", ".join(f"{count:,} of severity {severity}" for severity, count in tally)
    say(
        f"{' and '.join(read)} in {seconds:,} s: "
        f"{counted(len(severities), 'incident')}{f' ({by_severity})' if tally else ''}"
        f"{f', and {muted:,} muted' if muted else ''}."
    )
    replay.inputs.check_undamaged()
    check_kept()


def _writer(path: Path, stack: ExitStack) -> Callable[[str], None]:
    if path == STDIN:
        return partial(print, end="", flush=True)
    file = stack.enter_context(path.open("wb"))

    def write(lines: str) -> None:
        with naming(path):
            append(file.fileno(), lines.encode())

    return write
