"""Finding the separator and the header of a file as a historian or a spreadsheet saved it."""

import csv
import gzip
import io
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from stillwell.core.errors import StillwellError

MAX_COLUMNS = 100_000
MAX_LINE = 1 << 22  # characters; the header and the first row must lie within this much too
MAX_CELL = 200  # characters of a time, a name or a label
ROW = "\0row"  # the name of the column that numbers each batch's rows, from the top of the file

_SEPARATORS = ("\t", ";", ",", "|")
_HEAD_ROWS = 512
_MEAN_CELL = 16  # characters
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
        with _text(path, name) as file:
            head = file.read(MAX_LINE)
        if not head.strip():
            raise NotASheetError(f"{name} is empty")
        lines = head.split("\n", _HEAD_ROWS)
        is_cut = len(head) == MAX_LINE or len(lines) > _HEAD_ROWS
        lines = lines[: len(lines) - is_cut]
        found = [
            (*place, separator)
            for separator in _SEPARATORS
            if (place := _find_header(lines, separator))
        ]
        if not found and is_cut and len(lines) < _HEAD_ROWS:
            raise NotASheetError(
                f"{name} has no header and first row within {MAX_LINE:,} characters"
            )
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
        by_title = self._by_plain_title
        return next((by_title[plain(title)] for title in titles if plain(title) in by_title), None)

    @cached_property
    def _by_plain_title(self) -> dict[str, str]:
        return {plain(title): title for title in self.header if title}

    def batches(self) -> Iterator[pl.DataFrame]:
        """The titled columns as text, null where blank, without the empty rows."""
        titles = [title or f"\0{number}" for number, title in enumerate([*self.header, ""])]
        for row, text in self._texts():
            if len(batch := self._parse(text, titles, row)):
                yield batch

    def check_size(self, most_rows: int, most_cells: int) -> None:
        """For a reader that holds it all. Counting is quick, and takes no memory."""
        rows, characters = -self.first_row, 0
        with _text(self.path, self.name) as file:
            while text := file.read(_BATCH):
                rows, characters = rows + text.count("\n"), characters + len(text)
                for noun, count, most in (
                    ("rows", rows, most_rows),
                    ("cells", rows * len(self.header), most_cells),
                    ("characters", characters, most_cells * _MEAN_CELL),
                ):
                    if count > most:
                        raise StillwellError(
                            f"{self.name} has more than {most:,} {noun}; split it by time"
                        )

    def check_short(self, batch: pl.DataFrame, *titles: str | None) -> None:
        """For the columns that are kept as text."""
        for title in filter(None, titles):
            for row in batch[ROW].filter(batch[title].str.len_chars() > MAX_CELL)[:1]:
                raise StillwellError(
                    f"{self.name} row {row}: its {title} is longer than {MAX_CELL} characters"
                )

    def _texts(self) -> Iterator[tuple[int, str]]:
        """Whole rows, and the number of the first. A short line still takes a whole row's room."""
        lines, room, width, first = list[str](), _BATCH, len(self.header), self.first_row + 1
        is_quoted = False
        with _text(self.path, self.name) as file:
            for line in islice(iter(partial(file.readline, MAX_LINE), ""), self.first_row, None):
                if len(line) == MAX_LINE:
                    raise StillwellError(
                        f"{self.name} has a line of {MAX_LINE:,} characters or more"
                    )
                lines.append(line)
                room -= max(len(line), width)
                is_quoted ^= line.count('"') % 2 == 1
                if room <= 0 and (not is_quoted or room < -MAX_LINE):
                    yield first, "".join(lines)
                    lines, room, first, is_quoted = [], _BATCH, first + len(lines), False
        yield first, "".join(lines)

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
        cells, height = flat(batch).str.strip_chars().replace("", None), len(batch)
        is_filled = cells.is_not_null().to_numpy().reshape(len(titles), height)
        for at in np.flatnonzero(is_filled[-1])[:1]:
            raise StillwellError(f"{self.name} row {row + at} has more cells than the header")
        places = {title: at for at, title in enumerate(self.header) if title}
        batch = pl.DataFrame(
            {ROW: np.arange(row, row + height)}
            | {title: cells.slice(at * height, height) for title, at in places.items()}
        )
        # Exports joined end to end repeat their header.
        titles = list(places)
        is_header = batch[titles[0]].is_in(titles).fill_null(False).to_numpy()
        for at in np.flatnonzero(is_header).tolist():
            if list(batch.row(at)[1:]) != titles:
                raise StillwellError(f"{self.name} row {row + at} is a header with other columns")
        is_kept = ~is_header & is_filled[list(places.values())].any(axis=0)
        return batch if is_kept.all() else batch.filter(is_kept)


def flat(batch: pl.DataFrame) -> pl.Series:
    """Column after column. Polars takes as long over an operation as over a thousand cells."""
    return pl.concat(batch.get_columns(), rechunk=True)


def plain(title: str) -> str:
    """
    >>> plain("Time (UTC)"), plain("ATT_FLAG")
    ('timeutc', 'attflag')
    """
    return re.sub(r"[\W_]+", "", title.casefold())


@contextmanager
def _text(path: Path, name: str) -> Iterator[IO[str]]:
    with path.open("rb") as file:
        is_zipped = file.read(2) == b"\x1f\x8b"
    try:
        with io.BufferedReader(gzip.GzipFile(path) if is_zipped else io.FileIO(path)) as raw:
            yield io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)[:4]), errors="replace")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise StillwellError(f"{name} is damaged: {error}") from None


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
