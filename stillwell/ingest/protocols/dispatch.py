"""Every decoded protocol, behind one set of questions. Modbus is inlined, as the commonest."""

from stillwell.core.batches import Array, Record
from stillwell.core.jit import helper, kernel, section
from stillwell.core.terms import DNP3, ENIP, LAST_DECODED, MODBUS, NO_APP, S7COMM
from stillwell.ingest.exchange import INVALID, NEED_MORE, Output
from stillwell.ingest.protocols import dnp3_link, enip, modbus, s7comm

MAX_MESSAGE = max(one.MAX_MESSAGE for one in (modbus, dnp3_link, enip, s7comm))


@helper
def app_on_port(port: int) -> int:
    if port == modbus.PORT:
        return MODBUS
    if port == dnp3_link.PORT:
        return DNP3
    return ENIP if port == enip.PORT else S7COMM if port == s7comm.PORT else NO_APP


@helper
def longest(app: int) -> int:
    return (
        modbus.MAX_MESSAGE
        if app == MODBUS
        else dnp3_link.MAX_MESSAGE
        if app == DNP3
        else MAX_MESSAGE
    )


@kernel
def _measure_others(app: int, data: Array, at: int, end: int, strict: bool) -> int:
    if app == DNP3:
        return dnp3_link.measure(data, at, end)
    return (
        enip.measure(data, at, end, strict)
        if app == ENIP
        else s7comm.measure(data, at, end, strict)
    )


@helper
def measure(app: int, data: Array, at: int, end: int, packet: Record, strict: bool) -> int:
    """The length of the message at `at`, which may run past `end`; or NEED_MORE, or INVALID."""
    if app == MODBUS:
        return modbus.measure(data, at, end, packet.to_server == 1, strict)
    return _measure_others(app, data, at, end, strict)


@kernel
def recognise(data: Array, at: int, end: int, packet: Record, flow: Record) -> tuple[int, int]:
    """The app and `measure`, for bytes that only their content can identify."""
    length = INVALID if flow.expected == MODBUS else modbus.recognise(data, at, end, packet, flow)
    app = MODBUS
    while length == INVALID and app < LAST_DECODED:
        app += 1
        length = _measure_others(app, data, at, end, True)
    return (app if length != INVALID else NO_APP), length


@helper
def app_of_datagram(data: Array, at: int, end: int) -> int:
    return DNP3 if at < end and dnp3_link.measure(data, at, end) > NEED_MORE else NO_APP


@helper
def stands_alone(app: int, data: Array, at: int, end: int) -> bool:
    """Whether a message beyond a gap can be decoded at once."""
    if app == DNP3:
        return dnp3_link.stands_alone(data, at, end)
    return app != S7COMM or s7comm.stands_alone(data, at, end)


@section
def decode(
    app: int,
    data: Array,
    at: int,
    end: int,
    is_ahead: bool,
    packet: Record,
    flow: Record,
    requests: Array,
    out: Output,
) -> None:
    """Emit the operations of the message at `at`. A short snap length may cut it off at `end`."""
    if app == MODBUS:
        modbus.decode(data, at, end, packet, flow, requests, out)
    elif app == DNP3:
        dnp3_link.decode(data, at, end, packet, flow, out)
    elif app == ENIP:
        enip.decode(data, at, end, packet, flow, out)
    else:
        s7comm.decode(data, at, end, is_ahead, packet, flow, out)
