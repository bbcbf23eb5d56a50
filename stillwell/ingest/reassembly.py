"""TCP reassembly for one direction of a flow.

Whole messages that arrive in order are decoded where they lie. Anything else goes through a
buffer. Bytes beyond a gap are decoded at once, because the gap may never be filled; if it is,
the stream is read again in order and only the messages that were missed come out.
"""

from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array, Record, record
from stillwell.core.counters import Count
from stillwell.core.jit import helper, kernel, section
from stillwell.core.tables import Cache, claim, mix
from stillwell.ingest.exchange import Output
from stillwell.ingest.messages import AHEAD, CUT, DECODED_HERE, HAVE, HELD, cut
from stillwell.ingest.protocols.dispatch import longest

BUFFERS = 2048
BUFFER_BYTES = 8192  # a gap is given up once this much has followed it
_PIECE = 1024
_MAX_RETRANSMIT = 1 << 17  # bytes further back than this are a new stream, not an old one
_SEQ_MASK = 0xFFFFFFFF

# `next` is the sequence number of the first byte not yet decoded, and `held` bytes from there are
# buffered, gaps included. The last gap given up was `lost` bytes from `lost_from`.
SIDE = record(i8="next held lost_from lost", u1="started hunting")


class Buffers(NamedTuple):
    """A pool shared by all flows: few hold an unfinished message at any time."""

    cache: Cache
    data: Array
    marks: Array

    @classmethod
    def empty(cls) -> "Buffers":
        size = BUFFERS * BUFFER_BYTES
        return cls(Cache.empty(BUFFERS), np.zeros(size, np.uint8), np.zeros(size, np.uint8))


@helper
def _distance(seq: int, origin: int) -> int:
    return ((seq - origin + (1 << 31)) & _SEQ_MASK) - (1 << 31)


@helper
def start_at(side: Record, seq: int, hunting: bool) -> None:
    side.next, side.held, side.started, side.hunting = seq & _SEQ_MASK, 0, True, hunting


@section
def receive(
    data: Array,
    packet: Record,
    seq: int,
    flow: Record,
    side: Record,
    requests: Array,
    buffers: Buffers,
    owner: int,
    out: Output,
) -> None:
    """Take in a segment's payload. `owner` names this side of this flow in the buffer pool."""
    at, end = packet.payload, packet.payload + packet.captured
    if not side.started or _distance(seq, side.next) < -_MAX_RETRANSMIT:
        start_at(side, seq, True)
    offset = _distance(seq, side.next)
    mode = 0
    if offset + packet.size <= 0:
        into_gap = _distance(seq, side.lost_from)
        if not 0 <= into_gap < side.lost:
            out.counters[Count.TCP_RETRANSMISSIONS] += 1
            return
        mode, end = AHEAD, min(end, at + side.lost - into_gap)
        side.lost_from, side.lost = seq + packet.size, side.lost - into_gap - packet.size
    elif offset < 0:
        at, offset = at - offset, 0
    elif offset > side.held:
        out.counters[Count.TCP_GAPS] += 1
        flow.lossy |= not packet.to_server
    if mode != AHEAD and packet.captured < packet.size:
        mode = CUT
        side.hunting |= offset != 0 or side.held != 0

    if mode or (offset == 0 and side.held == 0):
        done = cut(data, data, at, end, mode, packet, flow, side, requests, out)
        if mode == CUT:
            start_at(side, seq + packet.size, done != packet.payload + packet.size)
        if mode:
            return
        side.next = (side.next + done - at) & _SEQ_MASK
        at = done
    while at < end:
        piece, piece_seq = data[at : min(at + _PIECE, end)], seq + at - packet.payload
        _hold(piece, piece_seq, packet, flow, side, requests, buffers, owner, out)
        at += _PIECE


@helper
def _run_end(marks: Array, at: int, limit: int) -> int:
    while at < limit and marks[at]:
        at += 1
    return at


@helper
def _resume_point(marks: Array, at: int, flow: Record) -> int:
    """The nearest place before `at` where a message may start: a known start, or a gap's end."""
    limit = max(at - 2 * longest(flow.app or flow.expected), 0)
    while at > limit and marks[at - 1]:
        at -= 1
        if marks[at] & DECODED_HERE:
            break
    return at


@helper
def _advance(side: Record, data: Array, marks: Array, count: int) -> None:
    side.next, side.held = (side.next + count) & _SEQ_MASK, max(side.held - count, 0)
    for at in range(side.held if count else 0):
        data[at], marks[at] = data[at + count], marks[at + count]


@helper
def _give_up_gap(flow: Record, side: Record, data: Array, marks: Array, offset: int) -> None:
    gap = gap_end = _run_end(marks, 0, side.held)
    while gap_end < side.held and not marks[gap_end]:
        gap_end += 1
    side.lost_from, side.lost = side.next + gap, (gap_end if gap_end < side.held else offset) - gap
    side.hunting = True
    start = _resume_point(marks, offset, flow) if offset <= side.held else offset
    _advance(side, data, marks, max(start, offset + _PIECE - BUFFER_BYTES))


@kernel
def _hold(
    piece: Array,
    seq: int,
    packet: Record,
    flow: Record,
    side: Record,
    requests: Array,
    buffers: Buffers,
    owner: int,
    out: Output,
) -> None:
    slot, is_new = claim(buffers.cache, mix(0, owner), packet.ts_ns)
    data = buffers.data[slot * BUFFER_BYTES : (slot + 1) * BUFFER_BYTES]
    marks = buffers.marks[slot * BUFFER_BYTES : (slot + 1) * BUFFER_BYTES]
    if is_new and side.held:
        out.counters[Count.TCP_EVICTED] += 1
        start_at(side, side.next + side.held, True)
    if _distance(seq, side.next) + len(piece) > BUFFER_BYTES:
        _give_up_gap(flow, side, data, marks, _distance(seq, side.next))
    offset = _distance(seq, side.next)
    start, end = max(offset, 0), max(offset + len(piece), 0)
    for at in range(side.held, end):
        marks[at] = 0
    for at in range(start, end):
        if not marks[at]:
            data[at], marks[at] = piece[at - offset], HAVE
    side.held = max(side.held, end)

    in_order = _run_end(marks, 0, start) == start
    first, mode = (0, HELD) if in_order else (_resume_point(marks, start, flow), HELD | AHEAD)
    last = _run_end(marks, end, side.held)
    done = cut(data, marks, first, last, mode, packet, flow, side, requests, out)
    if in_order:
        _advance(side, data, marks, done)
