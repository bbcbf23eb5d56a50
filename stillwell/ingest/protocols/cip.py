"""CIP's explicit messages: a service, a path and data, perhaps with more messages inside."""

import numpy as np

from stillwell.core.batches import Array, Record
from stillwell.core.counters import EXCEPTIONS, UNPAIRED_MESSAGES
from stillwell.core.jit import helper, kernel
from stillwell.core.spaces import NO_SPACE
from stillwell.core.tables import MISSING, mix
from stillwell.core.terms import (
    CONTROL,
    ENIP,
    NO_ACTION,
    OTHER,
    PROGRAM,
    READ,
    REFUSED,
    REQUEST,
    RESPONSE,
    UNPAIRED,
    UPLOAD,
    WRITE,
)
from stillwell.ingest import octets
from stillwell.ingest.exchange import (
    TIMEOUT_NS,
    Output,
    add_value,
    catalogue,
    count,
    emit,
    malformed,
)
from stillwell.ingest.memory import MAX_NESTING, copy_place, recall, remember
from stillwell.ingest.octets import le16, le32, le_n, little, u8
from stillwell.ingest.protocols.cip_paths import KEY, SYMBOL_CLASS, locate

REPLY = 0x80
MULTIPLE, GET_ONE, SET_ONE = 0x0A, 0x0E, 0x10
READ_TAG, WRITE_TAG, MODIFY_TAG, READ_PART, WRITE_PART = 0x4C, 0x4D, 0x4E, 0x52, 0x53
_SEND_ON, _OPENS, _PCCC, _PCCC_COMMAND = 0x52, (0x54, 0x5B), 0x4B, 0x0F
_MANAGER, _FILE, _PCCC_CLASS, _MEMORY = 0x06, 0x37, 0x67, 0x72
_LOGIC = (_FILE, 0x68, SYMBOL_CLASS, 0x6C, 0x6D, 0x70)  # programs, tags, types, routines, tasks
_IS_PARTIAL = 0x06

# A function is a service. Above 255, it means another thing on another class, or is PCCC's.
_ON_FILE, _ON_MANAGER, _ON_OTHER, _IN_PCCC = 0x100, 0x200, 0x300, 0x400
_FUNCTIONS = {
    READ: {
        **{0x01: "get all attributes", 0x03: "get attribute list", GET_ONE: "get attribute"},
        **{READ_TAG: "read tag", READ_PART: "read tag", 0x55: "list tags"},
        **{_IN_PCCC + code: "PCCC read" for code in (0x01, 0x04, 0x68, 0xA1, 0xA2, 0xA7)},
    },
    WRITE: {
        **{0x02: "set all attributes", 0x04: "set attribute list", SET_ONE: "set attribute"},
        **{WRITE_TAG: "write tag", WRITE_PART: "write tag", MODIFY_TAG: "modify tag's bits"},
        **{_IN_PCCC + c: "PCCC write" for c in (0, 2, 3, 0x26, 0x67, 0x79, 0xA9, 0xAA, 0xAB, 0xAF)},
    },
    CONTROL: {
        **{0x05: "reset", 0x06: "start", 0x07: "stop", 0x15: "restore", 0x16: "save"},
        **{_IN_PCCC + code: "PCCC change of mode" for code in (0x07, 0x0A, 0x3A, 0x80)},
    },
    PROGRAM: {
        **{0x08: "create", 0x09: "delete", _ON_FILE + 0x51: "clear file"},
        **{_ON_FILE + service: "download to file" for service in (0x4C, 0x4E, 0x50)},
        **{_IN_PCCC + code: "PCCC download" for code in (0x05, 0x08, 0x18, 0x50, 0x57)},
    },
    UPLOAD: {
        **{_ON_FILE + service: "upload from file" for service in (0x4B, 0x4D, 0x4F)},
        **{_IN_PCCC + code: "PCCC upload" for code in (0x06, 0x53)},
    },
    NO_ACTION: {_ON_MANAGER + service: "connect or disconnect" for service in (0x4E, *_OPENS)},
}
DEEDS, _ACTIONS = catalogue(_FUNCTIONS, _IN_PCCC + 256)

