"""Messages, progress bars and tables. Whatever they are given is shown as text, never as markup."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from stillwell.core.errors import printable
from stillwell.detectors.phrases import duration

_PIPED_WIDTH = 160
_SEVERITY_STYLES = {1: "bold red", 2: "yellow", 3: "dim"}


def console(file: IO[str]) -> Console:
    width = None if file.isatty() else _PIPED_WIDTH
    return Console(file=file, width=width, markup=False, highlight=False, emoji=False)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


class Bar:
    """A progress bar on standard error, if that is a terminal."""

    def __init__(self, progress: Progress, title: str, total: float | None) -> None:
        self._progress, self._task = progress, progress.add_task(title, total=total)

    def advance(self, amount: float) -> None:
        self._progress.advance(self._task, amount)

    def step(self, title: str) -> None:
        self._progress.update(self._task, advance=1, description=printable(title))


@contextmanager
def progress_bar(title: str, total: float | None) -> Iterator[Bar]:
    progress = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=console(sys.stderr),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=sys.stdout.isatty(),
        disable=not sys.stderr.isatty(),
    )
    with progress:
        yield Bar(progress, title, total)


def delay(seconds: float | None) -> str:
    return "-" if seconds is None else duration(seconds) if seconds else "at once"


def table(title: str, headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> Table:
    result = Table(title=title, title_justify="left", title_style="bold", box=None, pad_edge=False)
    for header in headers:
        result.add_column(header, overflow="fold")
    for row in rows:
        result.add_row(*(cell if isinstance(cell, Text) else Text(_cell(cell)) for cell in row))
    return result


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_cell, value))
    return f"{value:,}" if isinstance(value, int) else printable(str(value))


def incident_table(records: Iterable[dict[str, Any]]) -> Table:
    rows = []
    for record in records:
        alert, facts = record["alert"], record["alert"]["metadata"]
        story = Text.assemble(
            (alert["signature"], "bold"),
            f"\n{printable(facts['observed'][0])}",
            (f"\nExpected: {printable(facts['expected'][0])}\n", "dim"),
        )
        severity = Text(str(alert["severity"]), _SEVERITY_STYLES[alert["severity"]])
        when = Text(record["timestamp"][:19].replace("T", "\n"))
        rows.append(
            (when, severity, story, Text("\n".join(facts["detectors"])), facts["incident"][0])
        )
    return table("Incidents", ("Time (UTC)", "Severity", "What happened", "Flagged by", "Id"), rows)
