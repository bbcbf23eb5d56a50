"""Modbus/TCP: an MBAP header (transaction, protocol 0, length, unit), a function code, a body."""

from stillwell.core.batches import Array, Record
from stillwell.core.counters import (
    EXCEPTIONS,
    INVALID_LENGTH,
    REQUESTS,
    RESPONSES,
    UNANSWERED,
    UNPAIRED_MESSAGES,
)
from stillwell.core.jit import helper
from stillwell.core.spaces import COIL, DISCRETE_INPUT, HOLDING_REGISTER, INPUT_REGISTER, NO_SPACE
from stillwell.core.terms import (
    CONTROL,
    MALFORMED,
    MODBUS,
    NO_ACTION,
    NO_ADDRESS,
    OTHER,
    READ,
    REFUSED,
    REQUEST,
    RESPONSE,
    SECOND_NS,
    UNPAIRED,
    WRITE,
)
from stillwell.ingest.exchange import (
    INVALID,
    MAX_PENDING,
    NEED_MORE,
    TIMEOUT_NS,
    Output,
    add_value,
    count,
    emit,
    forget,
    forget_oldest,
    nth_pending,
    orient,
)
from stillwell.ingest.octets import be16, u8

PORT = 502
MAX_MESSAGE = 260

READ_COILS, READ_INPUTS, READ_HOLDING, READ_INPUT_REGISTERS = 1, 2, 3, 4
WRITE_COIL, WRITE_REGISTER, DIAGNOSTICS, WRITE_COILS, WRITE_REGISTERS = 5, 6, 8, 15, 16
WRITE_FILE, MASK_WRITE, READ_WRITE = 21, 22, 23
_EXCEPTION = 0x80
_RESTART, _CHANGE_DELIMITER, _LISTEN_ONLY, _CLEAR_COUNTERS = 1, 3, 4, 10
_GATEWAY_NS = 3 * SECOND_NS  # how long a unit on a serial line may take to answer
_BODY = 8  # where the body starts
_UNKNOWN, _UNSEEN = -1, -2  # in place of a body's size: no rule for it; its count is yet to come


@helper
def _space(function: int) -> int:
    if function in (READ_COILS, WRITE_COIL, WRITE_COILS):
        return COIL
    if function in (READ_HOLDING, WRITE_REGISTER, WRITE_REGISTERS, MASK_WRITE, READ_WRITE):
        return HOLDING_REGISTER
    if function == READ_INPUTS:
        return DISCRETE_INPUT
    return INPUT_REGISTER if function == READ_INPUT_REGISTERS else NO_SPACE


@helper
def _reads(function: int) -> bool:
    return READ_COILS <= function <= READ_INPUT_REGISTERS or function == READ_WRITE


@helper
def _action(function: int) -> int:
    if _reads(function):
        return READ
    return WRITE if _space(function) != NO_SPACE or function == WRITE_FILE else OTHER


@helper
def _bytes_for(space: int, number: int) -> int:
    return (number + 7) // 8 if space in (COIL, DISCRETE_INPUT) else 2 * number


@helper
def _body_size(data: Array, body: int, end: int, function: int, is_request: bool) -> int:
    """The size that the specification gives this body."""
    if function & _EXCEPTION:
        return _UNKNOWN if is_request else 1
    if _space(function) == NO_SPACE:
        return _UNKNOWN
    if is_request and function in (WRITE_COILS, WRITE_REGISTERS, READ_WRITE):
        byte_count = 8 if function == READ_WRITE else 4
    elif not is_request and _reads(function):
        byte_count = 0
    else:
        return 6 if function == MASK_WRITE else 4
    return byte_count + 1 + u8(data, body + byte_count) if body + byte_count < end else _UNSEEN


@helper
def measure(data: Array, at: int, end: int, is_request: bool, strict: bool) -> int:
    """The length of the message at `at`, which may run past `end`; or NEED_MORE, or INVALID.

    `strict` is for bytes that may not start a message at all. It also wants a body of the right
    size, or else a message that ends just where the bytes do.
    """
    if at + _BODY > end:
        return INVALID if at + 4 <= end and be16(data, at + 2) else NEED_MORE
    length = 6 + be16(data, at + 4)
    if be16(data, at + 2) or not _BODY <= length <= MAX_MESSAGE:
        return INVALID
    if not strict and (at + length <= end or not is_request):
        return length
    size = _body_size(data, at + _BODY, min(end, at + length), u8(data, at + 7), is_request)
    spare = end - at - _BODY - size
    if is_request and at + length > end and size >= 0 and (spare == 0 if strict else spare >= 0):
        return end - at  # many devices would not wait for the rest that its header promises
    if not strict:
        return length
    if size == _UNSEEN and at + length > end:
        return NEED_MORE
    return length if size == length - _BODY or at + length == end else INVALID