# By the code of an elementary type. A structure cannot be read without its template.
_BOOL = 0xC1
_TYPES = np.full(256, MISSING)
_TYPES[_BOOL:0xCC] = [
    *(octets.UINT8, octets.INT8, octets.INT16, octets.INT32, octets.INT64),
    *(octets.UINT8, octets.UINT16, octets.UINT32, octets.UINT64, octets.FLOAT32, octets.FLOAT64),
]
_TYPES[0xD1:0xD5] = octets.UINT8, octets.UINT16, octets.UINT32, octets.UINT64
MAX_UNSORTED = 256  # entries of a list that is out of order, since each takes a search
_LIST, _END, _IS_SORTED, _NUMBER = range(4)  # what `scratch` holds of a list of messages


@helper
def connection_tag(flow: Record, connection: int) -> int:
    return mix(mix(flow.tag, 3), connection)


@helper
def decode(
    data: Array, at: int, end: int, tag: int, packet: Record, flow: Record, out: Output
) -> None:
    """An operation for each message that holds no other. They are paired in order."""
    lists, depth, item = out.memory.scratch, 0, 0
    while True:
        service = u8(data, at) if at < end else 0
        is_request = service < REPLY
        size_at = at + (1 if is_request else 3)
        body = size_at + 1 + 2 * u8(data, size_at) if size_at < end else end + 1
        if body > end:
            malformed(out, packet, ENIP, service & ~REPLY)
        elif is_request and _is_sent_on(data, at, body, end):
            at, end = body + 4, min(body + 4 + le16(data, body + 2), end)
            continue
        elif service & ~REPLY == MULTIPLE and (is_request or body + 2 <= end):
            if depth == MAX_NESTING or body + 2 > end or body + 2 + 2 * le16(data, body) > end:
                malformed(out, packet, ENIP, MULTIPLE)
            else:
                is_sorted = _is_sorted(data, body)
                if not is_sorted:
                    malformed(out, packet, ENIP, MULTIPLE)
                lists[depth, _LIST], lists[depth, _END] = body, end
                lists[depth, _IS_SORTED], lists[depth, _NUMBER] = is_sorted, 0
                depth += is_sorted or le16(data, body) <= MAX_UNSORTED
        else:
            _message(data[:end], at, body, end, mix(tag, item << 32), packet, flow, out)
            item += 1
        while depth and lists[depth - 1, _NUMBER] == le16(data, lists[depth - 1, _LIST]):
            depth -= 1
        if not depth:
            return
        at, end = _next_in(data, lists[depth - 1])


@helper
def _is_sent_on(data: Array, at: int, body: int, end: int) -> bool:
    """An Unconnected Send to the connection manager, whose class may take 8 or 16 bits."""
    path = at + 2 + 10 * (at + 2 < body and u8(data, at + 2) == KEY)
    if u8(data, at) != _SEND_ON or path + 4 > body or body + 4 > end:
        return False
    return le16(data, path) == _MANAGER << 8 | 0x20 or le32(data, path) == _MANAGER << 16 | 0x21


@helper
def _offset(data: Array, first: int, number: int) -> int:
    return le16(data, first + 2 + 2 * number)


@helper
def _is_sorted(data: Array, first: int) -> bool:
    number, entries = 1, le16(data, first)
    while number < entries and _offset(data, first, number - 1) < _offset(data, first, number):
        number += 1
    return number >= entries


@helper
def _next_in(data: Array, level: Array) -> tuple[int, int]:
    """An entry ends at the next higher offset. A repeated one is empty: no byte is read twice."""
    first, number = level[_LIST], level[_NUMBER]
    at, end, entries = first + _offset(data, first, number), level[_END], le16(data, first)
    level[_NUMBER] += 1
    others = range(number + 1, min(number + 2, entries)) if level[_IS_SORTED] else range(0, entries)
    for other in others:
        start = first + _offset(data, first, other)
        if start > at or (start == at and other < number):
            end = min(start, end)
    return at, at if at < first + 2 + 2 * entries else max(end, at)


@kernel
def _message(
    data: Array, at: int, body: int, end: int, tag: int, packet: Record, flow: Record, out: Output
) -> None:
    if u8(data, at) < REPLY:
        _request(data, at, body, end, tag, packet, out)
    else:
        _reply(data, at, body, end, tag, packet, flow, out)


@helper
def _function(data: Array, service: int, class_id: int, body: int, end: int) -> tuple[int, int]:
    """And its action. Services from 0x32 up are each class's own."""
    if service < 0x32 or class_id == SYMBOL_CLASS:
        is_harmless = _ACTIONS[service] == PROGRAM and class_id not in _LOGIC
        return service, OTHER if is_harmless else _ACTIONS[service]
    function = service + (
        _ON_FILE if class_id == _FILE else _ON_MANAGER if class_id == _MANAGER else _ON_OTHER
    )
    if class_id == _PCCC_CLASS and service == _PCCC and body < end:
        command = body + u8(data, body)
        if command + 5 <= end and u8(data, command) == _PCCC_COMMAND:
            function = _IN_PCCC + u8(data, command + 4)
    if class_id == _MEMORY and service in (READ_TAG, WRITE_TAG, MODIFY_TAG):
        return function, _ACTIONS[service]
    return function, _ACTIONS[function]


