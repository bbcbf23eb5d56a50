"""DNP3's link and transport layers: frames with a CRC every 16 bytes, joined into fragments."""

import numpy as np

from stillwell.core.batches import Array, Record
from stillwell.core.counters import UNPAIRED_MESSAGES, Count
from stillwell.core.jit import helper, kernel
from stillwell.core.tables import MISSING, mix
from stillwell.core.terms import DNP3
from stillwell.ingest.exchange import (
    INVALID,
    NEED_MORE,
    Output,
    count,
    digest_of,
    emit_fault,
    malformed,
    orient,
)
from stillwell.ingest.memory import FRAGMENT_BYTES, SPARE, extend, fragment_slot, release
from stillwell.ingest.octets import le16, le32, u8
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
def _frame_length(size: int) -> int:
    return HEADER + size + (size + BLOCK - 1) // BLOCK * 2


@helper
def measure(data: Array, at: int, end: int) -> int:
    if u8(data, at) != 0x05 or (at + 1 < end and u8(data, at + 1) != 0x64):
        return INVALID
    if at + HEADER > end:
        return NEED_MORE
    size = u8(data, at + 2) - 5
    if size < 0 or not _is_intact(data, at, HEADER - 2):
        return INVALID
    return _frame_length(size)


@helper
def stands_alone(data: Array, at: int, end: int) -> bool:
    """Whether a frame can be read before those that were sent ahead of it."""
    return at + HEADER >= end or u8(data, at + HEADER) & (_FIRST | _FINAL) == _FIRST | _FINAL


@helper
def _slot_of(data: Array, at: int, end: int, packet: Record, flow: Record, out: Output) -> int:
    """Where to add a frame that is part of a fragment; or MISSING, if it continues none."""
    ends, transport = le32(data, at + 4) << 16 | packet.src_port, u8(data, at + HEADER)
    slot, is_crowded = fragment_slot(out.memory, mix(mix(flow.tag, ends), packet.src), packet)
    if is_crowded:
        emit_fault(out, packet, DNP3, Count.FAULT_CROWDED.value)
    fragment, digest = out.memory.fragments[slot], digest_of(data, at + HEADER, end, 0)
    if digest == fragment.digest and (fragment.size or not transport & _FIRST):
        return MISSING  # a repeat does no harm
    is_next = fragment.size != 0 and transport & _SEQUENCE == (fragment.sequence + 1) & _SEQUENCE
    if fragment.size if transport & _FIRST else not is_next:
        count(out, DNP3, UNPAIRED_MESSAGES)
        # An outstation may have dropped the frame that broke the run.
        if packet.to_server or u8(data, at + 3) & _FROM_MASTER:
            emit_fault(out, packet, DNP3, Count.FAULT_OUT_OF_STEP.value)
        fragment.size = 0
    fragment.sequence, fragment.digest = transport & _SEQUENCE, digest
    return slot if is_next or transport & _FIRST else MISSING


@kernel
def decode(data: Array, at: int, end: int, packet: Record, flow: Record, out: Output) -> None:
    size, target, source = u8(data, at + 2) - 5, le16(data, at + 4), le16(data, at + 6)
    if not flow.app:
        orient(packet, flow, u8(data, at + 3) & _FROM_MASTER != 0, PORT)
    if not size or at + _frame_length(size) > end:
        return
    for done in range(0, size, BLOCK):
        if not _is_intact(data, at + HEADER + done // BLOCK * 18, min(BLOCK, size - done)):
            malformed(out, packet, DNP3, 0)  # and a device would drop it
            return
    memory, transport = out.memory, u8(data, at + HEADER)
    slot = SPARE if stands_alone(data, at, end) else _slot_of(data, at, end, packet, flow, out)
    if slot == MISSING:
        return
    for done in range(0, size, BLOCK):
        first = at + HEADER + done // BLOCK * 18
        extend(memory, slot, data, first + (done == 0), first + min(BLOCK, size - done))
    if transport & _FINAL and memory.fragments[slot].size:
        whole, length = memory.fragment_data[slot], release(memory, slot)
        if not 2 <= length <= FRAGMENT_BYTES:
            malformed(out, packet, DNP3, 0)
        if length < 2:
            return
        length = min(length, FRAGMENT_BYTES)
        is_request = u8(whole, 1) < dnp3.RESPONDS
        orient(packet, flow, is_request, PORT)
        dnp3.decode(whole[:length], length, target if is_request else source, packet, flow, out)
