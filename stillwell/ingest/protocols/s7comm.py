"""S7comm, inside TPKT and COTP: a header, parameters and data. S7comm-plus is only named."""

import numpy as np

from stillwell.core import spaces
from stillwell.core.batches import Array, Record
from stillwell.core.counters import (
    EXCEPTIONS,
    OTHER_TRAFFIC,
    REQUESTS,
    RESPONSES,
    UNPAIRED_MESSAGES,
    Count,
)
from stillwell.core.jit import helper, kernel
from stillwell.core.spaces import finish, letters, write, write_words
from stillwell.core.tables import MISSING, mix
from stillwell.core.terms import (
    CONTROL,
    NO_ACTION,
    OPAQUE,
    OTHER,
    PROGRAM,
    READ,
    REFUSED,
    REQUEST,
    RESPONSE,
    S7COMM,
    S7COMM_PLUS,
    UNPAIRED,
    UPLOAD,
    WRITE,
)
from stillwell.ingest.exchange import (
    INVALID,
    NEED_MORE,
    TIMEOUT_NS,
    Output,
    catalogue,
    count,
    digest_of,
    emit,
    emit_fault,
    malformed,
    orient,
)
from stillwell.ingest.memory import (
    FRAGMENT_BYTES,
    copy_place,
    extend,
    fragment_slot,
    recall,
    release,
    remember,
)
from stillwell.ingest.octets import be16, be32, u8
from stillwell.ingest.protocols.s7_items import (
    block_part,
    data_size,
    place,
    pointer,
    read_values,
)

PORT, MAX_MESSAGE = 102, 4200
_DATA, _IS_LAST = 0xF0, 0x80  # COTP's
_S7, _S7_PLUS = 0x32, 0x72
JOB, ACKNOWLEDGED, ANSWERED, USER_DATA = 1, 2, 3, 7
READ_ITEMS, WRITE_ITEMS, DOWNLOAD, UPLOAD_START, SERVICE, STOP = 4, 5, 0x1A, 0x1D, 0x28, 0x29
_FROM_PLC = (0x1B, 0x1C)  # in a download, it is the PLC that asks for each part
_ANY_POINTER, _BLOCK_READ, _SUCCESS = 0x10, 0xB0, 0xFF

# A function is the job's. A service adds its own number times 256. User data has one for each
# group and subfunction.
_SERVICES = ("P_PROGRAM", "_INSE", "_DELE", "_MODU", "_GARB")
_SERVICE_NAMES = np.array([letters(name[:4]) for name in _SERVICES]) @ (1 << np.arange(24, -1, -8))
_USER = 0x4000
_FUNCTIONS = {
    NO_ACTION: {0xF0: "set up", **dict.fromkeys((*_FROM_PLC, 0x1E, 0x1F), "part of a transfer")},
    READ: {READ_ITEMS: "read", _USER + 0x401: "read system status"}
    | {_USER + 0x200 + subfunction: "cyclic read" for subfunction in (1, 4, 5, 7, 8)},
    WRITE: {
        WRITE_ITEMS: "write",
        _USER + 0x108: "modify variable",
        _USER + 0x109: "force",
        _USER + 0x601: "send block",
    },
    CONTROL: {
        **{STOP: "stop", SERVICE: "run service", SERVICE + 0x100: "start"},
        **{SERVICE + 0x400: "copy RAM to ROM", SERVICE + 0x500: "compress memory"},
    },
    PROGRAM: {
        **{DOWNLOAD: "download", SERVICE + 0x200: "activate block"},
        SERVICE + 0x300: "delete block",
    },
    UPLOAD: {UPLOAD_START: "upload"},
    OTHER: {_USER + 0x501: "password", _USER + 0x702: "set clock", _USER + 0x301: "list blocks"},
}
DEEDS, _ACTIONS = catalogue(_FUNCTIONS, 2 * _USER)
_BLOCK = letters("block '")
_BLOCK_KINDS = {"8": "OB", "A": "DB", "B": "SDB", "C": "FC", "D": "SFC", "E": "FB", "F": "SFB"}
_BLOCK_NAMES = np.array(
    [letters(_BLOCK_KINDS.get(chr(code), "?").ljust(3, "\0")) for code in range(256)]
)


@helper
def measure(data: Array, at: int, end: int, strict: bool) -> int:
    """`strict` is for bytes that may not start a message at all."""
    if u8(data, at) != 3 or (at + 1 < end and u8(data, at + 1)):
        return INVALID
    if at + 7 > end:
        return NEED_MORE
    length = be16(data, at + 2)
    if not 7 <= length <= MAX_MESSAGE or not 2 <= u8(data, at + 4) <= length - 5:
        return INVALID
    if not strict:
        return length
    if u8(data, at + 5) != _DATA or u8(data, at + 4) != 2 or length < 11:
        return INVALID
    return NEED_MORE if at + 8 > end else length if u8(data, at + 7) in (_S7, _S7_PLUS) else INVALID


