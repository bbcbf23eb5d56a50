"""Times as people write them."""

from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from stillwell.core.batches import Array
from stillwell.core.errors import StillwellError
from stillwell.core.terms import DAY_S, SECOND_NS
from stillwell.ingest.formats import LAST_SECOND

_MONTHS = {
    name: str(n + 1)
    for n, name in enumerate(
        ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
    )
}
_PATTERN = (
    r"^(?<a>\d{1,4}|[a-z]{3,9})(?<mark>[-/. ])\s?(?<b>\d{1,2}|[a-z]{3,9})[-/., ]+(?<c>\d{1,4})"
    r"(?:[t ,]+(?<hour>\d{1,2})(?:[:.](?<minute>\d\d)"
    r"(?:[:.](?<second>\d\d)(?:[.,](?<fraction>\d+))?)?)?"
    r"\s*(?<half>[ap]m)?\s*(?<zone>z|utc|gmt|[-+]\d\d(?::?\d\d)?)?)?$"
)
_COMPACT = {
    r"^((?:19|20)\d\d)(\d\d)(\d\d)[T ]?(\d\d)(\d\d)(\d\dZ?)$": "${1}-${2}-${3} ${4}:${5}:${6}",
    r"^((?:19|20)\d\d)(\d\d)(\d\d)[T ]?(\d\d)(\d\d)$": "${1}-${2}-${3} ${4}:${5}",
}
_EARLIEST_EPOCH_S = 1e8  # 1973: a smaller number is a row count, or a spreadsheet's serial date


class Calendar(NamedTuple):
    """How to read what a time leaves unsaid."""

    timezone: str = "UTC"
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    usual_order: str | None = None  # for dates that nothing else settles


def parse_times(
    cells: pl.Series,
    rows: pl.Series,
    source: str,
    calendar: Calendar,
    earliest_s: float = _EARLIEST_EPOCH_S,
) -> tuple[Array, str | None]:
    """Nanoseconds since 1970, and the order of the dates if that had to be worked out."""

    def refuse(is_bad: Array, problem: str) -> None:
        for at in np.flatnonzero(is_bad)[:1].tolist():
            raise StillwellError(f"{source} row {rows[at]}: `{(cells[at] or '')[:40]}` {problem}")

    for pattern, spelled_out in _COMPACT.items():
        cells = cells.str.replace(pattern, spelled_out)
    numbers = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).to_numpy()
    is_number = np.isfinite(numbers)
    ts_ns, order = np.full(len(cells), -1), None
    if not is_number.all():
        parts = cells.str.to_lowercase().str.extract_groups(_PATTERN).struct.unnest()
        is_dotted = (parts["mark"] == ".").any()  # nearly always with the day first
        try:
            readings = {
                name: _moments(parts, name, calendar.timezone) for name in _orders(parts, calendar)
            }
        except pl.exceptions.ComputeError:
            raise StillwellError(
                f"timezone: `{calendar.timezone}` is not a name like Europe/Rome"
            ) from None
        order = _likeliest(
            readings, ~is_number, calendar.usual_order or ("dmy" if is_dotted else None)
        )
        if order is None:
            refuse(
                ~is_number, "could have the day or the month first; set `date_order` in stream.yaml"
            )
        ts_ns = readings[order or "dmy"]
        order = order if len(readings) > 1 else None
    # Seconds, or milli-, micro- or nanoseconds.
    seconds = numbers[is_number] / 1000.0 ** np.digitize(numbers[is_number], [1e11, 1e14, 1e17])
    is_epoch = (seconds >= earliest_s) & (seconds < LAST_SECOND)
    ts_ns[is_number] = np.rint(np.where(is_epoch, seconds, -1) * 1e6).astype(np.int64) * 1000
    refuse(ts_ns < 0, "is not a time; write it like 2026-01-31 14:05:00")
    return ts_ns, order


