"""A command's inputs, told apart by content: captures, the testbed's network CSV, and tables."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stillwell.core.batches import Array, Frames
from stillwell.core.counters import Count
from stillwell.core.errors import StillwellError
from stillwell.core.events import Event
from stillwell.core.export import Export
from stillwell.ingest.files import STDIN, Captures, has_capture_magic, is_foreign, read_head

if TYPE_CHECKING:
    from stillwell.ingest.sheets.testbed import NetworkSheet

_TABLE_SUFFIXES = {".csv", ".tsv"}
_BLIND_SPOTS = {
    Count.CAPTURE_UNKNOWN_LINK: "packets have a link type that Stillwell cannot read",
    Count.CAPTURE_UNDECODABLE: "packets have broken or cut headers",
    Count.CAPTURE_TRUNCATED: "packets were cut by the snap length, so values may be missing",
    Count.TIME_WILD: "packets had a wild timestamp and took their neighbours' time",
    Count.WINDOWS_DROPPED_PACKETS: "packets did not fit in their window's table",
    Count.WINDOWS_DROPPED_OPERATIONS: "operations did not fit in their window's table",
}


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

    def frames(
        self, on_bytes: Callable[[int], None] = lambda _: None, needs_packets: bool = True
    ) -> Iterator[Frames]:
        is_empty, captures = self.has_packets, self.captures
        for frames in chain(captures.read(on_bytes), *(sheet.read() for sheet in self._network)):
            is_empty = False
            yield frames
        if is_empty and (needs_packets or captures.damage):
            cause = [*captures.damage, *captures.warnings]
            raise StillwellError("no packets to read" + "".join(f": {text}" for text in cause[:1]))

    def check_undamaged(self) -> None:
        if self.captures.damage:
            raise StillwellError("; ".join(self.captures.damage))

    def check_understood(self, counters: Array, windows_with_rows: int) -> None:
        """Silence about an input of which nothing was understood would pass for a clean result."""
        for count in (Count.CAPTURE_UNKNOWN_LINK, Count.CAPTURE_UNDECODABLE):
            if counters[count] == counters[Count.PACKETS] > 0:
                raise StillwellError(f"all {counters[count]:,} {_BLIND_SPOTS[count]}")
        if self.export and self.has_packets and not windows_with_rows:
            raise StillwellError(
                "the table and the packets cover different times; "
                "check `timezone` and `date_order` in stream.yaml"
            )

    def warn_of_blind_spots(self, counters: Array, say: Callable[[str], None]) -> None:
        counted = [f"{counters[c]:,} {text}" for c, text in _BLIND_SPOTS.items() if counters[c]]
        for warning in (*self.warnings, *counted):
            say(f"warning: {warning}")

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
