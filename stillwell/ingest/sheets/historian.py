"""Historian exports: a column of times, and a column for each signal."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from stillwell.core.errors import StillwellError
from stillwell.core.export import Export
from stillwell.ingest.sheets.labels import LABEL_TITLES, attack_names, events_of_rows, is_label
from stillwell.ingest.sheets.numbers import BLANKS, Numbers
from stillwell.ingest.sheets.sheet import ROW, Sheet, plain
from stillwell.ingest.sheets.times import Calendar, parse_times

MAX_CELLS = 1 << 27
MAX_NAME = 200
_TIME_TITLES = (
    "timestamp",
    "datetime",
    "time",
    "time utc",
    "timestamp utc",
    "t_stamp",
    "ts",
    "date",
)
_ROW_NUMBERS = ("unnamed0", "index", "id", "row", "")
_LARGEST = 1e30


def read_exports(sheets: Sequence[Sheet], calendar: Calendar, warnings: list[str]) -> Export:
    """Several files make one table, whether they hold other times or other columns."""
    parts = [_read(sheet, calendar, warnings) for sheet in sheets]
    names = list({name.casefold(): name for part in parts for name in part.names}.values())
    position = {name.casefold(): number for number, name in enumerate(names)}
    ts_ns = np.concatenate([part.ts_ns for part in parts])
    _check_size(len(ts_ns) * len(names), "the input")
    values, start = np.full((len(ts_ns), len(names)), np.nan), 0
    for part in parts:
        columns = [position[name.casefold()] for name in part.names]
        values[start : start + len(part.ts_ns), columns] = part.values
        start += len(part.ts_ns)
    order = np.argsort(ts_ns, kind="stable")
    labelled = [part.events for part in parts if part.events is not None]
    events = sorted({event for found in labelled for event in found}) if labelled else None
    return Export(names, ts_ns[order], values[order], events, parts[0].date_order)


def _check_size(cells: int, name: str) -> None:
    if cells > MAX_CELLS:
        raise StillwellError(f"{name} has more than {MAX_CELLS:,} cells; split it by time")


def _read(sheet: Sheet, calendar: Calendar, warnings: list[str]) -> Export:
    timing = _time_columns(sheet)
    titles = [
        title
        for title in sheet.header
        if title not in timing
        and plain(title) not in _ROW_NUMBERS + _TIME_TITLES
        and not is_label(title)
    ]
    if not titles or max(map(len, titles)) > MAX_NAME:
        problem = (
            f"a column's name is longer than {MAX_NAME} characters"
            if titles
            else "it has no signal"
        )
        raise StillwellError(f"{sheet.name} cannot be read as a table: {problem}")
    label, numbers = sheet.find(*LABEL_TITLES), Numbers(sheet.name)
    stamp = pl.concat_str(
        pl.nth([1 + [*filter(None, sheet.header)].index(t) for t in timing]), separator=" "
    )
    keys, values, words = [], [], dict[str, tuple[int, str]]()
    for batch in sheet.batches():
        batch = batch.filter(stamp.is_not_null() | (pl.sum_horizontal(pl.all().is_not_null()) > 2))
        stamps = batch.select(stamp).to_series().alias("time")
        keys.append(
            pl.DataFrame([batch[ROW], stamps, batch[label or ROW].cast(pl.String).alias("label")])
        )
        found = numbers.of(batch[titles])
        _note_words(batch, found, words)
        values.append(found.to_numpy())
        _check_size(sum(part.size for part in values), sheet.name)
    if not keys:
        raise StillwellError(f"{sheet.name} has no rows")
    rows, table = pl.concat(keys), np.concatenate(values)
    table[np.isinf(table)] = np.nan
    if sheet.find("label_n", "lable_n"):  # the testbed's own layout
        calendar = calendar._replace(usual_order="dmy")
    ts_ns, date_order = parse_times(rows["time"], rows[ROW], sheet.name, calendar)
    has_numbers = ~np.isnan(table).all(axis=0)
    if not has_numbers.any():
        raise StillwellError(f"{sheet.name} has no column of numbers")
    _warn_of_words(sheet, words, set(np.array(titles)[has_numbers]), warnings)
    order = np.argsort(ts_ns, kind="stable")
    events = events_of_rows(ts_ns[order], attack_names(rows["label"][order])) if label else None
    names = np.array(titles)[has_numbers].tolist()
    return Export(names, ts_ns, table[:, has_numbers].clip(-_LARGEST, _LARGEST), events, date_order)


def _time_columns(sheet: Sheet) -> list[str]:
    date, time = sheet.find("date"), sheet.find("time")
    if date and time:
        return [date, time]
    others = (title for title in sheet.header if plain(title) not in _ROW_NUMBERS)
    return [sheet.find(*_TIME_TITLES) or next(others, "")]


def _note_words(
    cells: pl.DataFrame, numbers: pl.DataFrame, words: dict[str, tuple[int, str]]
) -> None:
    """Keep each column's first cell that is neither a number nor a way to write a blank."""
    for title in numbers.columns:
        if title not in words and numbers[title].null_count() > cells[title].null_count():
            is_word = numbers[title].is_null() & ~cells[title].str.to_lowercase().is_in(BLANKS)
            for at in is_word.fill_null(False).arg_true()[:1]:
                words[title] = (cells[ROW][at], cells[title][at][:40])


def _warn_of_words(
    sheet: Sheet, words: dict[str, tuple[int, str]], signals: set[str], warnings: list[str]
) -> None:
    for is_signal, outcome in ((True, "such cells count as missing"), (False, "it is left out")):
        found = [(title, *word) for title, word in words.items() if (title in signals) == is_signal]
        for title, row, word in found[:1]:
            others = f", like {len(found) - 1} more" if found[1:] else ""
            warnings.append(
                f"{sheet.name}: column {title} has text (`{word}` in row {row}){others}; {outcome}"
            )