def _orders(parts: pl.DataFrame, calendar: Calendar) -> list[str]:
    """The orders that dates which do not speak for themselves could be in."""
    if calendar.date_order:
        return [calendar.date_order]
    date = parts["a"] + parts["mark"] + parts["b"] + parts["mark"] + parts["c"]
    patterns = {"dmy": "", "mdy": r"^\d\d?[-/. ]\d", "ymd": r"^\d\d-\d\d?-\d\d?$"}
    return [
        order
        for order, pattern in patterns.items()
        if not pattern or date.str.contains(pattern).any()
    ]


def _likeliest(readings: dict[str, Array], is_dated: Array, usual: str | None) -> str | None:
    """The order in which most dates exist, or the one in which midnight makes no leap."""
    flaws = {order: np.count_nonzero(times[is_dated] < 0) for order, times in readings.items()}
    orders = [order for order in readings if flaws[order] == min(flaws.values())]
    if flaws[orders[0]] or all((readings[order] == readings[orders[0]]).all() for order in orders):
        return orders[0]
    steady = [
        order
        for order in orders
        if np.diff(np.sort(readings[order][is_dated])).max(initial=0) < DAY_S * SECOND_NS
    ]
    return steady[0] if len(steady) == 1 else usual if usual in orders else None


def _moments(parts: pl.DataFrame, order: str, timezone: str) -> Array:
    """-1 where a cell is no time in that order."""

    def number(cell: pl.Expr) -> pl.Expr:
        return cell.cast(pl.Int64, strict=False)

    a, b, c, zone = map(pl.col, ("a", "b", "c", "zone"))
    is_year_first = a.str.contains(r"^\d{4}$") | (order == "ymd")
    is_month_first = a.str.contains("[a-z]") | (~b.str.contains("[a-z]") & (order == "mdy"))
    year = number(pl.when(is_year_first).then(a).otherwise(c))
    year = pl.when(year < 70).then(year + 2000).when(year < 100).then(year + 1900).otherwise(year)
    month = (
        pl.when(is_month_first & ~is_year_first).then(a).otherwise(b).str.head(3).replace(_MONTHS)
    )
    day = pl.when(is_year_first).then(c).when(is_month_first).then(b).otherwise(a)
    date = pl.format("{}-{}-{}", year, month, day).str.to_date("%Y-%m-%d", strict=False)
    hour, minute, second = (
        number(pl.col(name)).fill_null(0) for name in ("hour", "minute", "second")
    )
    hour = (
        pl.when(pl.col("half").is_null())
        .then(hour)
        .otherwise(hour % 12 + 12 * (pl.col("half") == "pm"))
    )
    wall_s = date.cast(pl.Int64) * DAY_S + hour * 3600 + minute * 60 + second
    wall_s = pl.when(
        (hour <= 24) & (minute < 60) & (second <= 60) & wall_s.is_between(0, LAST_SECOND)
    ).then(wall_s)
    digits = number(zone.str.replace(":", "").str.pad_end(5, "0")).fill_null(0)
    offset_s = digits.sign() * (digits.abs() // 100 * 3600 + digits.abs() % 100 * 60)
    fraction = number(pl.col("fraction").str.pad_end(9, "0").str.head(9)).fill_null(0)
    # When clocks go back an hour comes twice, and only the order of the rows tells which is which.
    wall_ns = wall_s * SECOND_NS + fraction
    is_later = (
        pl.when(wall_ns.diff().sign().sum() < 0)  # newest first
        .then((wall_ns < wall_ns.cum_min().shift()).fill_null(True))
        .otherwise(wall_ns <= wall_ns.cum_max().shift())
    )
    turn = pl.when(is_later).then(pl.lit("latest")).otherwise(pl.lit("earliest"))
    local = wall_ns.cast(pl.Datetime("ns")).dt.replace_time_zone(
        timezone, ambiguous=turn, non_existent="null"
    )
    moment = (
        pl.when(zone.is_null()).then(local.dt.epoch("ns")).otherwise(wall_ns - offset_s * SECOND_NS)
    )
    return parts.select(moment.fill_null(-1)).to_series().to_numpy(writable=True)
