"""DNP3's link and transport layers: frames with a CRC every 16 bytes, joined into fragments."""

import numpy as np

from stillwell.core.batches import Array, Record
from stillwell.core.counters import INVALID_LENGTH, UNPAIRED_MESSAGES
from stillwell.core.jit import helper, kernel
from stillwell.core.tables import mix
from stillwell.core.terms import DNP3
from stillwell.ingest.exchange import INVALID, NEED_MORE, Output, count, malformed, orient
from stillwell.ingest.memory import FRAGMENT_BYTES, extend, fragment_slot
from stillwell.ingest.octets import le16, u8
from stillwell.ingest.protocols import dnp3

PORT, MAX_MESSAGE = 20000, 292
HEADER, BLOCK = 10, 16
_FROM_MASTER, _FINAL, _FIRST, _SEQUENCE = 0x80, 0x80, 0x40, 0x3F


def _crc_table() -> Array:
    table = np.arange(256)
    for _ in range(8):
        table = table >> 1 ^ 0xA6BC * (table & 1)
    return table


CRC_TABLE = _crc_table()


@helper
def _is_intact(data: Array, at: int, size: int) -> bool:
    crc = 0
    for place in range(at, at + size):
        crc = crc >> 8 ^ CRC_TABLE[(crc ^ u8(data, place)) & 0xFF]
    return crc ^ 0xFFFF == le16(data, at + size)


@helper
def measure(data: Array, at: int, end: int) -> int:
    if u8(data, at) != 0x05 or (at + 1 < end and u8(data, at + 1) != 0x64):
        return INVALID
    if at + HEADER > end:
        return NEED_MORE
    size = u8(data, at + 2) - 5
    if size < 0 or not _is_intact(data, at, HEADER - 2):
        return INVALID
    return HEADER + size + (size + BLOCK - 1) // BLOCK * 2


@helper
def stands_alone(data: Array, at: int, end: int) -> bool:
    """Whether a frame can be read before those that were sent ahead of it."""
    return at + HEADER >= end or u8(data, at + HEADER) & (_FIRST | _FINAL) == _FIRST | _FINAL


@kernel
def decode(data: Array, at: int, end: int, packet: Record, flow: Record, out: Output) -> None:
    size, target, source = u8(data, at + 2) - 5, le16(data, at + 4), le16(data, at + 6)
    if not flow.app:
        orient(packet, flow, u8(data, at + 3) & _FROM_MASTER != 0, PORT)
    if not size or at + HEADER + size + (size + BLOCK - 1) // BLOCK * 2 > end:
        return
    for done in range(0, size, BLOCK):
        if not _is_intact(data, at + HEADER + done // BLOCK * 18, min(BLOCK, size - done)):
            malformed(out, packet, DNP3, 0, INVALID_LENGTH)  # and a device would drop it
            return
    memory, transport = out.memory, u8(data, at + HEADER)
    tag = mix(mix(flow.tag, source << 32 | target << 16 | packet.src_port), packet.src)
    slot = fragment_slot(memory, tag, packet.ts_ns)
    fragment = memory.fragments[slot]
    if transport & _FIRST:
        fragment.size = 0
    elif not fragment.size or transport & _SEQUENCE != (fragment.sequence + 1) & _SEQUENCE:
        if transport & _SEQUENCE != fragment.sequence:  # a repeat does no harm
            count(out, DNP3, UNPAIRED_MESSAGES)
            fragment.size = 0
        return
    fragment.sequence = transport & _SEQUENCE
    for done in range(0, size, BLOCK):
        first = at + HEADER + done // BLOCK * 18
        extend(memory, slot, data, first + (done == 0), first + min(BLOCK, size - done))
    if transport & _FINAL and fragment.size:
        whole, length = memory.fragment_data[slot], min(fragment.size, FRAGMENT_BYTES)
        fragment.size = 0
        if length < 2:
            malformed(out, packet, DNP3, 0, INVALID_LENGTH)
            return
        is_request = u8(whole, 1) < dnp3.RESPONDS
        orient(packet, flow, is_request, PORT)
        dnp3.decode(whole, length, target if is_request else source, packet, flow, out)
