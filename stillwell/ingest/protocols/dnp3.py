"""DNP3's application layer: a function, then object headers, each with a range and its objects."""

import numpy as np

from stillwell.core import spaces
from stillwell.core.batches import Array, Record
from stillwell.core.counters import EXCEPTIONS, OTHER_TRAFFIC, REQUESTS, RESPONSES
from stillwell.core.jit import helper
from stillwell.core.terms import (
    CONTROL,
    DNP3,
    NO_ACTION,
    OTHER,
    PROGRAM,
    READ,
    REFUSED,
    REQUEST,
    RESPONSE,
    UPLOAD,
    WRITE,
)
from stillwell.ingest.exchange import Output, add_value, catalogue, count, emit, malformed, named
from stillwell.ingest.octets import le16, le_n, u8
from stillwell.ingest.protocols.dnp3_objects import NO_VALUE, OBJECTS, UNKNOWN, value_at

_FUNCTIONS = {
    NO_ACTION: {
        **{0: "confirm", 20: "enable unsolicited reports", 23: "measure delay", 24: "record time"},
        **dict.fromkeys((32, 33, 131), "authenticate"),
    },
    READ: {1: "read", 129: "response", 130: "unsolicited response"},
    WRITE: {2: "write", 3: "select", 4: "operate", 5: "direct operate", 6: "direct operate"},
    CONTROL: {
        **{9: "freeze and clear", 10: "freeze and clear", 13: "cold restart", 14: "warm restart"},
        **{15: "initialise data", 16: "initialise application", 17: "start application"},
        **{18: "stop application", 19: "save configuration", 22: "assign classes"},
    },
    PROGRAM: {25: "open file", 27: "delete file", 31: "activate configuration"},
    OTHER: {
        **dict.fromkeys((7, 8, 11, 12), "freeze"),
        21: "disable unsolicited reports",  # which many masters do whenever they start
        **{26: "close file", 28: "get file information", 29: "authenticate file", 30: "abort file"},
    },
}
DEEDS, _ACTIONS = catalogue(_FUNCTIONS, 256)

RESPONDS, _WRITES, _OPEN = 129, 2, 25
_WITHOUT_OBJECTS = (1, 7, 8, 9, 10, 22)  # these name objects, and carry none
_FILES, _FILE_COMMAND, _FILE_DATA, _READ_MODE = 70, 3, 5, 1
_TIMES, _INDICATIONS, _COMMANDS, _ATTRIBUTES, _AUTHENTICATION = 50, 80, (12, 41), 0, 120
_REFUSALS = 0x07  # in the second byte of the indications
_ALL = 6  # as a range code. Those below it give a start and a stop, and those above a count.
_RANGE_WIDTHS = np.array([1, 2, 4, 1, 2, 4, 0, 1, 2, 4, 0, 1, 0, 0, 0, 0])
_BAD, _UNREADABLE = -1, -2  # in place of where the next header starts
_FILE = spaces.letters("file '")


@helper
def decode(data: Array, end: int, unit: int, packet: Record, flow: Record, out: Output) -> None:
    """`data` holds one fragment, of at least two bytes."""
    function, first = u8(data, 1), out.used[0].operations
    is_request = function < RESPONDS
    count(out, DNP3, REQUESTS if is_request else RESPONSES)
    at, is_static, action = 2 if is_request else 4, False, _ACTIONS[function]
    while 0 <= at < end:
        if at + 3 <= end and not is_request:
            entry = OBJECTS[u8(data, at), min(u8(data, at + 1), 16)]
            is_static |= entry.space != spaces.NO_SPACE and not entry.is_event
        if at + 3 <= end and function == _WRITES and u8(data, at) in (_TIMES, _INDICATIONS):
            action = NO_ACTION  # every master sets the clock, and clears the restart flag
        at = _objects(data, at, end, function, packet, flow, out) if at + 3 <= end else _BAD
    # What has no points of its own. In a response, this says that all the others are unchanged.
    is_whole = at == end
    if (
        out.used[0].operations == first
        or (not is_request and not is_static and is_whole)
        or (is_request and not is_whole)
    ):
        action = action if is_whole else _ACTIONS[function] * is_request
        emit(out, packet, DNP3, function, action, REQUEST if is_request else RESPONSE)
    if not is_request and end >= 4 and u8(data, 3) & _REFUSALS:
        count(out, DNP3, EXCEPTIONS)
        out.operations[first].outcome, out.operations[first].code = REFUSED, u8(data, 3)
    if at == _UNREADABLE:
        count(out, DNP3, OTHER_TRAFFIC)
    elif not is_whole:
        malformed(out, packet, DNP3, function)
    for number in range(first, out.used[0].operations):
        out.operations[number].unit = unit


