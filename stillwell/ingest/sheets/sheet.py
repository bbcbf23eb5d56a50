"""Finding the separator and the header of a file as a historian or a spreadsheet saved it."""

import csv
import gzip
import io
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import polars as pl

from stillwell.core.errors import StillwellError

MAX_COLUMNS = 100_000
MAX_LINE = 1 << 22  # characters; the header and the first row must lie within this much too
ROW = "\0row"  # the name of the column that numbers each batch's rows, from the top of the file

_SEPARATORS = ("\t", ";", ",", "|")
_HEAD_ROWS = 64
_BATCH = 1 << 23  # characters
_TIME_LIKE = re.compile(
    r"\d{1,4}[-/. ]\w{1,9}[-/. ]+\d{2,4}([t ,].*)?"  # 31/01/2026 14:05
    r"|[a-z]{3,9}\.? \d{1,2}, ?\d{4}.*"  # Jan 31, 2026
    r"|\d{9,19}([.,]\d*)?|\d{5}[.,]\d+",
    re.I,
)


class NotASheetError(StillwellError):
    pass


@dataclass(frozen=True)
class Sheet:
    path: Path
    name: str  # for messages
    separator: str
    header: list[str]
    first_row: int  # the number of lines before the data

    @classmethod
    def open(cls, path: Path, name: str | None = None) -> "Sheet":
        name = name or str(path)
        if str(path) == "-" or (path.exists() and not path.is_file()):
            raise StillwellError(f"{name} must be a plain file, not a pipe or a folder")
        with _text(path) as file:
            head = _read(file, MAX_LINE, name)
        if not head.strip():
            raise NotASheetError(f"{name} is empty")
        lines = head.split("\n")[: _HEAD_ROWS * 8]
        lines = lines[: max(len(lines) - (len(head) == MAX_LINE), 1)]
        found = [
            (*place, separator)
            for separator in _SEPARATORS
            if (place := _find_header(lines, separator))
        ]
        if not found:
            raise NotASheetError(f"{name} has no header row with a column of times below it")
        header, first_row, separator = max(found, key=lambda place: len(place[0]))
        if len(header) > MAX_COLUMNS:
            raise StillwellError(
                f"{name} has {len(header):,} columns; the limit is {MAX_COLUMNS:,}"
            )
        for title, count in Counter(title.casefold() for title in header if title).items():
            if count > 1:
                raise StillwellError(f"{name} has {count} columns named `{title}`")
        return cls(path, name, separator, header, first_row)

    def find(self, *titles: str) -> str | None:
        """The column with the first of these titles, whatever its case and spacing."""
        by_title = {plain(title): title for title in self.header if title}
        return next((by_title[plain(title)] for title in titles if plain(title) in by_title), None)

    def batches(self) -> Iterator[pl.DataFrame]:
        """The titled columns as text, null where blank, without the empty rows."""
        titles = [title or f"\0{number}" for number, title in enumerate([*self.header, ""])]
        with _text(self.path) as file:
            for _ in range(self.first_row):
                file.readline()
            row = self.first_row + 1
            while text := _read(file, _BATCH, self.name):
                # Stop at the end of a line, and not inside quotes.
                text += _read(file, MAX_LINE, self.name, to_line_end=True)
                for _ in range(_HEAD_ROWS * (text.count('"') % 2)):
                    text += _read(file, MAX_LINE, self.name, to_line_end=True)
                    if text.count('"') % 2 == 0:
                        break
                batch = self._parse(text, titles, row)
                row += text.count("\n")
                if len(batch):
                    yield batch

    def _parse(self, text: str, titles: list[str], row: int) -> pl.DataFrame:
        blank_header = self.separator * (len(titles) - 1) + "\n"
        try:
            batch = pl.read_csv(
                (blank_header + text).encode(),
                has_header=False,
                separator=self.separator,
                schema=dict.fromkeys(titles, pl.String),
                truncate_ragged_lines=True,
            )[1:]
        except pl.exceptions.PolarsError:
            raise StillwellError(
                f"{self.name} has a stray quotation mark from row {row} on"
            ) from None
        batch = batch.select(pl.all().str.strip_chars().replace("", None)).with_row_index(ROW, row)
        for extra in batch.filter(pl.nth(-1).is_not_null())[ROW][:1]:
            raise StillwellError(f"{self.name} row {extra} has more cells than the header")
        batch = batch[[ROW, *filter(None, self.header)]]
        # Exports joined end to end repeat their header.
        titles = batch.columns[1:]
        is_header = batch[titles[0]].is_in(titles).fill_null(False)
        for row, *cells in batch.filter(is_header).iter_rows():
            if cells != titles:
                raise StillwellError(f"{self.name} row {row} is a header with other columns")
        return batch.filter(
            ~is_header & pl.any_horizontal(pl.nth(range(1, batch.width)).is_not_null())
        )


def plain(title: str) -> str:
    """
    >>> plain("Time (UTC)"), plain("ATT_FLAG")
    ('timeutc', 'attflag')
    """
    return re.sub(r"[\W_]+", "", title.casefold())


def _text(path: Path) -> IO[str]:
    with path.open("rb") as file:
        is_zipped = file.read(2) == b"\x1f\x8b"
    raw = io.BufferedReader(gzip.GzipFile(path) if is_zipped else io.FileIO(path))
    return io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)[:4]), errors="replace")


def _read(file: IO[str], most: int, name: str, to_line_end: bool = False) -> str:
    try:
        text = file.readline(most) if to_line_end else file.read(most)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise StillwellError(f"{name} is damaged: {error}") from None
    if to_line_end and len(text) == most:
        raise StillwellError(f"{name} has a line longer than {most:,} characters")
    return text


def _find_header(lines: list[str], separator: str) -> tuple[list[str], int] | None:
    """The fullest row above the data, which starts where a row as wide as that holds a time."""
    header, start = list[str](), 0
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if not any(cells):
                continue
            width = len(set(header) - {""})
            is_timed = any(_TIME_LIKE.fullmatch(cell) for cell in cells)
            is_timed |= {"start", "end"} <= set(map(plain, header))  # labels may count from zero
            if is_timed and width >= 2 and width <= len(cells) and not any(cells[len(header) :]):
                return header, start
            if not is_timed and len(set(cells) - {""}) >= width + (width > 2):
                header = cells
            start = reader.line_num
    except csv.Error:
        return None
    is_bare = len(set(header) - {""}) >= 2 and sum(map(bool, lines)) == 1
    return (header, start) if is_bare else None
