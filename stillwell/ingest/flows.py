"""The table of flows, and the kernel that takes each packet through its flow to its operations."""

from typing import NamedTuple

import numpy as np

from stillwell.core.batches import BODILESS, DECODED, DOUBTFUL, FLAWED, PIECE, Array, Record, record
from stillwell.core.counters import REQUESTS, RESPONSES, Count
from stillwell.core.jit import helper, kernel, section
from stillwell.core.tables import Cache, claim, mix
from stillwell.core.terms import (
    ACK,
    DNP3,
    FIN,
    MODBUS,
    NO_APP,
    REQUEST,
    RESPONSE,
    RST,
    SYN,
    TCP,
    UDP,
)
from stillwell.ingest.evasion import confirm, restart, start_afresh
from stillwell.ingest.exchange import (
    FLOW,
    MAX_PENDING,
    PENDING,
    Output,
    count,
    emit,
    emit_fault,
    malformed,
    report,
)
from stillwell.ingest.memory import ASKED_SLOTS, FRAGMENT_BYTES, PATIENCE_NS
from stillwell.ingest.messages import cut, is_worth_reading
from stillwell.ingest.protocols.dispatch import app_of_datagram, app_on_port
from stillwell.ingest.reassembly import BUFFER_BYTES, SIDE, Buffers, receive
from stillwell.ingest.roles import (
    Services,
    app_awaited,
    known_app,
    orient_datagram,
    seems_to_server,
)

MAX_FLOWS = 1 << 15
_SENIORITY = 1 << 26  # in packets: how much longer than a stranger's a decoded flow is kept


class Flows(NamedTuple):
    cache: Cache
    flows: Array
    sides: Array  # [flow, direction]
    requests: Array  # [flow, MAX_PENDING]
    buffers: Buffers
    progress: Array

    @classmethod
    def empty(cls) -> "Flows":
        return cls(
            Cache.empty(MAX_FLOWS),
            np.zeros(MAX_FLOWS, FLOW),
            np.zeros((MAX_FLOWS, 2), SIDE),
            np.zeros((MAX_FLOWS, MAX_PENDING), PENDING),
            Buffers.empty(),
            np.zeros(1, record(i8="packets segment")),
        )


@helper
def _open(flow: Record, sides: Array, packet: Record, to_server: bool, services: Services) -> None:
    flow.client = packet.src if to_server else packet.dst
    flow.client_port = packet.src_port if to_server else packet.dst_port
    server, port = (packet.dst, packet.dst_port) if to_server else (packet.src, packet.src_port)
    flow.expected = known_app(services, server, packet.protocol, port) or app_on_port(port)
    flow.subject = flow.port = flow.unfinished = 0
    flow.listening = port * (packet.protocol == TCP and packet.flags & SYN != 0)
    flow.app = flow.rejected = flow.oldest = flow.pending = flow.lossy = flow.is_closed = 0
    for direction in range(2):
        sides[direction].started = sides[direction].held = sides[direction].asks = 0


@helper
def _is_from_client(packet: Record, flow: Record) -> bool:
    return bool(packet.src == flow.client and packet.src_port == flow.client_port)


@helper
def _emit_described(packet: Record, out: Output) -> None:
    """The one source of described packets names a Modbus function, and no unit or address."""
    if packet.action:
        outcome = REQUEST if packet.to_server else RESPONSE
        emit(out, packet, MODBUS, packet.function, packet.action, outcome).unit = 0
        count(out, MODBUS, REQUESTS if packet.to_server else RESPONSES)


@helper
def _claim(packet: Record, state: Flows, out: Output) -> tuple[int, bool, int]:
    """A packet's flow, whether that is new, and which of its two directions the packet takes."""
    progress = state.progress[0]
    sender = mix(packet.src, packet.src_port << 40)
    receiver = mix(packet.dst, packet.dst_port << 40)
    start = 2 * progress.segment + (packet.protocol == UDP)
    tag = mix(mix(start, min(sender, receiver)), max(sender, receiver))
    slot, is_new = claim(state.cache, tag, progress.packets)
    flow = state.flows[slot]
    if is_new:
        if flow.is_senior and 0 <= packet.ts_ns - flow.last_ns < PATIENCE_NS:
            report(out, packet, flow, Count.FAULT_CROWDED)
        # Once the table is full, a flow that starts with no handshake may be one that it lost.
        flow.is_wary = flow.tag != 0 and not packet.flags & SYN
        flow.tag, flow.is_pieced, flow.torn, flow.is_senior = tag, False, 0, False
    flow.last_ns = packet.ts_ns
    return slot, is_new, int(sender < receiver)


@helper
def _service_port(packet: Record, flow: Record) -> int:
    return int(flow.port or (packet.dst_port if packet.to_server else packet.src_port))


