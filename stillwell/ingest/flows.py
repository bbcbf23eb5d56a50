"""Who is the client and who the server, and the flows that remember it."""

from typing import NamedTuple

import numpy as np

from stillwell.core.batches import BODILESS, DECODED, Array, Record, record
from stillwell.core.counters import REQUESTS, RESPONSES
from stillwell.core.jit import helper, kernel, section
from stillwell.core.tables import Cache, Table, claim, find, mix
from stillwell.core.terms import (
    ACK,
    ARP,
    ARP_REPLY,
    FIN,
    ICMP,
    ICMPV6,
    MODBUS,
    NO_APP,
    REQUEST,
    RESPONSE,
    RST,
    SYN,
    TCP,
    UDP,
)
from stillwell.ingest.exchange import FLOW, MAX_PENDING, PENDING, Output, count, emit
from stillwell.ingest.memory import ASKED_SLOTS, FRAGMENT_BYTES
from stillwell.ingest.messages import cut, is_worth_reading
from stillwell.ingest.protocols.dispatch import app_of_datagram, app_on_port
from stillwell.ingest.reassembly import BUFFER_BYTES, SIDE, Buffers, receive, start_at

MAX_FLOWS = 1 << 15
_SENIORITY = 1 << 26  # in packets: how much longer than a stranger's a decoded flow is kept
_ECHO, _ECHO_REPLY, _ECHO_6, _ECHO_REPLY_6 = 8, 0, 128, 129
# Services that listen above the ports that old Windows hosts connect from.
_HIGH_SERVICES = (1433, 1900, 2222, 2404, 3389, 4840, 5353, 5355, 5900, 8080, 20000, 44818, 47808)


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


class Services(NamedTuple):
    """Servers that the baseline knows, keyed by host, protocol and port, and what each speaks."""

    table: Table
    apps: Array


@helper
def _server_rank(services: Services, host: int, protocol: int, port: int) -> int:
    """How much an endpoint looks like a server. The lower port breaks a tie."""
    is_known = find(services.table, (host, np.int64(protocol), np.int64(port))) >= 0
    is_usual = port < 1024 or port in _HIGH_SERVICES
    return (4 * (app_on_port(port) != NO_APP) + 2 * is_known + is_usual << 16) - port


@helper
def _seems_to_server(packet: Record, services: Services) -> bool:
    if packet.src_port == packet.dst_port:
        return True
    sender = _server_rank(services, packet.src, packet.protocol, packet.src_port)
    return _server_rank(services, packet.dst, packet.protocol, packet.dst_port) > sender


@helper
def _orient_datagram(packet: Record, services: Services) -> None:
    packet.to_server = True
    if packet.protocol == UDP:
        packet.to_server = _seems_to_server(packet, services)
        packet.port = packet.dst_port if packet.to_server else packet.src_port
    elif packet.protocol == ARP:
        packet.to_server = packet.flags != ARP_REPLY
    elif packet.protocol in (ICMP, ICMPV6):
        echo, reply = (_ECHO, _ECHO_REPLY) if packet.protocol == ICMP else (_ECHO_6, _ECHO_REPLY_6)
        packet.to_server = packet.flags != reply
        packet.port = packet.flags if packet.to_server else echo


@helper
def _open(flow: Record, sides: Array, packet: Record, to_server: bool, services: Services) -> None:
    flow.client = packet.src if to_server else packet.dst
    flow.client_port = packet.src_port if to_server else packet.dst_port
    server, port = (packet.dst, packet.dst_port) if to_server else (packet.src, packet.src_port)
    known = find(services.table, (server, np.int64(packet.protocol), np.int64(port)))
    flow.expected = (services.apps[known] if known >= 0 else NO_APP) or app_on_port(port)
    flow.subject = flow.port = flow.unfinished = 0
    flow.listening = port * (packet.protocol == TCP and packet.flags & SYN != 0)
    flow.app = flow.rejected = flow.oldest = flow.pending = flow.lossy = 0
    for direction in range(2):
        sides[direction].started = sides[direction].lost = 0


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
def _claim(packet: Record, state: Flows) -> tuple[int, bool, int]:
    """A packet's flow, whether that is new, and which of its two directions the packet takes."""
    progress = state.progress[0]
    sender = mix(packet.src, packet.src_port << 40)
    receiver = mix(packet.dst, packet.dst_port << 40)
    start = 2 * progress.segment + (packet.protocol == UDP)
    tag = mix(mix(start, min(sender, receiver)), max(sender, receiver))
    slot, is_new = claim(state.cache, tag, progress.packets)
    state.flows[slot].tag = tag
    return slot, is_new, int(sender < receiver)


@helper
def _service_port(packet: Record, flow: Record) -> int:
    return int(flow.port or (packet.dst_port if packet.to_server else packet.src_port))


@kernel
def _follow_udp(
    app: int, data: Array, packet: Record, state: Flows, services: Services, out: Output
) -> None:
    slot, is_new, direction = _claim(packet, state)
    flow, side = state.flows[slot], state.sides[slot, direction]
    if is_new:
        _open(flow, state.sides[slot], packet, packet.to_server == 1, services)
    packet.to_server, flow.expected, side.hunting = _is_from_client(packet, flow), app, False
    end = packet.payload + packet.captured
    cut(data, data, packet.payload, end, 0, packet, flow, side, state.requests[slot], out)
    packet.port, packet.is_cut = _service_port(packet, flow), packet.captured < packet.size


@section
def _follow_tcp(data: Array, packet: Record, state: Flows, services: Services, out: Output) -> None:
    slot, is_new, direction = _claim(packet, state)
    flow, sides = state.flows[slot], state.sides[slot]
    handshake = packet.flags & (SYN | ACK)
    # A forged SYN from the server's end must not turn a decoded flow's requests into responses.
    if is_new or (handshake == SYN and (not flow.app or _is_from_client(packet, flow))):
        to_server = handshake == SYN if handshake & SYN else _seems_to_server(packet, services)
        _open(flow, sides, packet, to_server, services)
    packet.to_server = _is_from_client(packet, flow)

    side, seq = sides[direction], packet.seq + (handshake & SYN != 0)
    if handshake & SYN and not side.started:
        start_at(side, seq, False)
    if packet.status == BODILESS:
        _emit_described(packet, out)
    elif packet.size and not packet.flags & RST and is_worth_reading(flow):
        requests, owner = state.requests[slot], 2 * slot + direction + 1
        receive(data, packet, seq, flow, side, requests, state.buffers, owner, out)
        packet.is_cut = packet.captured < packet.size and flow.app | flow.expected != NO_APP
    packet.port = _service_port(packet, flow)
    if flow.app and packet.size and not packet.flags & (FIN | RST):
        state.cache.stamps[slot] += _SENIORITY


@helper
def room_for(payload_bytes: int) -> tuple[int, int]:
    """The most operations and values that one segment can release."""
    reach = payload_bytes + 2 * BUFFER_BYTES + FRAGMENT_BYTES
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
        if packet.status != DECODED and packet.status != BODILESS:
            continue
        used.packet = number
        if packet.protocol == TCP and (packet.src_port or packet.dst_port):
            _follow_tcp(data, packet, state, services, out)
        else:
            _orient_datagram(packet, services)
            end = packet.payload + packet.captured * (packet.protocol == UDP)
            app = app_of_datagram(data, packet.payload, end)
            if app != NO_APP:
                _follow_udp(app, data, packet, state, services, out)
        packet.status = DECODED
    return len(packets)
