"""Labelled events, from a labels file or from a table's own label column."""

from pathlib import Path

import numpy as np
import polars as pl

from stillwell.core.batches import Array
from stillwell.core.errors import StillwellError
from stillwell.core.events import Event
from stillwell.core.terms import DAY_S, SECOND_NS
from stillwell.ingest.sheets.sheet import ROW, Sheet, plain
from stillwell.ingest.sheets.times import Calendar, parse_times

MAX_EVENTS = 100_000
# The first that a table has gives its labels. None is ever a signal.
LABEL_TITLES = (
    *("label", "labels", "attack type", "normal/attack", "ATT_FLAG", "attack flag", "attack"),
    *("is attack", "attack label", "anomaly", "is anomaly", "label_n", "lable_n", "lable"),
)
_PLAIN_TITLES = set(map(plain, LABEL_TITLES))
# The testbed spells `nomal` in one run, and BATADAL writes -999 for an hour with no known attack.
_NORMAL = r"^(nor?mal.*|benign|clean|ok|none|no( attack)?|false|0([.,]0*)?|-999|n/?a|nan|null|-)$"
_UNNAMED = r"^(1([.,]0*)?|true|yes)$"


def is_label(title: str) -> bool:
    return plain(title) in _PLAIN_TITLES


def attack_names(cells: pl.Series) -> pl.Series:
    """Each label in lower case, or "" for normal."""
    return (
        cells.fill_null("")
        .str.to_lowercase()
        .str.replace(_NORMAL, "")
        .str.replace(_UNNAMED, "attack")
    )


def events_of_rows(ts_ns: Array, names: pl.Series) -> list[Event]:
    """Each run of rows with one label is an event."""
    starts = np.flatnonzero(np.diff(names.rle_id().to_numpy().astype(np.int64), prepend=-1))
    ends = np.append(starts[1:], len(names)) - 1
    runs = zip(ts_ns[starts] / SECOND_NS, ts_ns[ends] / SECOND_NS, names[starts], strict=True)
    return [Event(float(start), float(end), name) for start, end, name in runs if name]


def read_labels(path: Path, calendar: Calendar) -> list[Event]:
    sheet = Sheet.open(path)
    start, end, label = (sheet.find(name, f"{name} time") for name in ("start", "end", "label"))
    if not (start and end and label):
        raise StillwellError(f"{path} needs the columns start, end and label")
    sheet.check_size(MAX_EVENTS, 16 * MAX_EVENTS)
    batches = list(sheet.batches())
    if not batches:
        return []
    rows, device = pl.concat(batches), sheet.find("device")
    sheet.check_short(rows, start, end, label, device)
    both = [pl.concat([rows[one], rows[other]]) for one, other in ((start, end), (ROW, ROW))]
    starts, ends = (
        parse_times(both[0], both[1], str(path), calendar, 0)[0].reshape(2, -1) / SECOND_NS
    )
    is_whole_day = rows[end].str.contains(r"^\w+[-/. ]+\w+[-/., ]+\d+$").to_numpy()
    ends += is_whole_day * (DAY_S - 1e-3)
    for at in np.flatnonzero(ends < starts)[:1].tolist():
        raise StillwellError(f"{path} row {rows[ROW][at]} ends before it starts")
    devices = rows[device].fill_null("") if device else [""] * len(rows)
    names = attack_names(rows[label].fill_null("attack"))
    events = map(Event, starts.tolist(), ends.tolist(), names, devices)
    return sorted(event for event in events if event.label)
