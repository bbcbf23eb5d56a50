"""Request segments that a server might join otherwise than the sensor does.

The sensor cannot know which segments the server dropped. So each byte that a client sends is
decoded, or equals one that was, or is reported. The exception is a message with a part that never
came, which is what a mirror's loss looks like. It is reported only on a flow that is `is_wary`:
one on which something else has shown that the sensor may be out of step with the server.
"""

from stillwell.core.batches import Array, Record
from stillwell.core.counters import Count
from stillwell.core.jit import helper, kernel
from stillwell.core.terms import URG
from stillwell.ingest.exchange import TORN, Output, report
from stillwell.ingest.history import (
    DIFFERENT,
    FORGOTTEN,
    KEEP_ALIVE,
    NEW,
    SEQ_MASK,
    History,
    compare,
    distance,
    log,
)
from stillwell.ingest.messages import are_whole

FAR = 1 << 17  # bytes further off than this are another stream

# What to do with a segment: nothing special; nothing at all; or decode its old bytes as well.
AS_USUAL, IGNORE, DECODE_OLD, DECODE_COPY = range(4)


@helper
def start_at(side: Record, seq: int, hunting: bool) -> None:
    side.next, side.held, side.started, side.hunting = seq & SEQ_MASK, 0, True, hunting


@helper
def start_afresh(side: Record, seq: int, hunting: bool) -> None:
    start_at(side, seq, hunting)
    side.high, side.latest, side.latest_size, side.lost = side.next, 0, 0, 0


@helper
def lose_step(flow: Record) -> None:
    """What the sensor knew of the stream is gone, and the server may not have lost it."""
    flow.is_wary = True
    if flow.is_pieced:
        flow.torn = TORN


@helper
def restart(packet: Record, flow: Record, sides: Array, out: Output) -> None:
    """A handshake on a flow that exists. A server that is still connected would ignore it."""
    if flow.is_pieced and (sides[0].held or sides[1].held):
        report(out, packet, flow, Count.FAULT_OUT_OF_STEP)
    lose_step(flow)


@helper
def confirm(packet: Record, flow: Record, client: Record) -> None:
    """A server that accepts the handshake has started afresh too."""
    if not client.started:  # its SYN was not seen, so neither is where its stream starts
        flow.is_pieced = flow.torn = 0
    elif not client.latest and packet.ack == client.next:
        flow.is_wary = flow.is_pieced = flow.torn = 0


@helper
def is_ordinary(packet: Record, seq: int, side: Record) -> bool:
    return bool(seq & SEQ_MASK == side.next == side.high and not packet.flags & URG)


@kernel
def examine(
    data: Array, packet: Record, seq: int, flow: Record, side: Record, history: History, out: Output
) -> int:
    """Judge a request segment that is not simply the next one."""
    if packet.flags & URG:  # some servers take a byte out of the stream for it, and some do not
        report(out, packet, flow, Count.FAULT_URGENT)
    if abs(distance(seq, side.next)) > FAR:
        lose_step(flow)
        start_afresh(side, seq, True)
    at, offset, size = packet.payload, distance(seq, side.next), packet.size
    old = min(max(-offset, 0), size)
    found = compare(history, side, data[at : at + packet.captured], seq, size, old)
    if found & KEEP_ALIVE:
        out.counters[Count.TCP_RETRANSMISSIONS] += 1
        if found != KEEP_ALIVE and side.latest_size:
            log(history, side, data, packet, seq, 0)
        return IGNORE
    is_whole = packet.captured < size or are_whole(data, at, at + size, packet, flow)
    flow.is_pieced |= not is_whole
    if found & DIFFERENT:
        report(out, packet, flow, Count.FAULT_CONFLICT)
        if old:
            start_at(side, seq, True)
        return AS_USUAL if old else DECODE_COPY
    if found & FORGOTTEN:
        # Either copy of a whole request can be decoded alone.
        is_last_again = size == side.latest_size and distance(side.high, seq) == size
        if flow.is_pieced or not is_last_again:
            report(out, packet, flow, Count.FAULT_UNCHECKED)
    elif found & NEW:
        flow.is_wary = True
        if not is_whole:
            flow.torn = TORN
    return DECODE_OLD if found and old else AS_USUAL


@helper
def settle(packet: Record, flow: Record, out: Output) -> None:
    """After each request segment: bytes that went undecoded matter once the flow is wary."""
    if flow.is_wary and flow.torn >= TORN:
        report(out, packet, flow, Count.FAULT_OUT_OF_STEP)
        flow.torn = 0
