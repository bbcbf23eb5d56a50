"""Cutting a run of stream bytes into messages, and telling which protocol they are."""

from stillwell.core.batches import Array, Record
from stillwell.core.jit import helper
from stillwell.core.terms import MODBUS, NO_APP
from stillwell.ingest.exchange import INVALID, NEED_MORE, Output
from stillwell.ingest.protocols import modbus

MAX_MESSAGE = modbus.MAX_MESSAGE
MAX_REJECTED = 16  # tries at recognising a flow on a port that suggests no protocol

HAVE, DECODED_HERE = 1, 2  # marks on a held byte: it has arrived; a decoded message starts at it

# How `cut` treats its bytes. AHEAD ones lie beyond a gap; CUT ones end at the snap length.
HELD, AHEAD, CUT = 1, 2, 4


@helper
def app_on_port(port: int) -> int:
    return MODBUS if port == modbus.PORT else NO_APP


@helper
def is_worth_reading(flow: Record) -> bool:
    return bool(flow.app or flow.expected or flow.rejected < MAX_REJECTED)


@helper
def _recognise(data: Array, at: int, end: int, packet: Record, flow: Record) -> int:
    """`measure`, for a flow that only its content can identify.

    It may swap client and server: a guess can be wrong, and some remote units dial their master.
    """
    length = modbus.measure(data, at, end, True, False)
    if length in (NEED_MORE, INVALID) or at + length > end:
        return length
    if modbus.is_unmistakable(data, at, length, packet.to_server == 1):
        return length
    has_dialled = packet.to_server and packet.src_port == modbus.PORT and at + length == end
    if not has_dialled and not modbus.is_unmistakable(data, at, length, packet.to_server == 0):
        return INVALID
    packet.to_server = 1 - packet.to_server
    flow.client = packet.src if packet.to_server else packet.dst
    flow.client_port = packet.src_port if packet.to_server else packet.dst_port
    return length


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
    hunting = side.hunting == 1 or mode & AHEAD != 0
    while at < end:
        is_decoded = mode & HELD != 0 and marks[at] & DECODED_HERE != 0
        is_plausible = flow.app != NO_APP or flow.expected != NO_APP
        if is_plausible:
            length = modbus.measure(
                data, at, end, packet.to_server == 1, hunting and not is_decoded
            )
        else:
            length = _recognise(data, at, end, packet, flow)
        if length == INVALID:
            if is_plausible and not hunting:
                modbus.reject(packet, flow, out)
            hunting = True
            flow.rejected += not is_plausible
            at = at + 1 if is_plausible else end
            continue
        if length == NEED_MORE or (at + length > end and not (mode & CUT and is_plausible)):
            break
        hunting, flow.app = False, MODBUS
        if not is_decoded:
            modbus.decode(data, at, min(at + length, end), packet, flow, requests, out)
        if mode & HELD:
            marks[at] |= DECODED_HERE
        at += length
    if not mode & AHEAD:
        side.hunting = hunting
    return at
