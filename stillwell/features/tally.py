"""The kernel that merges identical packets, and identical operations, within each window."""

from typing import Any, NamedTuple

import numpy as np

from stillwell.core.addresses import MANY
from stillwell.core.batches import DECODED, Array, Record, record
from stillwell.core.counters import FAULT_FUNCTIONS, Count
from stillwell.core.jit import helper, kernel
from stillwell.core.spaces import stride_of
from stillwell.core.tables import MISSING, Table, find, insert
from stillwell.core.terms import NO_ADDRESS, REQUEST, SECOND_NS, WRITE

# `partial`: the capture covers only part of this window, or of its messages.
# `fresh`: it starts a segment. `dropped`: how many operations found no room.
WINDOW = record(i8="second packets", i4="dropped", u1="fresh partial")

# Keys. The last column is no part of the key: it is 1 + the key's latest cell.
ROW = record(i8="src dst src_mac dst_mac protocol port to_server flags size action function cell")
ACCESS = record(
    i4="app protocol",  # these share a word, since each word of a key costs time
    i8="client server port unit function action outcome space address count n_values cell",
)
_CELL_COLUMN = -1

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
def _start_cell(cell: Record, window: int, key: int, packet: Record) -> None:
    cell.window, cell.key, cell.ts_ns = window, key, packet.ts_ns
    cell.count = cell.span_ns = 0
    cell.client_port = packet.src_port if packet.to_server else packet.dst_port


@helper
def _row_key(packet: Record) -> tuple[Any, ...]:
    return (
        packet.src,
        packet.dst,
        packet.src_mac,
        packet.dst_mac,
        np.int64(packet.protocol),
        np.int64(packet.port),
        np.int64(packet.to_server),
        np.int64(packet.flags),
        packet.size,
        np.int64(packet.action),
        np.int64(packet.function),
    )


@helper
def _admit(packet: Record, familiar: Familiar, progress: Record) -> bool:
    """Make room for a new row, by blurring `packet` if the window is crowded. True if blurred."""
    blurred = False
    if familiar.hosts.size[0]:
        is_src_strange = find(familiar.hosts, (packet.src,)) < 0
        is_dst_strange = find(familiar.hosts, (packet.dst,)) < 0
        if not progress.strange:
            progress.first_stranger = packet.src if is_src_strange else packet.dst
        progress.strange += is_src_strange or is_dst_strange
        if progress.rows - progress.open_rows < MAX_CELLS // 4:  # one busy scanner is no crowd
            is_src_strange &= packet.src != progress.first_stranger
            is_dst_strange &= packet.dst != progress.first_stranger
        if progress.strange > MAX_STRANGE and is_src_strange:
            packet.src, packet.src_mac, blurred = MANY, 0, True
        if progress.strange > MAX_STRANGE and is_dst_strange:
            packet.dst, packet.dst_mac, blurred = MANY, 0, True
    if progress.rows - progress.open_rows >= MAX_CELLS // 2:
        server = packet.dst if packet.to_server else packet.src
        service = (server, np.int64(packet.protocol), np.int64(packet.port))
        if find(familiar.services, service) < 0:
            packet.port, packet.size, blurred = 0, 0, True
    return blurred


@helper
def _count_packet(packet: Record, tallies: Tallies, familiar: Familiar, counters: Array) -> None:
    progress, keys = tallies.progress[0], tallies.row_keys
    key = find(keys, _row_key(packet))
    if key < 0 or keys.entries[key, _CELL_COLUMN] <= progress.open_rows:
        counters[Count.WINDOWS_FOLDED_PACKETS] += _admit(packet, familiar, progress)
        if progress.rows - progress.open_rows == MAX_CELLS:
            counters[Count.WINDOWS_DROPPED_PACKETS] += 1
            return
        key = insert(keys, _row_key(packet))
        if keys.entries[key, _CELL_COLUMN] <= progress.open_rows:
            _start_cell(tallies.rows[progress.rows], progress.window, key, packet)
            progress.rows += 1
            keys.entries[key, _CELL_COLUMN] = progress.rows
    tallies.rows[keys.entries[key, _CELL_COLUMN] - 1].count += 1


@helper
def _access_key(client: int, packet: Record, operation: Record) -> tuple[Any, ...]:
    return (
        np.int64(operation.app) | np.int64(packet.protocol) << 32,
        client,
        packet.dst if packet.to_server else packet.src,
        np.int64(packet.port),
        np.int64(operation.unit),
        np.int64(operation.function),
        np.int64(operation.action),
        np.int64(operation.outcome),
        np.int64(operation.space),
        np.int64(operation.address),
        np.int64(operation.count),
        np.int64(operation.n_values if _names_its_values(operation) else 0),
    )


