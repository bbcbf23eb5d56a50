"""The kernel that merges identical packets, and identical operations, within each window."""

from typing import Any

import numpy as np

from stillwell.core.addresses import MANY
from stillwell.core.batches import DECODED, Array, Record
from stillwell.core.counters import Count
from stillwell.core.jit import helper, kernel
from stillwell.core.tables import MISSING, find, insert
from stillwell.core.terms import SECOND_NS
from stillwell.features.accesses import access_cell, count_operation
from stillwell.features.cells import (
    CELL_COLUMN,
    MAX_CELLS,
    MAX_STRANGE,
    Familiar,
    Tallies,
    close_window,
    start_cell,
)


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
    if key < 0 or keys.entries[key, CELL_COLUMN] <= progress.open_rows:
        counters[Count.WINDOWS_FOLDED_PACKETS] += _admit(packet, familiar, progress)
        if progress.rows - progress.open_rows == MAX_CELLS:
            counters[Count.WINDOWS_DROPPED_PACKETS] += 1
            return
        key = insert(keys, _row_key(packet))
        if keys.entries[key, CELL_COLUMN] <= progress.open_rows:
            start_cell(tallies.rows[progress.rows], progress.window, key, packet)
            progress.rows += 1
            keys.entries[key, CELL_COLUMN] = progress.rows
    tallies.rows[keys.entries[key, CELL_COLUMN] - 1].count += 1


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
            cell = access_cell(packet, operation, values, tallies, familiar)
            if cell == MISSING:
                counters[Count.WINDOWS_DROPPED_OPERATIONS] += 1
                tallies.windows[progress.window].dropped += 1
            else:
                count_operation(tallies.accesses[cell], packet, operation, values, tallies.values)
            following += 1
        _count_packet(packet, tallies, familiar, counters)
    return len(packets)