@helper
def stands_alone(data: Array, at: int, end: int) -> bool:
    """Some clients follow each answer with an empty part, which is no piece of anything."""
    return u8(data, at + 6) & _IS_LAST != 0 or at + 5 + u8(data, at + 4) == end


@kernel
def decode(
    data: Array, at: int, end: int, is_ahead: bool, packet: Record, flow: Record, out: Output
) -> None:
    """A part that `is_ahead` of a gap is not joined to those before the gap."""
    first, memory = at + 5 + u8(data, at + 4), out.memory
    side = 1 << ((packet.src_port, packet.src) < (packet.dst_port, packet.dst))
    if u8(data, at + 5) != _DATA or first > end:
        return
    is_last = u8(data, at + 6) & _IS_LAST != 0
    if not is_ahead and (flow.unfinished & side or (not is_last and first < end)):
        slot, is_crowded = fragment_slot(memory, mix(flow.tag, side), packet)
        if is_crowded:
            emit_fault(out, packet, S7COMM, Count.FAULT_CROWDED.value)
        if not flow.unfinished & side:  # an earlier connection's
            memory.fragments[slot].size = 0
        extend(memory, slot, data, first, end)
        flow.unfinished |= side
        flow.is_pieced |= packet.to_server
        if not is_last:
            return
        if _is_whole(data, first, end):  # the end of the one before it may have been lost
            _message(data, first, end, packet, flow, out)
        first, end = 0, min(release(memory, slot), FRAGMENT_BYTES)
        data = memory.fragment_data[slot][:end]
        flow.unfinished &= ~side
    if first < end and u8(data, first) == _S7:
        _message(data, first, end, packet, flow, out)
    elif first < end:
        count(out, S7COMM, OTHER_TRAFFIC)
        if u8(data, first) == _S7_PLUS:
            emit(out, packet, S7COMM_PLUS, 0, NO_ACTION, OPAQUE)


@helper
def _parameters(data: Array, at: int, end: int) -> int:
    return at + (12 if at + 1 < end and u8(data, at + 1) in (ACKNOWLEDGED, ANSWERED) else 10)


@helper
def _is_whole(data: Array, at: int, end: int) -> bool:
    first = _parameters(data, at, end)
    if first > end or u8(data, at) != _S7:
        return False
    return first + be16(data, at + 6) + be16(data, at + 8) == end


@kernel
def _message(data: Array, at: int, end: int, packet: Record, flow: Record, out: Output) -> None:
    role = u8(data, at + 1) if at + 1 < end else 0
    parameters = _parameters(data, at, end)
    if parameters > end or role not in (JOB, ACKNOWLEDGED, ANSWERED, USER_DATA):
        malformed(out, packet, S7COMM, 0)
        return
    body, first = min(parameters + be16(data, at + 6), end), out.used[0].operations
    function, is_request = u8(data, parameters) if parameters < body else 0, role == JOB
    if role == USER_DATA and parameters + 7 <= body:
        function = _USER + (be16(data, parameters + 5) & 0x3FFF)
        is_request = u8(data, parameters + 5) >> 6 == 1
    count(out, S7COMM, REQUESTS if is_request else RESPONSES)
    if role != ACKNOWLEDGED:
        orient(packet, flow, is_request != (function in _FROM_PLC), PORT)
    error = be16(data, at + 10) if parameters == at + 12 else 0
    is_sound = _is_whole(data, at, end)
    tag = mix(flow.tag, be16(data, at + 4) << 8)
    if function in (READ_ITEMS, WRITE_ITEMS) and parameters + 2 <= body and not error:
        number = u8(data, parameters + 1)
        if is_request:
            is_sound &= _request(
                data, parameters + 2, body, end, function, number, tag, packet, out
            )
        else:
            is_sound &= _response(data, body, end, function, number, tag, packet, out)
    if out.used[0].operations == first:
        _other(data, parameters, body, function, is_request, error, packet, out)
    if not is_sound:
        malformed(out, packet, S7COMM, function)
    for number in range(first, out.used[0].operations):
        out.operations[number].unit = 0


