"""Link, network and transport headers, peeled off one at a time.

Each step takes the position of a header and the end of the captured bytes, fills in the packet,
and returns the next layer and its position. Tunnels are opened: the innermost packet counts.
While a packet is being decoded, `packet.size` holds the position where it ends on the wire.
Of a FRAGMENT, `packet.seq` names the datagram and `packet.ack` says where in it the payload lies.
"""

from stillwell.core.addresses import IPV4, MAC, Ipv6Seen, note_ipv6
from stillwell.core.batches import Array, Record
from stillwell.core.jit import helper
from stillwell.core.terms import ARP, ETHERNET_LINK, ICMP, ICMPV6, LLC, NULL_LINK, TCP, UDP
from stillwell.ingest.octets import be16, be32, be48, be64, u8

MAX_LAYERS = 24
MORE_FRAGMENTS = 1  # added to a fragment's offset, which is even

# A layer is an EtherType, _OVER_IP plus an IP protocol number, or one of these.
DONE, FRAGMENT, BROKEN, UNKNOWN_LINK, TOO_DEEP = -1, -2, -3, -4, -5
_OVER_IP, _ANY_IP = 0x10000, 0x20000
_IPV4, _IPV6, _ETHERNET, _MPLS = 0x0800, 0x86DD, 0x6558, 0x8847
_REVERSE_ARP = 0x8035
_VLAN_TAGS = (0x8100, 0x88A8, 0x9100)
_ERSPAN_2, _ERSPAN_3 = 0x88BE, 0x22EB
_IP_IN_IP, _IPV6_IN_IP, _GRE = 4, 41, 47
_IPV6_OPTIONS, _IPV6_FRAGMENT, _AUTHENTICATION = (0, 43, 60), 44, 51
_VXLAN_PORT, _GENEVE_PORT = 4789, 6081
_LOOP_LINK, _COOKED_LINK, _COOKED_2_LINK = 108, 113, 276
_RAW_LINKS = (12, 14, 101, 228, 229)

Step = tuple[int, int]


@helper
def _after_type(ether_type: int) -> int:
    return ether_type if ether_type >= 0x600 else LLC


@helper
def _link(data: Array, at: int, end: int, link: int, packet: Record) -> Step:
    if link == ETHERNET_LINK:
        return _ETHERNET, at
    if link in _RAW_LINKS:
        return _ANY_IP, at
    if link in (NULL_LINK, _LOOP_LINK):
        return _ANY_IP, at + 4
    if link not in (_COOKED_LINK, _COOKED_2_LINK):
        return UNKNOWN_LINK, at
    size, ether_type, mac_size, mac = (16, 14, 5, 6) if link == _COOKED_LINK else (20, 0, 11, 12)
    if at + size > end:
        return BROKEN, at
    if u8(data, at + mac_size) == 6:
        packet.src_mac = be48(data, at + mac)
    return _after_type(be16(data, at + ether_type)), at + size


@helper
def _ethernet(data: Array, at: int, end: int, packet: Record) -> Step:
    if at + 14 > end:
        return BROKEN, at
    packet.dst_mac, packet.src_mac = be48(data, at), be48(data, at + 6)
    return _after_type(be16(data, at + 12)), at + 14


@helper
def _shim(data: Array, at: int, end: int, layer: int) -> Step:
    """A VLAN tag or an MPLS label. Neither is part of a conversation's identity."""
    if at + 4 > end:
        return BROKEN, at
    if layer != _MPLS:
        return _after_type(be16(data, at + 2)), at + 4
    return (_ANY_IP if u8(data, at + 2) & 1 else _MPLS), at + 4


@helper
def _without_ip(data: Array, at: int, end: int, layer: int, packet: Record) -> Step:
    if layer == LLC and at + 8 <= end and be48(data, at) == 0xAAAA03000000:
        return _after_type(be16(data, at + 6)), at + 8
    packet.protocol = layer
    packet.src, packet.dst = MAC | packet.src_mac, MAC | packet.dst_mac
    return DONE, at