@helper
def _is_unmistakable(data: Array, at: int, length: int, is_request: bool) -> bool:
    """Whether a whole message proves that a flow on some other port speaks Modbus."""
    function = u8(data, at + 7)
    if _space(function & ~_EXCEPTION) == NO_SPACE:
        return False
    if _body_size(data, at + _BODY, at + length, function, is_request) != length - _BODY:
        return False
    return not (is_request and _reads(function)) or 1 <= be16(data, at + _BODY + 2) <= 2000


@helper
def recognise(data: Array, at: int, end: int, packet: Record, flow: Record) -> int:
    """`measure`, for a flow that only its content can identify. It may swap client and server."""
    length = measure(data, at, end, False, False)
    if length in (NEED_MORE, INVALID) or at + length > end:
        return length
    if _is_unmistakable(data, at, length, packet.to_server == 1):
        return length
    has_dialled = packet.to_server and packet.src_port == PORT and at + length == end
    if not has_dialled and not _is_unmistakable(data, at, length, packet.to_server == 0):
        return INVALID
    orient(packet, flow, packet.to_server == 0, PORT)
    return length


@helper
def decode(
    data: Array, at: int, end: int, packet: Record, flow: Record, requests: Array, out: Output
) -> None:
    """Emit the operations of the message at `at`. A short snap length may cut it off at `end`."""
    function, size = u8(data, at + 7), be16(data, at + 4) - 2
    is_request, body = packet.to_server == 1, at + _BODY
    count(out, MODBUS, REQUESTS, is_request)
    count(out, MODBUS, RESPONSES, not is_request)
    proper = _body_size(data, body, end, function, is_request)
    is_whole = body + size <= end
    if proper not in (size, _UNKNOWN) and (is_whole or proper != _UNSEEN):
        count(out, MODBUS, INVALID_LENGTH)
        emit(out, packet, MODBUS, function, NO_ACTION, MALFORMED).unit = u8(data, at + 6)
    # A device may act on a malformed message, so whatever it does hold is decoded all the same.
    if is_request:
        _request(data, at, end, packet, flow, requests, out)
    else:
        _response(data, at, end, packet, flow, requests, out)


@helper
def _values(data: Array, at: int, end: int, operation: Record, out: Output) -> None:
    if at + _bytes_for(operation.space, operation.count) > end:
        return
    if operation.space in (COIL, DISCRETE_INPUT):
        for bit in range(operation.count):
            add_value(out, operation, u8(data, at + (bit >> 3)) >> (bit & 7) & 1)
    else:
        for word in range(operation.count):
            add_value(out, operation, be16(data, at + 2 * word))


@helper
def _target(data: Array, body: int, end: int, operation: Record) -> None:
    """The addresses that a request, or the response to a write, starts with."""
    operation.space = _space(operation.function)
    if operation.space != NO_SPACE and body + 4 <= end:
        is_single = operation.function in (WRITE_COIL, WRITE_REGISTER, MASK_WRITE)
        operation.address = be16(data, body)
        operation.count = 1 if is_single else be16(data, body + 2)


@helper
def _written(data: Array, body: int, end: int, operation: Record, out: Output) -> None:
    if operation.address == NO_ADDRESS:
        return
    if operation.function == WRITE_COIL:
        add_value(out, operation, min(be16(data, body + 2), 1))
    elif operation.function == MASK_WRITE:
        for mask in range(body + 2, min(body + 6, end - 1), 2):
            add_value(out, operation, be16(data, mask))
    else:
        first = body + (2 if operation.function == WRITE_REGISTER else 5)
        _values(data, first, end, operation, out)


