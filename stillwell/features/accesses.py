"""Merging operations, so that no crowd of others can push a command out of its window."""

from typing import Any

import numpy as np

from stillwell.core.addresses import MANY
from stillwell.core.batches import Array, Record
from stillwell.core.counters import FAULT_FUNCTIONS
from stillwell.core.jit import helper
from stillwell.core.spaces import stride_of
from stillwell.core.tables import MISSING, find, insert
from stillwell.core.terms import NO_ADDRESS, REQUEST, WRITE
from stillwell.features.cells import (
    CELL_COLUMN,
    HIGH,
    LAST,
    LOW,
    MAX_CELLS,
    MAX_STRANGE,
    MAX_VALUES,
    Familiar,
    Tallies,
    start_cell,
)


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
        np.int64(_n_named(operation)),
    )


@helper
def _n_named(operation: Record) -> int:
    """How many values it has, if each belongs to one of its addresses."""
    covered = operation.n_values * stride_of(operation.space)
    return (
        operation.n_values if covered == operation.count and operation.address != NO_ADDRESS else 0
    )


@helper
def _is_command(operation: Record) -> bool:
    return bool(operation.action >= WRITE and operation.outcome == REQUEST)


@helper
def _has_room(progress: Record, n_values: int, quarters: int) -> bool:
    cells, values = (
        progress.accesses - progress.open_accesses,
        progress.values - progress.open_values,
    )
    fits = n_values == 0 or 4 * (values + n_values) <= quarters * MAX_VALUES
    return bool(fits and 4 * cells < quarters * MAX_CELLS)


@helper
def _open_cell(tallies: Tallies, key: int) -> int:
    """A key's latest cell in the open window, or MISSING."""
    is_open = (
        key >= 0
        and tallies.access_keys.entries[key, CELL_COLUMN] > tallies.progress[0].open_accesses
    )
    return tallies.access_keys.entries[key, CELL_COLUMN] - 1 if is_open else MISSING


@helper
def _stands_apart(operation: Record, values: Array, cell: Record, tallies: Tallies) -> bool:
    """A write of other values gets a cell of its own: words' extremes do not show a float's."""
    if _is_command(operation) and _has_room(tallies.progress[0], _n_named(operation), 2):
        for number in range(_n_named(operation)):
            if values[operation.values + number] != tallies.values[cell.values + number, LAST]:
                return True
    return False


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
def access_cell(
    packet: Record, operation: Record, values: Array, tallies: Tallies, familiar: Familiar
) -> int:
    """Its cell in the open window, or MISSING if there is no room."""
    progress, keys = tallies.progress[0], tallies.access_keys
    client = packet.src if packet.to_server else packet.dst
    cell = _open_cell(tallies, find(keys, _access_key(client, packet, operation)))
    if cell != MISSING and not _stands_apart(operation, values, tallies.accesses[cell], tallies):
        return cell
    is_command, is_fault = _is_command(operation), operation.function >= FAULT_FUNCTIONS
    is_stranger = familiar.hosts.size[0] > 0 and find(familiar.hosts, (client,)) < 0
    quarters = 4 if is_command else 2 if is_stranger else 4 if is_fault else 3
    if is_stranger and _is_in_crowd(client, is_command, progress):
        client, quarters = MANY, 2
        operation.address, operation.count, operation.n_values = NO_ADDRESS, 0, 0
    elif is_command and not _has_room(progress, _n_named(operation), quarters):
        operation.n_values = 0  # who wrote where may still fit
        tallies.windows[progress.window].dropped += _has_room(progress, 0, quarters)
    if cell == MISSING or not operation.n_values:
        cell = _open_cell(tallies, find(keys, _access_key(client, packet, operation)))
        if cell != MISSING or not _has_room(progress, _n_named(operation), quarters):
            return cell
    key, cell = insert(keys, _access_key(client, packet, operation)), progress.accesses
    start_cell(tallies.accesses[cell], progress.window, key, packet)
    tallies.accesses[cell].values = progress.values
    progress.accesses = keys.entries[key, CELL_COLUMN] = cell + 1
    progress.values += _n_named(operation)
    return cell


@helper
def count_operation(
    cell: Record, packet: Record, operation: Record, values: Array, all_seen: Array
) -> None:
    given, seen, is_first = values[operation.values :], all_seen[cell.values :], not cell.count
    for number in range(np.uint64(_n_named(operation))):
        value = given[number]
        seen[number, LOW] = value if is_first else min(seen[number, LOW], value)
        seen[number, HIGH] = value if is_first else max(seen[number, HIGH], value)
        seen[number, LAST] = value
    cell.count += 1
    cell.span_ns = packet.ts_ns - cell.ts_ns