@helper
def _arp(data: Array, at: int, end: int, packet: Record) -> Step:
    if at + 28 > end or be32(data, at + 2) != _IPV4 << 16 | 0x0604:
        return BROKEN, at
    packet.protocol, packet.flags = ARP, u8(data, at + 7)
    # The MAC that the sender claims is the one that poisons a cache.
    packet.src_mac = be48(data, at + 8)
    packet.src, packet.dst = IPV4 | be32(data, at + 14), IPV4 | be32(data, at + 24)
    packet.size = at + 28
    return DONE, at + 28


@helper
def _ipv4(data: Array, at: int, end: int, packet: Record) -> Step:
    if at + 20 > end or not 0x45 <= u8(data, at) <= 0x4F:
        return BROKEN, at
    length = be16(data, at + 2)
    if length:  # segmentation offload leaves it zero
        packet.size = min(packet.size, at + length)
    packet.protocol, packet.ip_id = u8(data, at + 9), be16(data, at + 4)
    packet.src, packet.dst = IPV4 | be32(data, at + 12), IPV4 | be32(data, at + 16)
    place, body = be16(data, at + 6) & 0x3FFF, at + u8(data, at) % 16 * 4
    if not place:
        return _OVER_IP + packet.protocol, body
    packet.seq = packet.protocol << 16 | packet.ip_id
    packet.ack = (place & 0x1FFF) * 8 + (place >> 13) * MORE_FRAGMENTS
    return FRAGMENT, body


@helper
def _ipv6(data: Array, at: int, end: int, packet: Record, seen: Ipv6Seen) -> Step:
    if at + 40 > end or u8(data, at) >> 4 != 6:
        return BROKEN, at
    length = be16(data, at + 4)
    if length:
        packet.size = min(packet.size, at + 40 + length)
    packet.src = note_ipv6(seen, be64(data, at + 8), be64(data, at + 16), packet.ts_ns)
    packet.dst = note_ipv6(seen, be64(data, at + 24), be64(data, at + 32), packet.ts_ns)
    packet.protocol = u8(data, at + 6)
    return _OVER_IP + packet.protocol, at + 40


@helper
def _extension(data: Array, at: int, end: int, packet: Record) -> Step:
    if at + 8 > end:
        return BROKEN, at
    kind, packet.protocol = packet.protocol, u8(data, at)
    if kind == _IPV6_FRAGMENT:
        place = be16(data, at + 2) & (0xFFF8 | MORE_FRAGMENTS)
        if place:
            packet.seq, packet.ack = be32(data, at + 4), place
        return (FRAGMENT if place else _OVER_IP + packet.protocol), at + 8
    unit = 4 if kind == _AUTHENTICATION else 8
    return _OVER_IP + packet.protocol, at + 8 + u8(data, at + 1) * unit


@helper
def _tcp(data: Array, at: int, end: int, packet: Record) -> Step:
    if at + 14 > end or u8(data, at + 12) >> 4 < 5:
        return BROKEN, at
    packet.src_port, packet.dst_port = be16(data, at), be16(data, at + 2)
    packet.seq, packet.ack = be32(data, at + 4), be32(data, at + 8)
    packet.flags = u8(data, at + 13)
    return DONE, at + (u8(data, at + 12) >> 4) * 4


@helper
def _udp(data: Array, at: int, end: int, packet: Record) -> Step:
    if at + 8 > end:
        return BROKEN, at
    port = be16(data, at + 2)
    if at + 30 <= end:
        if port == _VXLAN_PORT and u8(data, at + 8) & 0x08:
            return _ETHERNET, at + 16
        if port == _GENEVE_PORT and be16(data, at + 10) == _ETHERNET:
            return _ETHERNET, at + 16 + u8(data, at + 8) % 64 * 4
    packet.src_port, packet.dst_port = be16(data, at), port
    return DONE, at + 8


