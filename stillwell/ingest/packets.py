"""Frames to packets, with the copies that a span port makes marked as such."""

import numpy as np

from stillwell.core.addresses import Ipv6Seen
from stillwell.core.batches import (
    BODILESS,
    CLOCK_ONLY,
    DECODED,
    DUPLICATE,
    PACKET,
    UNDECODABLE,
    Array,
    Record,
    record,
)
from stillwell.core.counters import Count
from stillwell.core.jit import helper, kernel
from stillwell.core.tables import mix
from stillwell.core.terms import DESCRIBED, TICK
from stillwell.ingest.layers import BROKEN, FRAGMENT, UNKNOWN_LINK, peel
from stillwell.ingest.octets import be32, u8

DUPLICATE_NS = 1_000_000
RECENT = record(i8="digest ts_ns")
RECENT_SIZE = 1 << 12
_DIGESTED_BYTES = 260
_PACKET_BYTES = PACKET.itemsize


@helper
def _digest(data: Array, packet: Record) -> int:
    """All that tells two packets apart. A mirror may change the VLAN tag and the TTL."""
    ports = packet.src_port << 48 | packet.dst_port << 32 | packet.ip_id << 16 | packet.flags
    link = mix(packet.src_mac, packet.dst_mac << 16 | packet.protocol)
    network = mix(mix(packet.size, packet.src), packet.dst)
    digest = mix(link, network) + mix(mix(0, packet.seq << 32 | packet.ack), ports)
    at, end = packet.payload, packet.payload + min(packet.captured, _DIGESTED_BYTES)
    while at + 4 <= end:
        digest = mix(digest, be32(data, at))
        at += 4
    tail = 0
    for byte in range(at, end):
        tail = tail << 8 | u8(data, byte)
    return mix(digest, tail)


@helper
def _is_copy(data: Array, packet: Record, recent: Array) -> bool:
    digest = _digest(data, packet)
    original = recent[(digest >> 32) & (RECENT_SIZE - 1)]
    if original.digest == digest and 0 <= packet.ts_ns - original.ts_ns < DUPLICATE_NS:
        original.digest = 0  # one copy each, or a flood of identical packets would vanish
        return True
    original.digest, original.ts_ns = digest, packet.ts_ns
    return False


@helper
def _copy(source: Array, target: Array) -> None:
    for at in range(min(len(source), _PACKET_BYTES)):
        target[at] = source[at]


@kernel
def decode_frames(
    data: Array, records: Array, packets: Array, recent: Array, seen: Ipv6Seen, counters: Array
) -> None:
    """Fill `packets`, which start out zero, one for each frame."""
    for number in range(len(records)):
        frame, packet = records[number], packets[number]
        if frame.link == DESCRIBED:
            _copy(data[frame.offset :][: frame.captured], packets[number:].view(np.uint8))
        packet.ts_ns, packet.fresh = frame.ts_ns, frame.fresh
        if frame.link == TICK:
            packet.status = CLOCK_ONLY
            continue
        counters[Count.PACKETS] += 1
        if frame.link == DESCRIBED:
            packet.status = BODILESS
            continue
        counters[Count.CAPTURE_TRUNCATED] += frame.captured < frame.length
        result = peel(data, frame, packet, seen)
        if result in (BROKEN, UNKNOWN_LINK):
            packet.status = UNDECODABLE
            counters[Count.CAPTURE_UNDECODABLE] += result == BROKEN
            counters[Count.CAPTURE_UNKNOWN_LINK] += result == UNKNOWN_LINK
        elif _is_copy(data, packet, recent):
            packet.status = DUPLICATE
            counters[Count.CAPTURE_DUPLICATES] += 1
        else:
            packet.status = DECODED
            counters[Count.CAPTURE_FRAGMENTS] += result == FRAGMENT
