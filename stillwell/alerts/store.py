"""The incident store: SQLite, with a small pcap beside it for each incident."""

import json
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import starmap
from pathlib import Path
from typing import Any

from stillwell.alerts.outputs import Document, Output
from stillwell.core.disk import replace_file
from stillwell.core.errors import StillwellError

FORMAT_VERSION = 1
DATABASE, EVIDENCE = "incidents.db", "evidence"
MAX_INCIDENTS, MAX_SENSORS = 250_000, 256  # each replayed file counts as a sensor
_DISK_BLOCK = 4096
_OUR_FILE = re.compile(r"\.?[0-9a-f]{8}-\d+\.pcap(\.draft)?")

# An id is short, so one may come again at another time. `record` is the latest EVE record.
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS incidents (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL, sensor TEXT NOT NULL, opened_s INTEGER NOT NULL,
    open_until_s INTEGER, last_s INTEGER, severity INTEGER, is_muted INTEGER DEFAULT 0,
    words TEXT, evidence_bytes INTEGER DEFAULT 0,
    UNIQUE (id, sensor, opened_s)
);
CREATE TABLE IF NOT EXISTS details (
    number INTEGER PRIMARY KEY REFERENCES incidents ON DELETE CASCADE,
    record TEXT, detectors TEXT, grants TEXT, plot TEXT, key_ns INTEGER
);
CREATE TABLE IF NOT EXISTS sensors (sensor TEXT PRIMARY KEY, health TEXT, inventory TEXT);
CREATE INDEX IF NOT EXISTS by_time ON incidents (opened_s, severity);
CREATE INDEX IF NOT EXISTS by_worth ON incidents (severity DESC, number, evidence_bytes)
    WHERE evidence_bytes;
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_COLUMNS = {
    "incidents": ("open_until_s", "last_s", "severity", "is_muted", "words", "evidence_bytes"),
    "details": ("record", "detectors", "grants", "plot", "key_ns"),
    "sensors": ("health", "inventory"),
}
JSON_COLUMNS = {"record", "detectors", "grants", "plot", "health", "inventory"}


@contextmanager
def store_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        # SQLite has only "disk I/O error" for a shared-memory file that cannot grow.
        is_full = getattr(error, "sqlite_errorname", "") == "SQLITE_IOERR_SHMSIZE"
        cause = "the disk is full" if is_full else error
        raise StillwellError(f"{folder / DATABASE}: {cause}") from None


def check_version(database: sqlite3.Connection, folder: Path) -> int:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise StillwellError(f"the store {folder} has format {version}; upgrade Stillwell")
    return version


def evidence_path(folder: Path, number: int, incident: str) -> Path:
    return folder / EVIDENCE / _evidence_name(number, incident)


def _evidence_name(number: int, incident: str) -> str:
    return f"{incident}-{number}.pcap"