@helper
def _gre(data: Array, at: int, end: int) -> Step:
    if at + 4 > end:
        return BROKEN, at
    flags, inner = be16(data, at), be16(data, at + 2)
    has_sequence = flags >> 12 & 1
    body = at + 4 + 4 * ((flags >> 15) + (flags >> 13 & 1) + has_sequence)
    if inner == _ERSPAN_2:  # type I has no sequence number, and no header of its own
        return _ETHERNET, body + 8 * has_sequence
    if inner == _ERSPAN_3 and body + 12 <= end:
        return _ETHERNET, body + 12 + 8 * (u8(data, body + 11) & 1)
    return (inner, body) if inner in (_IPV4, _IPV6, _ETHERNET) else (DONE, at)


@helper
def _over_ip(data: Array, at: int, end: int, packet: Record) -> Step:
    protocol = packet.protocol
    if protocol == TCP:
        return _tcp(data, at, end, packet)
    if protocol == UDP:
        return _udp(data, at, end, packet)
    if protocol in (ICMP, ICMPV6):
        if at + 4 > end:
            return BROKEN, at
        packet.flags, packet.seq = u8(data, at), be32(data, at)
        return DONE, at + 4
    if protocol == _GRE:
        return _gre(data, at, end)
    if protocol in (_IP_IN_IP, _IPV6_IN_IP):
        return _ANY_IP, at
    if protocol in _IPV6_OPTIONS or protocol in (_IPV6_FRAGMENT, _AUTHENTICATION):
        return _extension(data, at, end, packet)
    return DONE, at


@helper
def peel(data: Array, frame: Record, packet: Record, seen: Ipv6Seen) -> int:
    """Decode one frame into a blank packet. Returns DONE, or why it stopped short."""
    end = frame.offset + frame.captured
    packet.size = frame.offset + max(frame.length, frame.captured)
    layer, at = _link(data[:end], frame.offset, end, frame.link, packet)
    return _peel_from(layer, data, at, end, packet, seen)


@helper
def peel_datagram(data: Array, packet: Record, seen: Ipv6Seen) -> int:
    """Carry on with a packet whose payload is what its fragments held."""
    at, end = packet.payload, packet.payload + packet.captured
    packet.size += at
    packet.seq = packet.ack = packet.port = 0
    return _peel_from(_OVER_IP + packet.protocol, data, at, end, packet, seen)


@helper
def _peel_from(layer: int, data: Array, at: int, end: int, packet: Record, seen: Ipv6Seen) -> int:
    for _ in range(MAX_LAYERS):
        end = min(end, packet.size)
        data = data[:end]
        if layer < 0:
            break
        if layer == _ETHERNET:
            layer, at = _ethernet(data, at, end, packet)
        elif layer == _IPV4:
            layer, at = _ipv4(data, at, end, packet)
        elif layer == _ANY_IP:
            layer = BROKEN if at >= end else _IPV6 if u8(data, at) >> 4 == 6 else _IPV4
        elif layer >= _OVER_IP:
            layer, at = _over_ip(data, at, end, packet)
        elif layer == _IPV6:
            layer, at = _ipv6(data, at, end, packet, seen)
        elif layer in _VLAN_TAGS or layer == _MPLS:
            layer, at = _shim(data, at, end, layer)
        elif layer in (ARP, _REVERSE_ARP):
            layer, at = _arp(data, at, end, packet)
        else:
            layer, at = _without_ip(data, at, end, layer, packet)
    packet.payload, packet.captured = at, max(end - at, 0)
    packet.size = max(packet.size - at, 0)
    if layer < 0:
        return layer
    if not packet.src:
        packet.src, packet.dst = MAC | packet.src_mac, MAC | packet.dst_mac
    packet.size = packet.captured = 0
    return TOO_DEEP
