"""IPv4 and IPv6 fragments, joined into datagrams.

The fragment that completes a datagram stands for all of it, and the others only mark time, so
later stages see what they would have seen without fragmentation. A datagram's bytes outlive it:
its receiver may have dropped one of those fragments, and be waiting for another copy.
"""

from typing import NamedTuple

import numpy as np

from stillwell.core.addresses import Ipv6Seen
from stillwell.core.batches import (
    DECODED,
    DOUBTFUL,
    FLAWED,
    PIECE,
    UNDECODABLE,
    Array,
    Record,
    record,
)
from stillwell.core.counters import Count
from stillwell.core.jit import helper, kernel
from stillwell.core.tables import Cache, claim, mix
from stillwell.core.terms import SECOND_NS, TCP, UDP
from stillwell.ingest.layers import BROKEN, FRAGMENT, MORE_FRAGMENTS, TOO_DEEP, peel_datagram
from stillwell.ingest.octets import be16, copy

DATAGRAMS, DATAGRAM_BYTES = 256, 1 << 16
MAX_DEPTH = 3  # a tunnel's fragments may hold those of the packet inside it
LIFETIME_NS = 256 * SECOND_NS  # longer than any receiver waits
_BLOCK = 8  # fragments start at multiples of this
_ABSENT, _EARLIER, _PRESENT = range(3)  # a block. An earlier one is of a datagram that was joined.

# `size` is 0 until the last fragment comes. `present` blocks have come, and none lies past `reach`.
# The snap length cut a fragment at `intact`. `has_news`: it is no mere copy of the earlier one.
# Some of its bytes have been through `depth` datagrams already.
_DATAGRAM = record(
    i8="last_ns", i4="size earlier_size present reach intact protocol has_news depth"
)