class Store(Output):
    """It takes changes, not EVE records. Each names a `sensor`, and an `incident` if it is of one.

    Past its limits, the least severe and then the oldest go first.
    """

    name = "the incident store"

    def __init__(self, folder: Path, evidence_mb: float) -> None:
        self.folder, self._quota = folder, int(evidence_mb * 2**20)
        self._mishap: OSError | None = None
        self._is_open = False

    def open(self) -> None:
        """`send` does this too, so a store that starts on a full disk works once there is room."""
        if self._is_open:
            return
        self.folder.mkdir(0o750, parents=True, exist_ok=True)
        (self.folder / EVIDENCE).mkdir(exist_ok=True)
        with store_errors(self.folder), ExitStack() as on_failure:
            self._database = sqlite3.connect(self.folder / DATABASE, 10, check_same_thread=False)
            on_failure.callback(self._database.close)
            version = check_version(self._database, self.folder)
            for pragma in ("journal_mode = WAL", "synchronous = NORMAL", "foreign_keys = ON"):
                self._database.execute(f"PRAGMA {pragma}")
            if not version:
                self._database.executescript(_SCHEMA)
            with self._changing():
                self._sweep()
            on_failure.pop_all()
        self._is_open = True

    def send(self, records: list[Document]) -> None:
        self.open()
        with self._changing():
            for change in records:
                self._apply(change)
            if any("record" in change or "evidence" in change for change in records):
                self._trim()

    def tend(self) -> None:
        """Evidence that could not be written is reported, and holds up no incident."""
        mishap, self._mishap = self._mishap, None
        if mishap:
            raise mishap

    def close(self) -> None:
        if self._is_open:
            self._database.close()

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """One transaction, which keeps other writers away from the evidence too."""
        with store_errors(self.folder), self._database:
            self._database.execute("BEGIN IMMEDIATE")
            yield

    def _sweep(self) -> None:
        """A crash may have left evidence that no incident names, and so no quota counts."""
        kept = self._database.execute("SELECT number, id FROM incidents WHERE evidence_bytes")
        named = set(starmap(_evidence_name, kept))
        for name in set(os.listdir(self.folder / EVIDENCE)) - named:
            if _OUR_FILE.fullmatch(name):
                (self.folder / EVIDENCE / name).unlink()

    def _apply(self, change: Document) -> None:
        run = self._database.execute
        if "incident" not in change:
            run("INSERT OR IGNORE INTO sensors (sensor) VALUES (?)", [change["sensor"]])
            self._update("sensors", "sensor", change["sensor"], change)
            newest = "SELECT sensor FROM sensors ORDER BY json_extract(health, '$.written_s') DESC"
            run(f"DELETE FROM sensors WHERE sensor NOT IN ({newest} LIMIT {MAX_SENSORS})")
            return
        key = (change["incident"], change["sensor"], change["opened_s"])
        found = run("SELECT number FROM incidents WHERE (id, sensor, opened_s) = (?, ?, ?)", key)
        (number,) = found.fetchone() or (None,)
        if not number and "record" in change:
            number = run(
                "INSERT INTO incidents (id, sensor, opened_s) VALUES (?, ?, ?)", key
            ).lastrowid
            run("INSERT INTO details (number) VALUES (?)", [number])
        if not number:
            return
        if "record" in change:
            change = change | _searchable(change["record"])
        if 0 < len(pcap := change.get("evidence", b"")) <= self._quota:
            try:
                replace_file(evidence_path(self.folder, number, key[0]), pcap, is_durable=False)
                change = change | {"evidence_bytes": -(-len(pcap) // _DISK_BLOCK) * _DISK_BLOCK}
            except OSError as error:
                self._mishap = error
        for table in ("incidents", "details"):
            self._update(table, "number", number, change)

    def _update(self, table: str, key: str, value: Any, change: Document) -> None:
        if names := [name for name in _COLUMNS[table] if name in change]:
            values = [json.dumps(change[n]) if n in JSON_COLUMNS else change[n] for n in names]
            settings = ", ".join(f"{name} = ?" for name in names)
            self._database.execute(
                f"UPDATE {table} SET {settings} WHERE {key} = ?", [*values, value]
            )

    def _trim(self) -> None:
        run = self._database.execute
        (used,) = run("SELECT total(evidence_bytes) FROM incidents WHERE evidence_bytes").fetchone()
        (count,) = run("SELECT count(*) FROM incidents").fetchone()
        least = "SELECT number, id, evidence_bytes FROM incidents"
        least += " {} ORDER BY severity DESC, number LIMIT ?"
        if count > MAX_INCIDENTS:
            for number, name, size in run(
                least.format(""), [count - MAX_INCIDENTS * 99 // 100]
            ).fetchall():
                run("DELETE FROM incidents WHERE number = ?", [number])
                evidence_path(self.folder, number, name).unlink(missing_ok=True)
                used -= size
        while used > self._quota:
            number, name, size = run(least.format("WHERE evidence_bytes"), [1]).fetchone()
            run("UPDATE incidents SET evidence_bytes = 0 WHERE number = ?", [number])
            evidence_path(self.folder, number, name).unlink(missing_ok=True)
            used -= size


def _searchable(record: Document) -> Document:
    alert = record["alert"]
    ends = [record.get("src_ip", ""), record.get("dest_ip", "")]
    words = " ".join([alert["signature"], *ends, *alert["metadata"]["observed"]])
    return {"severity": alert["severity"], "words": words.casefold()}