@helper
def _request(
    data: Array,
    at: int,
    body: int,
    end: int,
    function: int,
    number: int,
    tag: int,
    packet: Record,
    out: Output,
) -> bool:
    """Whether its items fit. A block read is several items in one, which share an answer."""
    values, asked = body, 0
    for _ in range(number):
        following = at + 2 + u8(data, at + 1) if at + 3 <= body else body + 1
        if following > body:
            return False
        is_pointer, parts = u8(data, at + 2) == _ANY_POINTER and following == at + 12, 0
        if u8(data, at + 2) == _BLOCK_READ and following > at + 4:
            parts = min(u8(data, at + 3), (following - at - 4) // 5)
        for part in range(max(parts, 1)):
            operation, kind = emit(out, packet, S7COMM, function, _ACTIONS[function], REQUEST), 0
            if is_pointer or parts:
                where = block_part(data, at + 4 + 5 * part) if parts else pointer(data, at)
                kind = place(where, out.memory.names, packet, operation)
            item = remember(out.memory, mix(tag, asked << 32), packet.ts_ns, TIMEOUT_NS)
            copy_place(operation, item)
            item.function, item.kind, item.action, asked = function, kind, parts, asked + 1
            if function == WRITE_ITEMS and is_pointer and values + 4 <= end:
                last = min(values + 4 + data_size(data, values), end)
                read_values(data, values + 4, last, kind, operation, out)
        if function == WRITE_ITEMS and values + 4 <= end:
            values += 4 + (data_size(data, values) + 1) // 2 * 2
        at = following
    return True


@helper
def _response(
    data: Array,
    at: int,
    end: int,
    function: int,
    number: int,
    tag: int,
    packet: Record,
    out: Output,
) -> bool:
    memory, answered, head = out.memory, 0, 4 if function == READ_ITEMS else 1
    for _ in range(number):
        if at + head > end:
            return False
        size = data_size(data, at) if function == READ_ITEMS and u8(data, at) == _SUCCESS else 0
        values, last, parts, part = at + head, min(at + head + size, end), 1, 0
        while part < parts:
            slot = recall(memory, mix(tag, answered << 32))
            item, status = memory.asked[max(slot, 0)], u8(data, at)
            operation = emit(out, packet, S7COMM, function, _ACTIONS[function], RESPONSE)
            answered, part = answered + 1, part + 1
            if slot == MISSING or item.is_doubtful or item.function != function:
                count(out, S7COMM, UNPAIRED_MESSAGES)
                operation.outcome = UNPAIRED
                break
            copy_place(item, operation)
            operation.latency_ns, parts = packet.ts_ns - item.ts_ns, max(item.action, 1)
            if item.action and values < last:  # each part of a block read has a status of its own
                status, values = u8(data, values), values + 1
            if status != _SUCCESS:
                count(out, S7COMM, EXCEPTIONS)
                operation.outcome, operation.code = REFUSED, status
            elif item.space != spaces.NO_SPACE:
                read_values(data, values, last, item.kind, operation, out)
                values += item.count
        at += head + size + (size & 1)
    return True


@helper
def _other(
    data: Array,
    at: int,
    end: int,
    function: int,
    is_request: bool,
    error: int,
    packet: Record,
    out: Output,
) -> None:
    """A message with no items. A transfer or a service may name a block."""
    name = end
    if is_request and function in (DOWNLOAD, UPLOAD_START):
        name = at + 10
    elif is_request and function == SERVICE and at + 10 <= end:
        service = at + 11 + be16(data, at + 8)
        for number in range(len(_SERVICE_NAMES) if service + 4 <= end else 0):
            function += (be32(data, service) == _SERVICE_NAMES[number]) * (number + 1 << 8)
        name = at + 12 if _ACTIONS[function] == PROGRAM else end
    outcome = REFUSED if error else REQUEST if is_request else RESPONSE
    operation = emit(out, packet, S7COMM, function, _ACTIONS[function], outcome)
    if error:
        count(out, S7COMM, EXCEPTIONS)
        operation.code = error
    if name + 7 <= end:
        operation.space, operation.address, operation.count = _block(data, name, packet, out), 0, 1


@helper
def _block(data: Array, at: int, packet: Record, out: Output) -> int:
    """`0A00001` is DB1."""
    names = out.memory.names
    slot, space = spaces.look_up(names, digest_of(data, at, at + 7, 5), packet.ts_ns)
    if space != spaces.NO_SPACE:
        return space
    write_words(names.texts[slot], _BLOCK)
    write_words(names.texts[slot], _BLOCK_NAMES[u8(data, at + 1)])
    digits = at + 2
    while digits < at + 6 and u8(data, digits) == ord("0"):
        digits += 1
    write(names.texts[slot], data, digits, at + 7)
    return finish(names, slot, spaces.NAME)
