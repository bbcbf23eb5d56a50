"""The tables in which each window's identical packets, and identical operations, are merged."""

from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array, Record, record
from stillwell.core.jit import helper
from stillwell.core.tables import Table

# `partial`: the capture covers only part of this window, or of its messages.
# `fresh`: it starts a segment. `dropped`: operations, or their values, that found no room.
WINDOW = record(i8="second packets", i4="dropped", u1="fresh partial")

# Keys. The last column is no part of the key: it is 1 + the key's latest cell.
ROW = record(i8="src dst src_mac dst_mac protocol port to_server flags size action function cell")
ACCESS = record(
    i4="app protocol",  # these share a word, since each word of a key costs time
    i8="client server port unit function action outcome space address count n_values cell",
)
CELL_COLUMN = -1

# A key seen `count` times in one window, first at `ts_ns` and from `client_port`. An access was
# last seen `span_ns` later. Its values start at row `values` of an array with these columns:
CELL = record(i8="ts_ns", i4="span_ns window key count client_port values")
LOW, HIGH, LAST = range(3)

# Limits within one window. Past MAX_STRANGE rows with unknown hosts, such hosts lose their
# addresses; the same goes for their commands, and for their other operations. Past half of
# MAX_CELLS, unknown services lose their ports and sizes. Of the access cells and the values, the
# third quarter is kept for known hosts, and the last for their faults and for commands whose
# sender has its address.
MAX_CELLS, MAX_STRANGE, MAX_VALUES = 1 << 16, 1 << 10, 1 << 19
# A batch ends at the first window boundary after it has this much.
BATCH_CELLS, BATCH_VALUES = 1 << 16, 1 << 19

# The open window is number `window`, and `open_...` says where its share of each array starts.
PROGRESS = record(
    i8="window next_second rows accesses values open_rows open_accesses open_values "
    "strange strange_commands strange_others first_stranger",
    u1="is_open is_fresh",
)


class Tallies(NamedTuple):
    windows: Array
    row_keys: Table
    rows: Array
    access_keys: Table
    accesses: Array
    values: Array
    progress: Array

    @classmethod
    def empty(cls, max_windows: int) -> "Tallies":
        cells = BATCH_CELLS + MAX_CELLS
        tallies = cls(
            np.zeros(max_windows + 1, WINDOW),
            Table.empty(cells, ROW.itemsize // 8),
            np.zeros(cells, CELL),
            Table.empty(cells, ACCESS.itemsize // 8),
            np.zeros(cells, CELL),
            np.zeros((BATCH_VALUES + MAX_VALUES, 3)),
            np.zeros(1, PROGRESS),
        )
        tallies.progress["is_fresh"] = True
        return tallies


class Familiar(NamedTuple):
    """The hosts and services of the baseline, which no flood of strangers may crowd out."""

    hosts: Table
    services: Table


@helper
def start_cell(cell: Record, window: int, key: int, packet: Record) -> None:
    cell.window, cell.key, cell.ts_ns = window, key, packet.ts_ns
    cell.count = cell.span_ns = 0
    cell.client_port = packet.src_port if packet.to_server else packet.dst_port


@helper
def close_window(tallies: Tallies, is_last: bool) -> bool:
    """Close the open window, the last of its segment or not. True if that fills the batch."""
    progress = tallies.progress[0]
    tallies.windows[progress["window"]]["partial"] |= is_last
    progress["window"] += 1
    progress["is_open"], progress["is_fresh"] = False, is_last
    progress["strange"] = progress["strange_commands"] = progress["strange_others"] = 0
    progress["open_rows"], progress["open_accesses"] = progress["rows"], progress["accesses"]
    progress["open_values"] = progress["values"]
    return bool(
        progress["window"] >= len(tallies.windows) - 1
        or max(progress["rows"], progress["accesses"]) >= BATCH_CELLS
        or progress["values"] >= BATCH_VALUES
    )
