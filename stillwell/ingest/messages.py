"""Cutting a run of stream bytes into messages, and telling which protocol they are."""

from stillwell.core.batches import Array, Record
from stillwell.core.counters import INVALID_HEADER, OTHER_TRAFFIC
from stillwell.core.jit import helper
from stillwell.core.terms import MALFORMED, NO_ACTION, NO_APP
from stillwell.ingest.exchange import INVALID, NEED_MORE, TORN, Output, count, emit
from stillwell.ingest.protocols.dispatch import decode, measure, recognise, stands_alone

MAX_REJECTED = 16  # tries at recognising a flow on a port that suggests no protocol

# Marks on a held byte: it has arrived; a decoded message starts at it; one holds it.
HAVE, DECODED_HERE, IS_READ = 1, 2, 4

# How `cut` treats its bytes. AHEAD ones lie beyond a gap; CUT ones end at the snap length.
HELD, AHEAD, CUT = 1, 2, 4


@helper
def is_worth_reading(flow: Record) -> bool:
    return bool(flow.app or flow.expected or flow.rejected < MAX_REJECTED)


@helper
def are_whole(data: Array, at: int, end: int, packet: Record, flow: Record) -> bool:
    """Whether these bytes are messages that need nothing before them or after them."""
    app = int(flow.app or flow.expected)
    while at < end and app != NO_APP:
        length = measure(app, data, at, end, packet, True)
        if length <= NEED_MORE or at + length > end or not stands_alone(app, data, at, at + length):
            break
        at += length
    return at == end


@helper
def cut(
    data: Array,
    marks: Array,
    at: int,
    end: int,
    mode: int,
    packet: Record,
    flow: Record,
    side: Record,
    requests: Array,
    out: Output,
) -> int:
    """Decode the messages in `data[at:end]`. Returns where the first incomplete one starts.

    After a gap or a bad header it hunts, byte by byte, for the next message. `marks` lies beside
    HELD bytes, and keeps a message that was decoded AHEAD from being decoded again in order.
    """
    hunting, first = side.hunting == 1 or mode & AHEAD != 0, at
    while at < end:
        is_decoded = mode & HELD != 0 and marks[at] & DECODED_HERE != 0
        app, length = int(flow.app or flow.expected), INVALID
        is_plausible = app != NO_APP
        if is_plausible:
            length = measure(app, data, at, end, packet, hunting and not is_decoded)
        if length == INVALID and not flow.app and at == first:
            found, length = recognise(data, at, end, packet, flow)
            app = found or app
        if length == INVALID:
            if is_plausible and not hunting:
                count(out, app, INVALID_HEADER if flow.app else OTHER_TRAFFIC)
                emit(out, packet, app, 0, NO_ACTION, MALFORMED)
            hunting = True
            if not mode & AHEAD:
                flow.rejected += not is_plausible
                flow.torn += side.asks == 1 and flow.torn < TORN
            at = at + 1 if is_plausible else end
            continue
        if length == NEED_MORE or (at + length > end and not (mode & CUT and is_plausible)):
            break
        hunting, last = False, min(at + length, end)
        if mode != HELD | AHEAD or stands_alone(app, data[:last], at, last):
            # What seemed to stand alone may turn out to finish the message before it.
            if not is_decoded or (mode == HELD and flow.unfinished):
                decode(app, data[:last], at, last, mode & AHEAD != 0, packet, flow, requests, out)
            if mode == HELD | AHEAD:
                marks[at] |= DECODED_HERE
                for place in range(at, last):
                    marks[place] |= IS_READ
        flow.app = app
        at += length
    if not mode & AHEAD:
        side.hunting = hunting
    return at
