"""A queue of messages on disk, of bounded size, that outlasts the process."""

import sqlite3
from pathlib import Path

from stillwell.core.errors import StillwellError

_BATCH = 500


class Spool:
    def __init__(self, path: Path, most_mb: float) -> None:
        """A damaged one is set aside, as `.damaged`, since a dead output must stop nothing."""
        try:
            self._open(path, most_mb)
        except sqlite3.OperationalError as error:
            raise StillwellError(f"{path}: {error}") from None
        except sqlite3.DatabaseError:
            self._database.close()
            path.replace(path.with_suffix(".damaged"))
            self._open(path, most_mb)

    def _open(self, path: Path, most_mb: float) -> None:
        self._database = sqlite3.connect(path, 10, check_same_thread=False)
        self._database.executescript(
            f"""
            CREATE TABLE IF NOT EXISTS queue (
                number INTEGER PRIMARY KEY AUTOINCREMENT, message BLOB
            );
            PRAGMA max_page_count = {max(int(most_mb * 256), 8)};
            """
        )

    def add(self, messages: list[bytes]) -> None:
        try:
            with self._database:
                self._database.executemany("INSERT INTO queue (message) VALUES (?)", zip(messages))
        except sqlite3.Error as error:
            raise StillwellError(f"its spool takes no more: {error}") from None

    def after(self, number: int) -> list[tuple[int, bytes]]:
        select = "SELECT number, message FROM queue WHERE number > ? ORDER BY number LIMIT ?"
        return self._database.execute(select, (number, _BATCH)).fetchall()

    def remove_through(self, number: int) -> None:
        try:
            with self._database:
                self._database.execute("DELETE FROM queue WHERE number <= ?", [number])
        except sqlite3.Error as error:
            raise StillwellError(f"its spool cannot be emptied: {error}") from None

    def close(self) -> None:
        self._database.close()