class Datagrams(NamedTuple):
    cache: Cache
    datagrams: Array
    data: Array
    blocks: Array

    @classmethod
    def empty(cls) -> "Datagrams":
        return cls(
            Cache.empty(DATAGRAMS),
            np.zeros(DATAGRAMS, _DATAGRAM),
            np.zeros((DATAGRAMS, DATAGRAM_BYTES), np.uint8),
            np.zeros((DATAGRAMS, DATAGRAM_BYTES // _BLOCK), np.uint8),
        )

    def join(
        self, data: Array, packets: Array, pieces: int, seen: Ipv6Seen, counters: Array
    ) -> Array:
        """Take in the `pieces` among `packets`. Returns `data`, with whole datagrams after it."""
        size = len(data)
        if pieces:
            # A block comes out once for each depth, and each may have been filled by one byte.
            sizes = packets["size"][packets["status"] == PIECE]
            arrived = int(sizes.sum()) + MAX_DEPTH * _BLOCK * pieces
            room = MAX_DEPTH * min(pieces * DATAGRAM_BYTES, self.data.size + arrived)
            data, frames = np.empty(size + room, np.uint8), data
            data[:size] = frames
        # Called even with nothing to do, or a live sensor would stop to compile it later.
        end = _join(data, size, packets if pieces else packets[:0], self, seen, counters)
        return data[:end].copy() if pieces else data  # it may be kept, and without the spare room


@helper
def _find(packet: Record, state: Datagrams) -> tuple[int, bool]:
    """The slot of a fragment's datagram, and whether that cost one that was still expected."""
    tag = mix(mix(mix(1, packet.src), packet.dst), packet.seq)
    slot, is_new = claim(state.cache, tag, packet.ts_ns)
    datagram = state.datagrams[slot]
    is_alive = 0 <= packet.ts_ns - datagram.last_ns < LIFETIME_NS
    is_crowded = is_new and is_alive and datagram.has_news != 0
    if is_new or not is_alive:
        for block in range((datagram.reach + _BLOCK - 1) // _BLOCK):
            state.blocks[slot, block] = _ABSENT
        datagram.size = datagram.earlier_size = datagram.present = datagram.reach = 0
        datagram.has_news = datagram.depth = 0
        datagram.intact = DATAGRAM_BYTES
    datagram.last_ns = packet.ts_ns
    return slot, is_crowded


@helper
def _store(piece: Array, start: int, end: int, datagram: Record, held: Array, blocks: Array) -> int:
    """The latest copy wins. Returns the freshest kind of block that it contradicts."""
    contradicted = _ABSENT
    if start + len(piece) < end:
        datagram.intact = min(datagram.intact, start + len(piece))
    for at in range(start, min(end, datagram.intact)):
        if at < datagram.reach and held[at] != piece[at - start]:
            contradicted = max(contradicted, blocks[at // _BLOCK])
        held[at] = piece[at - start]
    for at in range(end, end + -end % _BLOCK):
        held[at] = 0
    for block in range(start // _BLOCK, (end + _BLOCK - 1) // _BLOCK):
        datagram.present += blocks[block] != _PRESENT
        datagram.has_news |= blocks[block] == _ABSENT or contradicted != _ABSENT
        blocks[block] = _PRESENT
    datagram.reach = max(datagram.reach, end)
    return contradicted


@helper
def _belies(size: int, end: int, has_more: bool) -> bool:
    """Whether a fragment contradicts a size that is known."""
    return size != 0 and (end >= size if has_more else end != size)


@helper
def _is_whole(datagram: Record, blocks: Array) -> bool:
    needed = (datagram.size + _BLOCK - 1) // _BLOCK
    if not 0 < needed <= datagram.present:
        return False
    block = 0
    while block < needed and blocks[block] == _PRESENT:
        block += 1
    return bool(block == needed)


@helper
def _retire(datagram: Record, blocks: Array) -> None:
    for block in range((datagram.reach + _BLOCK - 1) // _BLOCK):
        blocks[block] = min(blocks[block], _EARLIER)
    datagram.earlier_size = datagram.size
    datagram.size = datagram.present = datagram.has_news = datagram.depth = 0


@helper
def _ports(datagram: Record, held: Array, blocks: Array) -> tuple[int, int]:
    if blocks[0] == _ABSENT or datagram.intact < 4 or datagram.protocol not in (TCP, UDP):
        return 0, 0
    return be16(held, 0), be16(held, 2)


@helper
def _take(
    data: Array, used: int, depth: int, packet: Record, state: Datagrams
) -> tuple[int, int, int]:
    """One fragment. If it completes its datagram, that is put at `used` and becomes its payload.

    Returns DECODED if so, or else DOUBTFUL or PIECE; a fault, or 0; and the payload's depth.
    """
    start, has_more = packet.ack & ~MORE_FRAGMENTS, packet.ack & MORE_FRAGMENTS != 0
    end = start + packet.size - packet.size % _BLOCK * has_more  # as receivers round it
    if end >= DATAGRAM_BYTES:
        return PIECE, Count.FAULT_FRAGMENTS.value, depth
    slot, is_crowded = _find(packet, state)
    datagram, held, blocks = state.datagrams[slot], state.data[slot], state.blocks[slot]
    _, packet.port = _ports(datagram, held, blocks)
    piece = data[packet.payload : packet.payload + packet.captured]
    contradicted = _store(piece, start, end, datagram, held, blocks)
    is_conflict = contradicted == _PRESENT or _belies(datagram.size, end, has_more)
    is_doubtful = contradicted == _EARLIER or _belies(datagram.earlier_size, end, has_more)
    if not start:
        datagram.protocol = packet.protocol
    if not has_more:
        datagram.size = end
    datagram.depth = max(datagram.depth, depth)
    status, depth = DOUBTFUL if is_doubtful else PIECE, datagram.depth + 1
    packet.protocol = datagram.protocol if blocks[0] else packet.protocol
    if _is_whole(datagram, blocks):
        is_conflict |= (datagram.present - 1) * _BLOCK >= datagram.size  # bytes past its end
        status, packet.payload, packet.size = DECODED, used, datagram.size
        packet.captured = min(datagram.size, datagram.intact)
        copy(held, 0, data, used, packet.captured)
        _retire(datagram, blocks)
    else:
        packet.src_port, packet.dst_port = _ports(datagram, held, blocks)
    if not datagram.has_news:
        state.cache.stamps[slot] -= LIFETIME_NS  # any that is still expected outlasts it
    fault = Count.FAULT_CROWDED.value if is_crowded else Count.FAULT_FRAGMENTS.value * is_conflict
    return status, fault, depth


@kernel
def _join(
    data: Array, used: int, packets: Array, state: Datagrams, seen: Ipv6Seen, counters: Array
) -> int:
    for packet in packets:
        if packet.status != PIECE:
            continue
        layer, status, fault, depth = FRAGMENT, DECODED, 0, 0
        while layer == FRAGMENT and status == DECODED and depth < MAX_DEPTH:
            status, found, depth = _take(data, used, depth, packet, state)
            fault = fault or found
            if status == DECODED:
                counters[Count.CAPTURE_DATAGRAMS] += 1
                used += packet.captured
                layer = peel_datagram(data, packet, seen)
        if status == DECODED and layer in (FRAGMENT, TOO_DEEP):
            fault = Count.FAULT_NESTING.value
        if layer == BROKEN:
            status = UNDECODABLE
            counters[Count.CAPTURE_UNDECODABLE] += 1
        if layer in (FRAGMENT, TOO_DEEP, BROKEN):
            packet.size = packet.captured = 0
        packet.status, packet.function = FLAWED if fault else status, fault
    return used
