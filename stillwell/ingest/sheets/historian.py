"""Historian exports: a column of times, and a column for each signal or a row for each reading."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from stillwell.core.batches import Array
from stillwell.core.errors import StillwellError
from stillwell.core.export import MAX_CELLS, Export
from stillwell.core.terms import SECOND_NS
from stillwell.ingest.sheets.labels import LABEL_TITLES, attack_names, events_of_rows, is_label
from stillwell.ingest.sheets.numbers import BLANKS, Numbers
from stillwell.ingest.sheets.sheet import MAX_CELL, MAX_COLUMNS, ROW, Sheet, flat, plain
from stillwell.ingest.sheets.times import Calendar, parse_times

MAX_ROWS = 1 << 24
_TIME_TITLES = ("timestamp", "datetime", "time", "t_stamp", "date")
_ROW_NUMBERS = ("unnamed0", "index", "id", "row", "no", "")  # as the first column
_TAG_TITLES = ("tag name", "tag", "tag id", "tag path", "signal", "point", "variable", "name")
_LARGEST = 1e30


def read_exports(sheets: Sequence[Sheet], calendar: Calendar, warnings: list[str]) -> Export:
    """Several files make one table, whether they hold other times or other columns."""
    parts: list[Export] = []
    for sheet in sheets:
        sheet.check_size(MAX_ROWS, MAX_CELLS)
        parts += filter(None, [_read(sheet, calendar, warnings)])
        _check_size(sum(part.values.size for part in parts), "the input")
    if not parts:
        raise StillwellError(f"{sheets[0].name} has no rows")
    names = list({name.casefold(): name for part in parts for name in part.names}.values())
    position = {name.casefold(): number for number, name in enumerate(names)}
    ts_ns = np.concatenate([part.ts_ns for part in parts])
    _check_size(len(ts_ns) * len(names), "the input")
    values, start = np.full((len(ts_ns), len(names)), np.nan), 0
    for part in parts:
        columns = [position[name.casefold()] for name in part.names]
        _check_agreement(part, ts_ns[:start], values[:start, columns])
        values[start : start + len(part.ts_ns), columns] = part.values
        start += len(part.ts_ns)
    order = np.argsort(ts_ns, kind="stable")
    labelled = [part.events for part in parts if part.events is not None]
    events = sorted({event for found in labelled for event in found}) if labelled else None
    period_s = min((part.period_s for part in parts if part.period_s), default=None)
    return Export(names, ts_ns[order], values[order], period_s, events, parts[0].date_order)


def _check_agreement(part: Export, ts_ns: Array, values: Array) -> None:
    """Files that give one column two values at a time are about different signals."""
    _, theirs, own = np.intersect1d(ts_ns, part.ts_ns, return_indices=True)
    differences = np.count_nonzero(abs(values[theirs] - part.values[own]) > 0, axis=0)
    for column in np.flatnonzero(differences > max(len(own) // 2, 1))[:1]:
        raise StillwellError(
            f"several files give other values for `{part.names[column]}` at the same times; "
            "name each column after its signal"
        )


def _check_size(cells: int, name: str) -> None:
    if cells > MAX_CELLS:
        raise StillwellError(f"{name} has more than {MAX_CELLS:,} cells; split it by time")


def _read(sheet: Sheet, calendar: Calendar, warnings: list[str]) -> Export | None:
    timing, label = _time_columns(sheet), sheet.find(*LABEL_TITLES)
    tag, value = sheet.find(*_TAG_TITLES), sheet.find("value")
    titles = (
        [value]
        if tag and value
        else [t for t in _titles(sheet) if t not in timing and not is_label(t)]
    )
    if not titles:
        raise StillwellError(f"{sheet.name} has no column for a signal")
    numbers, keys, values, words = Numbers(sheet.name), [], [], dict[str, tuple[int, str]]()
    kept = {"label": label, "tag": value and tag}
    for batch in sheet.batches():
        sheet.check_short(batch, *timing, *kept.values())
        stamps = batch[timing].select(pl.concat_str(pl.all(), separator=" ")).to_series()
        is_row = stamps.is_not_null().to_numpy()
        if not is_row.all():  # a row with no time and only one cell is a remark
            is_row = is_row | (batch.drop(ROW).select(pl.all().is_not_null()).to_numpy().sum(1) > 1)
        # Adding "" copies a column, which would otherwise keep its whole batch in memory.
        texts = {name: batch[title] + "" for name, title in kept.items() if title}
        keys.append(pl.DataFrame({"time": stamps, "row": batch[ROW]} | texts).filter(is_row))
        cells = flat(batch[titles])
        found = numbers.of(cells)
        for column, at in _first_words(cells, found, len(batch)):
            words.setdefault(titles[column], (batch[ROW][at], batch[titles[column]][at][:40]))
        values.append(found.reshape(len(titles), -1).T[is_row])
    if not sum(map(len, keys)):
        return None
    rows, table = pl.concat(keys), np.concatenate(values).clip(-_LARGEST, _LARGEST)
    if sheet.find("label_n", "lable_n"):  # the testbed's own layout
        calendar = calendar._replace(usual_order="dmy")
    ts_ns, date_order = parse_times(rows["time"], rows["row"], sheet.name, calendar)
    has_numbers, order = ~np.isnan(table).all(axis=0), np.argsort(ts_ns, kind="stable")
    if not has_numbers.any():
        raise StillwellError(f"{sheet.name} has no column of numbers")
    names, table = np.array(titles)[has_numbers].tolist(), table[:, has_numbers]
    _warn_of_words(sheet, words, set(names), warnings)
    events = events_of_rows(ts_ns[order], attack_names(rows["label"][order])) if label else None
    if tag and value:
        names, ts_ns, table = _by_tag(
            rows["tag"].fill_null("(no tag)"), ts_ns, table[:, 0], sheet.name
        )
    if max(map(len, names)) > MAX_CELL:
        raise StillwellError(
            f"{sheet.name} has a signal whose name is longer than {MAX_CELL} characters"
        )
    for name in [name for name in names if "\N{REPLACEMENT CHARACTER}" in name][:1]:
        warnings.append(f"{sheet.name} is not UTF-8, so `{name}` is misspelt; save it as CSV UTF-8")
    is_timing = ~np.isnan(table[:, np.isnan(table).sum(axis=0).argmin()]) | (not (tag and value))
    return Export(names, ts_ns, table, _period_s(ts_ns[is_timing]), events, date_order)


def _by_tag(
    tags: pl.Series, ts_ns: Array, values: Array, source: str
) -> tuple[list[str], Array, Array]:
    """A long export, with a row for each reading, as a column for each tag."""
    names = tags.filter(~np.isnan(values)).unique(maintain_order=True).to_list()
    if len(names) > MAX_COLUMNS:
        raise StillwellError(f"{source} has {len(names):,} tags; the limit is {MAX_COLUMNS:,}")
    column = tags.replace_strict(names, range(len(names)), default=-1).to_numpy()
    times, row = np.unique(ts_ns // SECOND_NS * SECOND_NS, return_inverse=True)
    _check_size(len(times) * len(names), source)
    table = np.full((len(times), len(names)), np.nan)
    order = np.argsort(ts_ns, kind="stable")
    order = order[~np.isnan(values[order])]
    table[row[order], column[order]] = values[order]
    return names, times, table


def _period_s(ts_ns: Array) -> int | None:
    gaps = np.diff(np.unique(ts_ns))
    return max(round(np.median(gaps) / SECOND_NS), 1) if len(gaps) > 2 else None


def _titles(sheet: Sheet) -> list[str]:
    return list(filter(None, sheet.header[plain(sheet.header[0]) in _ROW_NUMBERS :]))


def _time_columns(sheet: Sheet) -> list[str]:
    date, time = sheet.find("date"), sheet.find("time")
    return [date, time] if date and time else [sheet.find(*_TIME_TITLES) or _titles(sheet)[0]]


def _first_words(cells: pl.Series, numbers: Array, height: int) -> list[tuple[int, int]]:
    """Each column's first cell that is neither a number nor a way to write a blank."""
    odd = np.flatnonzero(np.isnan(numbers) & cells.is_not_null().to_numpy())
    odd = odd[~cells.gather(odd).str.to_lowercase().is_in(BLANKS).to_numpy()]
    return [divmod(at, height) for at in odd[np.diff(odd // height, prepend=-1) > 0].tolist()]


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