@helper
def _request(
    data: Array, at: int, body: int, end: int, tag: int, packet: Record, out: Output
) -> None:
    class_id, space, address = locate(data, at + 2, body, out.memory.names, packet)
    function, action = _function(data, u8(data, at), class_id, body, end)
    operation = emit(out, packet, ENIP, function, action, REQUEST)
    operation.unit = 0
    if space == NO_SPACE:
        malformed(out, packet, ENIP, function)
    else:
        operation.space, operation.address, operation.count = space, address, 1
    offset = 0  # in bytes, of a part
    if function in (READ_TAG, READ_PART) and body + 2 <= end:
        operation.count = le16(data, body)
        offset = le32(data, body + 2) if function == READ_PART and body + 6 <= end else 0
    elif function in (WRITE_TAG, WRITE_PART) and body + 4 <= end:
        is_structure = le16(data, body) == 0x02A0
        operation.count = (
            le16(data, body + 4) if is_structure and body + 6 <= end else le16(data, body + 2)
        )
        first = body + (8 if function == WRITE_PART else 4)
        if first <= end:
            skipped = le32(data, body + 4) if function == WRITE_PART else 0
            _elements(data, body, first, end, skipped, operation, out)
    elif function == SET_ONE:
        _attribute(data, body, end, operation, out)
    item = remember(out.memory, tag, packet.ts_ns, TIMEOUT_NS)
    copy_place(operation, item)
    item.function, item.action, item.kind = function, action, min(offset, 1 << 29)


@helper
def _reply(
    data: Array, at: int, body: int, end: int, tag: int, packet: Record, flow: Record, out: Output
) -> None:
    memory, service, status = out.memory, u8(data, at) & ~REPLY, u8(data, at + 2)
    if service in _OPENS and not status and body + 8 <= end:
        replies = connection_tag(flow, le32(data, body + 4))
        remember(memory, replies, packet.ts_ns, 0).space = le32(data, body)
    slot = recall(memory, tag)
    item = memory.asked[max(slot, 0)]
    is_refused = status != 0 and status != _IS_PARTIAL
    asked = _PCCC if item.function >= _IN_PCCC else item.function & 0xFF
    if slot == MISSING or item.is_doubtful or (asked != service and not is_refused):
        count(out, ENIP, UNPAIRED_MESSAGES)
        # With no path, a class's own service could mean anything.
        operation = emit(out, packet, ENIP, service, min(_ACTIONS[service], OTHER), UNPAIRED)
    else:
        operation = emit(out, packet, ENIP, item.function, item.action, RESPONSE)
        copy_place(item, operation)
        operation.latency_ns = packet.ts_ns - item.ts_ns
        if not is_refused and item.function in (READ_TAG, READ_PART) and body + 2 <= end:
            _elements(data, body, body + 2, end, item.kind, operation, out)
        elif not is_refused and item.function == GET_ONE:
            _attribute(data, body, end, operation, out)
    operation.unit = 0
    if is_refused:
        count(out, ENIP, EXCEPTIONS)
        operation.outcome, operation.code = REFUSED, status


@helper
def _elements(
    data: Array, code_at: int, at: int, end: int, offset: int, operation: Record, out: Output
) -> None:
    """A part of an array covers only the elements that it holds."""
    code = u8(data, code_at)
    if _TYPES[code] == MISSING or operation.space == NO_SPACE:
        return
    size = octets.SIZES[_TYPES[code]]
    skipped = min(offset // size, operation.count)
    number = min(operation.count - skipped, (end - at) // size)
    operation.address, operation.count = operation.address + skipped, number
    for element in range(number):
        value = little(data, at + element * size, _TYPES[code])
        add_value(out, operation, min(value, 1.0) if code == _BOOL else value)


@helper
def _attribute(data: Array, at: int, end: int, operation: Record, out: Output) -> None:
    """Its type is not on the wire. A short one is taken for an unsigned number."""
    if end - at in (1, 2, 4) and operation.space != NO_SPACE:
        add_value(out, operation, le_n(data, at, end - at))
