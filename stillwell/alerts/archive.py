"""Reading an incident store. A reader takes no lock that would hold up the sensor."""

import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from stillwell.alerts.outputs import Document
from stillwell.alerts.store import (
    DATABASE,
    JSON_COLUMNS,
    check_version,
    evidence_path,
    store_errors,
)

STALE_S = 60  # a sensor that has not written for this long is not running

# An incident is open until its sensor has judged a whole quiet period after it.
_IS_OPEN = """coalesce(open_until_s >= (SELECT json_extract(health, '$.now_s') FROM sensors
    WHERE sensors.sensor = incidents.sensor), 0)"""


class Query(NamedTuple):
    severity: int = 3  # or graver
    state: str = ""  # open or ended
    words: str = ""


class Archive:
    def __init__(self, folder: Path) -> None:
        """With no store there yet, it is empty."""
        self.folder, self._database = folder, None
        if (path := folder.absolute() / DATABASE).exists():
            with store_errors(folder):
                database = sqlite3.connect(f"{path.as_uri()}?mode=ro", 10, uri=True)
                database.row_factory = sqlite3.Row
                self._database = database if check_version(database, folder) else None

    def close(self) -> None:
        if self._database:
            self._database.close()

    def count(self, query: Query) -> dict[int, int]:
        """By severity."""
        where, values = _where(query)
        rows = self._rows(
            f"SELECT severity, count(*) AS n FROM incidents {where} GROUP BY 1", values
        )
        return {row["severity"]: row["n"] for row in rows}

    def timeline(self, query: Query, bins: int) -> tuple[int, int, list[Document]]:
        """Its start, the width of a bin, and the counts by bin and severity."""
        where, values = _where(query)
        ends = f"SELECT min(opened_s) AS first, max(opened_s) AS last FROM incidents {where}"
        span = next(self._rows(ends, values), {})
        if span.get("first") is None:
            return 0, 1, []
        width = (span["last"] - span["first"]) // bins + 1
        counts = f"SELECT (opened_s - ?) / ? AS bin, severity, count(*) AS n FROM incidents {where}"
        return (
            span["first"],
            width,
            list(self._rows(f"{counts} GROUP BY 1, 2", [span["first"], width, *values])),
        )

    def incidents(
        self, query: Query, most: int = -1, skip: int = 0, gravest_first: bool = False
    ) -> Iterator[Document]:
        where, values = _where(query)
        order = "severity, opened_s, number" if gravest_first else "opened_s DESC, number DESC"
        page = f"SELECT number FROM incidents {where} ORDER BY {order} LIMIT ? OFFSET ?"
        return self._select(f"number IN ({page}) ORDER BY {order}", [*values, most, skip])

    def numbered(self, number: int) -> Document | None:
        return next(self._select("number = ?", [number]), None)

    def named(self, incident: str) -> list[Document]:
        return list(self._select("id = ? ORDER BY opened_s DESC", [incident]))

    def sensors(self, column: str) -> dict[str, Document]:
        """Each one's `health` or `inventory`."""
        rows = self._rows(
            f"SELECT sensor, {column} FROM sensors WHERE {column} NOTNULL ORDER BY 1", []
        )
        return {row["sensor"]: row[column] for row in rows}

    def inventory(self, sensor: str) -> Document | None:
        rows = self._rows("SELECT inventory FROM sensors WHERE sensor = ?", [sensor])
        return next(rows, {}).get("inventory")

    def evidence(self, incident: Document) -> Path | None:
        path = evidence_path(self.folder, incident["number"], incident["id"])
        return path if incident["evidence_bytes"] and path.is_file() else None

    def _select(self, condition: str, values: list[Any]) -> Iterator[Document]:
        columns = f"incidents.*, details.*, {_IS_OPEN} AS is_open"
        return self._rows(
            f"SELECT {columns} FROM incidents JOIN details USING (number) WHERE {condition}", values
        )

    def _rows(self, statement: str, values: list[Any]) -> Iterator[Document]:
        with store_errors(self.folder):
            for row in self._database.execute(statement, values) if self._database else ():
                yield {
                    name: json.loads(value) if value and name in JSON_COLUMNS else value
                    for name, value in dict(row).items()
                }


def _where(query: Query) -> tuple[str, list[Any]]:
    conditions, words = ["severity <= ?"], query.words.casefold().split()[:8]
    conditions += ["instr(id || ' ' || lower(sensor) || ' ' || words, ?)"] * len(words)
    conditions += [f"{_IS_OPEN} = {int(query.state == 'open')}"] * bool(query.state)
    return f"WHERE {' AND '.join(conditions)}", [query.severity, *words]