@helper
def _names_its_values(operation: Record) -> bool:
    covered = operation.n_values * stride_of(operation.space)
    return bool(covered == operation.count and operation.address != NO_ADDRESS)


@helper
def _is_in_crowd(client: int, is_command: bool, progress: Record) -> bool:
    """Whether a stranger's new access comes after too many others of its sort."""
    if progress.strange and client == progress.first_stranger and not is_command:
        return False
    progress.strange_commands += is_command
    progress.strange_others += not is_command
    return bool(
        (progress.strange_commands if is_command else progress.strange_others) > MAX_STRANGE
    )


@helper
def _access_cell(packet: Record, operation: Record, tallies: Tallies, familiar: Familiar) -> int:
    """Its cell in the open window, or MISSING if there is no room."""
    progress, keys = tallies.progress[0], tallies.access_keys
    client = packet.src if packet.to_server else packet.dst
    key = find(keys, _access_key(client, packet, operation))
    if key >= 0 and keys.entries[key, _CELL_COLUMN] > progress.open_accesses:
        return int(keys.entries[key, _CELL_COLUMN] - 1)
    is_command = operation.action >= WRITE and operation.outcome == REQUEST
    is_stranger = familiar.hosts.size[0] > 0 and find(familiar.hosts, (client,)) < 0
    is_fault = operation.function >= FAULT_FUNCTIONS
    quarters = 4 if is_command else 2 if is_stranger else 4 if is_fault else 3
    if is_stranger and _is_in_crowd(client, is_command, progress):
        client, quarters = MANY, 2
        operation.address, operation.count, operation.n_values = NO_ADDRESS, 0, 0
        key = find(keys, _access_key(client, packet, operation))
    if key < 0 or keys.entries[key, _CELL_COLUMN] <= progress.open_accesses:
        n_values = operation.n_values if _names_its_values(operation) else 0
        if (
            4 * (progress.accesses - progress.open_accesses) >= quarters * MAX_CELLS
            or 4 * (progress.values - progress.open_values + n_values) > quarters * MAX_VALUES
        ):
            return MISSING
        if key < 0:
            key = insert(keys, _access_key(client, packet, operation))
        _start_cell(tallies.accesses[progress.accesses], progress.window, key, packet)
        tallies.accesses[progress.accesses].values = progress.values
        progress.accesses += 1
        progress.values += n_values
        keys.entries[key, _CELL_COLUMN] = progress.accesses
    return int(keys.entries[key, _CELL_COLUMN] - 1)


@helper
def _count_operation(
    cell: Record, packet: Record, operation: Record, values: Array, all_seen: Array
) -> None:
    given, seen, is_first = values[operation.values :], all_seen[cell.values :], not cell.count
    for number in range(np.uint64(operation.n_values if _names_its_values(operation) else 0)):
        value = given[number]
        seen[number, LOW] = value if is_first else min(seen[number, LOW], value)
        seen[number, HIGH] = value if is_first else max(seen[number, HIGH], value)
        seen[number, LAST] = value
    cell.count += 1
    cell.span_ns = packet.ts_ns - cell.ts_ns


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


@kernel
def tally(
    packets: Array,
    operations: Array,
    values: Array,
    start: int,
    offset_ns: int,
    tallies: Tallies,
    familiar: Familiar,
    counters: Array,
) -> int:
    """Count packets from `start` on. Returns the number of the first for which there is no room."""
    progress = tallies.progress[0]
    following = 0
    while following < len(operations) and operations[following].packet < start:
        following += 1
    for number in range(start, len(packets)):
        packet = packets[number]
        second = (packet.ts_ns - offset_ns) // SECOND_NS
        if packet.fresh and progress.is_open and close_window(tallies, True):
            return number
        while not progress.is_open or second >= progress.next_second:
            if progress.is_open and close_window(tallies, False):
                return number
            window = tallies.windows[progress.window]
            window.second = second if progress.is_fresh else progress.next_second
            window.fresh = window.partial = progress.is_fresh
            window.packets = window.dropped = 0
            progress.next_second, progress.is_open = window.second + 1, True
        if packet.status != DECODED:
            continue
        tallies.windows[progress.window].packets += 1
        tallies.windows[progress.window].partial |= packet.is_cut
        while following < len(operations) and operations[following].packet == number:
            operation = operations[following]
            cell = _access_cell(packet, operation, tallies, familiar)
            if cell == MISSING:
                counters[Count.WINDOWS_DROPPED_OPERATIONS] += 1
                tallies.windows[progress.window].dropped += 1
            else:
                _count_operation(tallies.accesses[cell], packet, operation, values, tallies.values)
            following += 1
        _count_packet(packet, tallies, familiar, counters)
    return len(packets)