@helper
def _objects(
    data: Array, at: int, end: int, function: int, packet: Record, flow: Record, out: Output
) -> int:
    """One header and its objects. Returns where they end."""
    group, variation = u8(data, at), u8(data, at + 1)
    prefix, code = u8(data, at + 2) >> 4 & 7, u8(data, at + 2) & 15
    at, entry, width = at + 3, OBJECTS[group, min(variation, 16)], _RANGE_WIDTHS[code]
    if (not width and code != _ALL) or prefix == 7 or at + width * (1 + (code < _ALL)) > end:
        return _BAD
    start, number = 0, le_n(data, at, width)
    if code < _ALL:
        start, number, at = number, le_n(data, at + width, width) - number + 1, at + width
    at, prefix_size = at + width, 1 << (prefix - 1) % 3 if prefix else 0
    if number < 0 or start + number >= 1 << 31:
        return _BAD
    if prefix > 3 or (group == _ATTRIBUTES and function not in _WITHOUT_OBJECTS):
        return _sized(
            data, at, end, group, variation, number, prefix_size, function, packet, flow, out
        )
    if function in _WITHOUT_OBJECTS or code == _ALL:
        return _asked(data, at, end, entry.space, start, number, prefix_size, function, packet, out)
    size = variation if 110 <= group <= 113 else entry.size
    if size == UNKNOWN:
        return _UNREADABLE
    last = at + number * (prefix_size + size) + (number * entry.bits + 7) // 8
    if last > end or (entry.bits and prefix):
        return _BAD
    if entry.space != spaces.NO_SPACE and number:
        _points(
            data, at, entry, group in _COMMANDS, start, number, prefix_size, function, packet, out
        )
    elif function == _WRITES and number and group not in (_TIMES, _INDICATIONS, _AUTHENTICATION):
        emit(out, packet, DNP3, function, WRITE, REQUEST)
    return last


@helper
def _asked(
    data: Array,
    at: int,
    end: int,
    space: int,
    start: int,
    number: int,
    prefix_size: int,
    function: int,
    packet: Record,
    out: Output,
) -> int:
    """Points that are named with no values. A list of them counts as its whole span."""
    if at + number * prefix_size > end:
        return _BAD
    lowest, highest = (1 << 31, -1) if prefix_size else (start, start + number - 1)
    for position in range(number if prefix_size else 0):
        index = min(le_n(data, at + position * prefix_size, prefix_size), (1 << 31) - 2)
        lowest, highest = min(lowest, index), max(highest, index)
    if space != spaces.NO_SPACE and function < RESPONDS:
        operation = emit(out, packet, DNP3, function, _ACTIONS[function], REQUEST)
        operation.space = space
        if number:
            operation.address, operation.count = lowest, highest - lowest + 1
    return at + number * prefix_size


@helper
def _points(
    data: Array,
    at: int,
    entry: Record,
    is_command: bool,
    start: int,
    number: int,
    prefix_size: int,
    function: int,
    packet: Record,
    out: Output,
) -> None:
    """A range is one operation. With indexes, each point is one."""
    is_request, step = function < RESPONDS, prefix_size + entry.size
    action = _ACTIONS[function] if is_request else WRITE if is_command else READ
    for first in range(number if prefix_size else 1):
        operation = emit(out, packet, DNP3, function, action, REQUEST if is_request else RESPONSE)
        index = le_n(data, at + first * step, prefix_size) if prefix_size else start
        operation.space, operation.address = entry.space, min(index, (1 << 31) - 2)
        operation.count = 1 if prefix_size else number
        if is_command and not is_request:  # an echo, whose last byte is a status
            operation.code = u8(data, at + (first + 1) * step - 1) & 0x7F if step else 0
            operation.outcome = REFUSED if operation.code else RESPONSE
        elif entry.kind != NO_VALUE:
            for position in range(first, first + operation.count):
                if entry.bits:
                    shifted = u8(data, at + position * entry.bits // 8) >> position * entry.bits % 8
                    add_value(out, operation, shifted & (1 << entry.bits) - 1)
                else:
                    place = at + position * step + prefix_size + entry.offset
                    add_value(out, operation, value_at(data, place, entry.kind))


@helper
def _sized(
    data: Array,
    at: int,
    end: int,
    group: int,
    variation: int,
    number: int,
    prefix_size: int,
    function: int,
    packet: Record,
    flow: Record,
    out: Output,
) -> int:
    """Objects that give their own sizes: files, attributes and authentication."""
    for _ in range(number):
        head = prefix_size or 2
        if at + head > end:
            return _BAD
        size, at = le_n(data, at, head) if prefix_size else u8(data, at + 1), at + head
        if at + size > end:
            return _BAD
        if group == _FILES and function < RESPONDS and variation in (_FILE_COMMAND, _FILE_DATA):
            _file(data, at, at + size, variation, function, packet, flow, out)
        elif function == _WRITES and group != _AUTHENTICATION:
            emit(out, packet, DNP3, function, WRITE, REQUEST)
        at += size
    return at


@helper
def _file(
    data: Array,
    at: int,
    end: int,
    variation: int,
    function: int,
    packet: Record,
    flow: Record,
    out: Output,
) -> None:
    """A file's blocks carry only a handle, so they go by the name that was opened last."""
    action = UPLOAD if _ACTIONS[function] == READ else PROGRAM
    if variation == _FILE_COMMAND and at + 26 <= end:
        name = min(at + le16(data, at), end)
        flow.subject = named(out, packet, _FILE, data, name, min(name + le16(data, at + 2), end))
        action = UPLOAD if function == _OPEN and le16(data, at + 20) == _READ_MODE else PROGRAM
    operation = emit(out, packet, DNP3, function, action, REQUEST)
    if flow.subject:
        operation.space, operation.address, operation.count = flow.subject, 0, 1
