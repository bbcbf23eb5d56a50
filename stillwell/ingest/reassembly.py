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
from stillwell.ingest.evasion import (
    AS_USUAL,
    DECODE_COPY,
    DECODE_OLD,
    FAR,
    IGNORE,
    examine,
    is_ordinary,
    settle,
    start_afresh,
    start_at,
)
from stillwell.ingest.exchange import TORN, Output, report
from stillwell.ingest.history import SEQ_MASK, History, distance, log
from stillwell.ingest.messages import AHEAD, CUT, DECODED_HERE, HAVE, HELD, IS_READ, cut
from stillwell.ingest.protocols.dispatch import longest

BUFFERS = 2048
BUFFER_BYTES = 8192  # a gap is given up once this much has followed it
_PIECE = 1024

# `next` is the sequence number of the first byte not yet decoded, and `held` bytes from there are
# buffered, gaps included. The last gap given up was `lost` bytes from `lost_from`. Requests have
# reached `high`, and entry `latest` of the history holds the last `latest_size` bytes of them.
# A side that `asks` has been the client, and no forged answer from it undoes that.
SIDE = record(i8="next high latest latest_size held lost_from lost", u1="started hunting asks")


class Buffers(NamedTuple):
    """A pool shared by all flows: few hold an unfinished message at any time."""

    cache: Cache
    data: Array
    marks: Array
    history: History

    @classmethod
    def empty(cls) -> "Buffers":
        size = BUFFERS * BUFFER_BYTES
        data, marks = np.zeros(size, np.uint8), np.zeros(size, np.uint8)
        return cls(Cache.empty(BUFFERS), data, marks, History.empty())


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
    at, end, verdict = packet.payload, packet.payload + packet.captured, AS_USUAL
    side.asks |= packet.to_server
    if not side.started or (not side.asks and distance(seq, side.next) < -FAR):
        start_afresh(side, seq, True)
    if side.asks and not is_ordinary(packet, seq, side):
        verdict = examine(data, packet, seq, flow, side, buffers.history, out)
    if verdict == IGNORE:
        return
    mode, at, last = _plan(verdict, packet, seq, flow, side, out)
    if at < last or mode:
        done = cut(data, data, at, last, mode, packet, flow, side, requests, out)
        if mode == CUT:
            start_at(side, seq + packet.size, done != packet.payload + packet.size)
        elif mode != AHEAD:
            side.next = (side.next + done - at) & SEQ_MASK
            flow.is_pieced |= done < end and side.asks == 1
        at = done if mode == 0 else packet.payload + max(distance(side.next, seq), 0)
    while at < end:
        piece, piece_seq = data[at : min(at + _PIECE, end)], seq + at - packet.payload
        _hold(piece, piece_seq, packet, flow, side, requests, buffers, owner, out)
        at += _PIECE
    side.asks |= packet.to_server  # what it said may have shown it
    if side.asks:
        log(buffers.history, side, data, packet, seq, packet.size)
        settle(packet, flow, out)


@helper
def _plan(
    verdict: int, packet: Record, seq: int, flow: Record, side: Record, out: Output
) -> tuple[int, int, int]:
    """Which bytes of a segment to decode where they lie, and in what mode."""
    at, end, offset = packet.payload, packet.payload + packet.captured, distance(seq, side.next)
    if offset | side.held | verdict == 0 and packet.captured == packet.size:
        return 0, at, end
    if verdict == DECODE_OLD:
        return AHEAD, at, min(end, at - offset)
    if verdict == DECODE_COPY:
        return AHEAD, at, min(end, at + BUFFER_BYTES)
    if offset + packet.size <= 0:
        into_gap = distance(seq, side.lost_from)
        if side.asks or not 0 <= into_gap < side.lost:
            out.counters[Count.TCP_RETRANSMISSIONS] += 1
            return 0, end, end
        end = min(end, at + side.lost - into_gap)
        side.lost_from, side.lost = seq + packet.size, side.lost - into_gap - packet.size
        return AHEAD, at, end
    if offset > side.held:
        out.counters[Count.TCP_GAPS] += 1
        flow.lossy |= not packet.to_server
    at, is_next = at + max(-offset, 0), offset <= 0 and side.held == 0
    if packet.captured < packet.size:
        side.hunting |= not is_next
        return CUT, at, end
    return 0, at, end if is_next else at


@helper
def _run_end(marks: Array, at: int, limit: int) -> int:
    while at < limit and marks[at]:
        at += 1
    return at


@helper
def _has_unread(marks: Array, at: int, end: int) -> bool:
    while at < end and (not marks[at] or marks[at] & IS_READ):
        at += 1
    return at < end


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
    side.next, side.held = (side.next + count) & SEQ_MASK, max(side.held - count, 0)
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
    dropped = max(start, offset + _PIECE - BUFFER_BYTES)
    if side.asks and _has_unread(marks, 0, min(dropped, side.held)):
        flow.torn = TORN
    _advance(side, data, marks, dropped)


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
        if side.asks and flow.is_pieced:
            report(out, packet, flow, Count.FAULT_CROWDED)
        start_at(side, side.next + side.held, True)
    if distance(seq, side.next) + len(piece) > BUFFER_BYTES:
        _give_up_gap(flow, side, data, marks, distance(seq, side.next))
    offset = distance(seq, side.next)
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
    done = cut(data[:last], marks, first, last, mode, packet, flow, side, requests, out)
    if in_order:
        _advance(side, data, marks, done)
    elif side.asks and _has_unread(marks, start, end):
        flow.is_pieced = True
        if flow.is_wary:  # the server may have no gap
            flow.torn = TORN