@kernel
def _follow_udp(
    app: int, data: Array, packet: Record, state: Flows, services: Services, out: Output
) -> None:
    slot, is_new, direction = _claim(packet, state, out)
    flow, side = state.flows[slot], state.sides[slot, direction]
    if is_new:
        _open(flow, state.sides[slot], packet, packet.to_server == 1, services)
    packet.to_server, flow.expected, side.hunting = _is_from_client(packet, flow), app, False
    end = packet.payload + packet.captured
    if cut(data, data, packet.payload, end, 0, packet, flow, side, state.requests[slot], out) < end:
        malformed(out, packet, app, 0)  # a device may join it to the next
    packet.port, packet.is_cut = _service_port(packet, flow), packet.captured < packet.size


@helper
def _reopens(packet: Record, flow: Record, side: Record) -> bool:
    """A forged SYN from the server's end must not turn a decoded flow's requests into responses."""
    if packet.flags & ACK:  # the mirror lost the SYN
        return bool(flow.is_closed) and not side.asks and not _is_from_client(packet, flow)
    return not flow.app or _is_from_client(packet, flow)


@section
def _follow_tcp(data: Array, packet: Record, state: Flows, services: Services, out: Output) -> None:
    slot, is_new, direction = _claim(packet, state, out)
    flow, sides = state.flows[slot], state.sides[slot]
    handshake = packet.flags & (SYN | ACK)
    if is_new or (handshake & SYN and _reopens(packet, flow, sides[direction])):
        if not is_new:
            restart(packet, flow, sides, out)
        to_server = handshake == SYN if handshake & SYN else seems_to_server(packet, services)
        _open(flow, sides, packet, to_server, services)
    packet.to_server = _is_from_client(packet, flow)

    side, seq = sides[direction], np.int64(packet.seq) + (handshake & SYN != 0)
    if handshake & SYN:
        if handshake & ACK and not (packet.to_server or side.asks):
            confirm(packet, flow, sides[1 - direction])
        if not side.started:
            start_afresh(side, seq, False)
    if packet.status == BODILESS:
        _emit_described(packet, out)
    elif packet.size and not packet.flags & RST and is_worth_reading(flow):
        requests, owner = state.requests[slot], 2 * slot + direction + 1
        receive(data, packet, seq, flow, side, requests, state.buffers, owner, out)
        packet.is_cut = packet.captured < packet.size and flow.app | flow.expected != NO_APP
    packet.port = _service_port(packet, flow)
    flow.is_closed = packet.flags & (FIN | RST) != 0 or (not packet.size and flow.is_closed == 1)
    # A forged FIN must not make a request's first pieces easy to push out.
    is_midway = flow.is_pieced == 1 and flow.app | flow.expected != NO_APP
    flow.is_senior = is_midway or (flow.app != NO_APP and not flow.is_closed)
    state.cache.stamps[slot] += _SENIORITY * flow.is_senior


@helper
def _fault_of(packet: Record, services: Services) -> int:
    """What a lower layer found, or 0. A doubt counts only where it may be over a request."""
    fault, packet.function = np.int64(packet.function), 0
    if packet.status == FLAWED:
        return int(fault)
    earlier_app = app_awaited(packet, packet.port, services)
    if earlier_app or app_awaited(packet, packet.dst_port, services):
        return Count.FAULT_FRAGMENTS.value
    packet.status = PIECE
    return 0


@helper
def room_for(payload_bytes: int) -> tuple[int, int]:
    """The most operations and values that one segment can release."""
    reach = payload_bytes + 3 * BUFFER_BYTES + FRAGMENT_BYTES
    return reach + ASKED_SLOTS, 8 * reach


@kernel
def follow(data: Array, packets: Array, state: Flows, services: Services, out: Output) -> int:
    """Orient packets and decode their operations while `out` has room. Returns how many."""
    used, progress = out.used[0], state.progress[0]
    used.operations = used.values = 0
    for number in range(len(packets)):
        packet = packets[number]
        operations, values = room_for(packet.captured)
        if used.operations + operations > len(out.operations):
            return number
        if used.values + values > len(out.values):
            return number
        progress.packets += 1
        progress.segment += packet.fresh
        used.packet = number
        if packet.status != DECODED and packet.status != BODILESS:
            fault = _fault_of(packet, services) if packet.status in (FLAWED, DOUBTFUL) else 0
            if not fault:
                continue
            emit_fault(out, packet, NO_APP, fault)
            packet.port = 0
        frame = data[: packet.payload + packet.captured]
        if packet.protocol == TCP and (packet.src_port or packet.dst_port):
            _follow_tcp(frame, packet, state, services, out)
        else:
            orient_datagram(packet, services)
            end = packet.payload + packet.captured * (packet.protocol == UDP)
            app = app_of_datagram(frame, packet.payload, end)
            if not app and packet.payload < end and packet.to_server:
                app = DNP3 * (app_awaited(packet, packet.dst_port, services) == DNP3)
            if app != NO_APP:
                _follow_udp(app, frame, packet, state, services, out)
        packet.status = DECODED
    return len(packets)
