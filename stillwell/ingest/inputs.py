"""A command's inputs, told apart by content: captures, the testbed's network CSV, and tables."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stillwell.core.batches import Frames
from stillwell.core.errors import StillwellError
from stillwell.core.events import Event
from stillwell.core.export import Export
from stillwell.ingest.files import STDIN, Captures, has_capture_magic, is_foreign, read_head

if TYPE_CHECKING:
    from stillwell.ingest.sheets.testbed import NetworkSheet

_TABLE_SUFFIXES = {".csv", ".tsv"}


class Inputs:
    """`calendar` holds the fields of a `Calendar`. Polars is imported only if there is a table."""

    def __init__(self, paths: Sequence[Path], **calendar: Any) -> None:
        self.export: Export | None = None
        self._network: list[NetworkSheet] = []
        head = read_head(sys.stdin.buffer.fileno()) if STDIN in paths else b""
        held = {path: _tables_in(path) for path in paths}
        tables = {table: str(table) for found in held.values() for table in found}
        captures = [path for path in paths if not held[path]]
        if head and not has_capture_magic(head):
            captures.remove(STDIN)
            self._spool = tempfile.NamedTemporaryFile(prefix="stillwell.")  # noqa: SIM115
            self._spool.write(head)
            shutil.copyfileobj(sys.stdin.buffer, self._spool)
            self._spool.flush()
            tables[Path(self._spool.name)] = "standard input"
        self.tables = list(tables)
        self.captures = Captures(captures, head)
        self.warnings = self.captures.warnings
        if tables:
            self._read_tables(tables, calendar)
        if self._network and captures:
            raise StillwellError("give either captures or the testbed's network CSV, not both")
        self.has_packets = bool(captures or self._network)

    def _read_tables(self, tables: dict[Path, str], settings: dict[str, Any]) -> None:
        from stillwell.ingest.sheets.historian import read_exports
        from stillwell.ingest.sheets.sheet import NotASheetError, Sheet
        from stillwell.ingest.sheets.testbed import NetworkSheet, is_network_sheet
        from stillwell.ingest.sheets.times import Calendar

        try:
            sheets = [Sheet.open(path, name) for path, name in tables.items()]
        except NotASheetError as error:
            raise StillwellError(f"{error}, and is not a pcap or pcapng file") from None
        calendar = Calendar(**settings)
        self._network = [NetworkSheet(one, calendar) for one in sheets if is_network_sheet(one)]
        if exports := [one for one in sheets if not is_network_sheet(one)]:
            self.export = read_exports(exports, calendar, self.warnings)

    def frames(self, on_bytes: Callable[[int], None] = lambda _: None) -> Iterator[Frames]:
        yield from self.captures.read(on_bytes)
        for sheet in self._network:
            yield from sheet.read()

    @property
    def events(self) -> list[Event] | None:
        """From the inputs' own label columns, once they have been read. A table's come first."""
        if self.export and self.export.events is not None:
            return self.export.events
        found = [sheet.events for sheet in self._network if sheet.events is not None]
        return sorted(event for events in found for event in events) if found else None


def _tables_in(path: Path) -> list[Path]:
    """A file that is no capture, or the tables of a folder that holds no capture."""
    if path == STDIN or not path.is_dir():
        return [path] * (is_foreign(path) and path.stat().st_size > 0)
    files = sorted(filter(Path.is_file, path.iterdir()))
    tables = [
        file for file in files if _TABLE_SUFFIXES & {suffix.lower() for suffix in file.suffixes}
    ]
    return tables if tables and all(map(is_foreign, files)) else []
