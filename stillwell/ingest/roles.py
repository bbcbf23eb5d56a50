"""Who is the client and who the server, where no handshake says, and what the server speaks."""

from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array, Record
from stillwell.core.jit import helper
from stillwell.core.tables import Table, find
from stillwell.core.terms import ARP, ARP_REPLY, ICMP, ICMPV6, NO_APP, UDP
from stillwell.ingest.protocols.dispatch import app_on_port

_ECHO, _ECHO_REPLY, _ECHO_6, _ECHO_REPLY_6 = 8, 0, 128, 129
# Services that listen above the ports that old Windows hosts connect from.
_HIGH_SERVICES = (1433, 1900, 2222, 2404, 3389, 4840, 5353, 5355, 5900, 8080, 20000, 44818, 47808)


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
def known_app(services: Services, host: int, protocol: int, port: int) -> int:
    known = find(services.table, (host, np.int64(protocol), np.int64(port)))
    return int(services.apps[known]) if known >= 0 else NO_APP


@helper
def app_awaited(packet: Record, port: int, services: Services) -> int:
    """What its receiver would take a datagram for. Any client may happen to use a usual port."""
    usual = app_on_port(port) if packet.src_port >= 1024 else NO_APP
    return known_app(services, packet.dst, packet.protocol, port) or usual


@helper
def seems_to_server(packet: Record, services: Services) -> bool:
    if packet.src_port == packet.dst_port:
        return True
    sender = _server_rank(services, packet.src, packet.protocol, packet.src_port)
    return _server_rank(services, packet.dst, packet.protocol, packet.dst_port) > sender


@helper
def orient_datagram(packet: Record, services: Services) -> None:
    packet.to_server = True
    if packet.protocol == UDP:
        packet.to_server = seems_to_server(packet, services)
        packet.port = packet.dst_port if packet.to_server else packet.src_port
    elif packet.protocol == ARP:
        packet.to_server = packet.flags != ARP_REPLY
    elif packet.protocol in (ICMP, ICMPV6):
        echo, reply = (_ECHO, _ECHO_REPLY) if packet.protocol == ICMP else (_ECHO_6, _ECHO_REPLY_6)
        packet.to_server = packet.flags != reply
        packet.port = packet.flags if packet.to_server else echo
