"""EtherNet/IP's encapsulation: a 24-byte header, then items, one of which holds a CIP message."""

from stillwell.core.batches import Array, Record
from stillwell.core.counters import REQUESTS, RESPONSES
from stillwell.core.jit import helper, kernel
from stillwell.core.tables import MISSING, mix
from stillwell.core.terms import ENIP
from stillwell.ingest.exchange import (
    INVALID,
    NEED_MORE,
    TIMEOUT_NS,
    Output,
    count,
    malformed,
    orient,
)
from stillwell.ingest.memory import recall, remember
from stillwell.ingest.octets import be64, le16, le32, u8
from stillwell.ingest.protocols import cip

PORT, MAX_MESSAGE = 44818, 4200  # a large connection carries 4,002 bytes
HEADER = 24
REGISTER, UNCONNECTED, CONNECTED = 0x65, 0x6F, 0x70
_COMMANDS = (0x00, 0x04, 0x63, 0x64, REGISTER, 0x66, UNCONNECTED, CONNECTED, 0x72, 0x73)
_CONNECTION, _CONNECTED_DATA, _UNCONNECTED_DATA = 0xA1, 0xB1, 0xB2


@helper
def measure(data: Array, at: int, end: int, strict: bool) -> int:
    """`strict` is for bytes that may not start a message at all."""
    if u8(data, at) not in _COMMANDS or (at + 1 < end and u8(data, at + 1)):
        return INVALID
    command = u8(data, at)
    if strict and command not in (REGISTER, UNCONNECTED, CONNECTED):
        return INVALID
    if at + HEADER > end:
        return NEED_MORE
    length = HEADER + le16(data, at + 2)
    if length > MAX_MESSAGE:
        return INVALID
    if strict and (le32(data, at + 20) or (length != 28 if command == REGISTER else length < 40)):
        return INVALID
    if strict and command != REGISTER:
        if at + 34 > end:
            return NEED_MORE
        is_usual = not le32(data, at + 24) and 2 <= le16(data, at + 30) <= 4
        return length if is_usual and le16(data, at + 32) in (0, _CONNECTION) else INVALID
    return length


@kernel
def decode(data: Array, at: int, end: int, packet: Record, flow: Record, out: Output) -> None:
    """The other commands only open and close sessions, which any client does as it reconnects."""
    if u8(data, at) not in (UNCONNECTED, CONNECTED) or (end == at + HEADER and le32(data, at + 8)):
        return
    item, connection = at + HEADER + 8, 0
    for _ in range(le16(data, item - 2) if item <= end else 1):
        if item + 4 > end:
            malformed(out, packet, ENIP, 0)
            return
        kind, body, item = le16(data, item), item + 4, item + 4 + le16(data, item + 2)
        if item > end:
            malformed(out, packet, ENIP, 0)
        message, last = body + 2 * (kind == _CONNECTED_DATA), min(item, end)
        if kind == _CONNECTION and body + 4 <= last:
            connection = le32(data, body)
        elif kind in (_CONNECTED_DATA, _UNCONNECTED_DATA) and message < last:
            is_request = u8(data, message) < cip.REPLY
            orient(packet, flow, is_request, PORT)
            count(out, ENIP, REQUESTS if is_request else RESPONSES)
            if kind == _CONNECTED_DATA:
                tag = _exchange(connection, le16(data, body), is_request, packet, flow, out)
            else:
                tag = mix(mix(flow.tag, 1), be64(data, at + 12))
            cip.decode(data[:last], message, last, tag, packet, flow, out)
        if item > end:
            return


@helper
def _exchange(
    connection: int, sequence: int, is_request: bool, packet: Record, flow: Record, out: Output
) -> int:
    """A tag that a request and its reply share, though each direction has its own connection id.

    A Forward Open tells which go together. If that was not captured, a sequence number does, once
    only one connection is waiting with it.
    """
    memory, by_sequence = out.memory, mix(mix(flow.tag, 2), sequence)
    if is_request:
        remember(memory, by_sequence, packet.ts_ns, TIMEOUT_NS).space = connection
    else:
        slot = recall(memory, cip.connection_tag(flow, connection))
        waiting = recall(memory, by_sequence)
        if slot == MISSING and waiting != MISSING and not memory.asked[waiting].is_doubtful:
            slot = waiting
        if slot == MISSING:
            return 0
        other = memory.asked[slot].space
        remember(memory, cip.connection_tag(flow, connection), packet.ts_ns, 0).space = other
        connection = other
    return mix(by_sequence, connection << 16)