@helper
def _request(
    data: Array, at: int, end: int, packet: Record, flow: Record, requests: Array, out: Output
) -> None:
    unit, function, body = u8(data, at + 6), u8(data, at + 7), at + _BODY
    action = _action(function)
    has_subfunction = function == DIAGNOSTICS and body + 2 <= end
    subfunction = be16(data, body) if has_subfunction else 0
    if subfunction in (_RESTART, _CHANGE_DELIMITER, _LISTEN_ONLY, _CLEAR_COUNTERS):
        action = CONTROL
    operation = emit(out, packet, MODBUS, function, action, REQUEST)
    operation.unit = unit
    _target(data, body, end, operation)

    if flow.pending == MAX_PENDING:
        count(out, MODBUS, UNANSWERED)
        forget_oldest(flow, 1)
    request = nth_pending(flow, requests, flow.pending)
    flow.pending += 1
    request.ts_ns, request.transaction = packet.ts_ns, be16(data, at)
    request.unit, request.function = unit, function
    request.address, request.count = operation.address, operation.count

    if function == READ_WRITE:
        body += 4
        operation = emit(out, packet, MODBUS, function, WRITE, REQUEST)
        operation.unit = unit
        _target(data, body, end, operation)
    if operation.action == WRITE:
        _written(data, body, end, operation, out)


@helper
def _find_request(data: Array, at: int, end: int, flow: Record, requests: Array) -> int:
    """The position of the open request that a response answers, or -1.

    Where transaction ids do not settle it, order does: the oldest request that could have this
    answer, unless its client gave up on it or its own answer may have been lost.
    """
    transaction, function = be16(data, at), u8(data, at + 7)
    has_values = _reads(function) and at + _BODY < end
    found = -1
    for by_order in range(2 if transaction == 0 else 1):
        for position in range(flow.pending):
            request = nth_pending(flow, requests, position)
            if request.function != function & ~_EXCEPTION:
                continue
            if not by_order and request.transaction != transaction:
                continue
            if has_values and _bytes_for(_space(function), request.count) != u8(data, at + _BODY):
                continue
            if found >= 0 and request.unit != u8(data, at + 6):
                continue
            found = position
            if position + 1 < flow.pending:
                waited_ns = nth_pending(flow, requests, position + 1).ts_ns - request.ts_ns
                if waited_ns < TIMEOUT_NS and not flow.lossy and request.unit == u8(data, at + 6):
                    break
        if found >= 0:
            break
    return found


@helper
def _pass_over(
    number: int, unit: int, packet: Record, flow: Record, requests: Array, out: Output
) -> None:
    """Requests that an answer by order has passed must not claim a later one.

    A gateway's other units answer in their own time, though.
    """
    for position in range(number - 1, -1, -1):
        request = nth_pending(flow, requests, position)
        if request.unit == unit or packet.ts_ns - request.ts_ns > _GATEWAY_NS:
            count(out, MODBUS, UNANSWERED)
            forget(flow, requests, position)


@helper
def _response(
    data: Array, at: int, end: int, packet: Record, flow: Record, requests: Array, out: Output
) -> None:
    function, body = u8(data, at + 7) & ~_EXCEPTION, at + _BODY
    operation = emit(out, packet, MODBUS, function, _action(function), RESPONSE)
    operation.unit, operation.space = u8(data, at + 6), _space(function)
    position = _find_request(data, at, end, flow, requests)
    if position < 0:
        count(out, MODBUS, UNPAIRED_MESSAGES)
        operation.outcome = UNPAIRED
    else:
        request = nth_pending(flow, requests, position)
        operation.unit, operation.latency_ns = request.unit, packet.ts_ns - request.ts_ns
        operation.address, operation.count = request.address, request.count
        is_reused = nth_pending(flow, requests, 0).transaction == request.transaction
        is_by_order = is_reused or be16(data, at) != request.transaction
        forget(flow, requests, position)
        if is_by_order:
            _pass_over(position, operation.unit, packet, flow, requests, out)
        flow.lossy = False

    if u8(data, at + 7) & _EXCEPTION:
        count(out, MODBUS, EXCEPTIONS)
        operation.outcome = REFUSED
        operation.code = u8(data, body) if body < end else 0
    elif operation.action == WRITE:
        _target(data, body, end, operation)
    elif operation.action == READ and body < end:
        if position < 0:
            is_bits = operation.space in (COIL, DISCRETE_INPUT)
            operation.count = u8(data, body) * 8 if is_bits else u8(data, body) // 2
        _values(data, body + 1, end, operation, out)
