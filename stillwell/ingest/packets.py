"""Frames to packets, with the copies that a span port makes marked as such."""

from typing import NamedTuple

import numpy as np

from stillwell.core.addresses import Ipv6Seen
from stillwell.core.batches import (
    BODILESS,
    CLOCK_ONLY,
    DECODED,
    DUPLICATE,
    FLAWED,
    PACKET,
    PIECE,
    UNDECODABLE,
    Array,
    Record,
    record,
)
from stillwell.core.counters import Count
from stillwell.core.jit import helper, kernel
from stillwell.core.tables import mix
from stillwell.core.terms import DESCRIBED, TICK
from stillwell.ingest.layers import BROKEN, FRAGMENT, TOO_DEEP, UNKNOWN_LINK, peel
from stillwell.ingest.octets import copy, le32, le64, le_n

DUPLICATE_NS = 1_000_000
_RECENT_SIZE, _KEYS = 1 << 12, 1 << 10
_PACKET_BYTES = PACKET.itemsize


class Recent(NamedTuple):
    """The packets of the last moment.

    Their payloads are summed with secret keys, so that nobody can make a harmless packet of which
    a command would pass for a copy. Results never depend on the keys.
    """

    packets: Array
    keys: Array

    @classmethod
    def empty(cls) -> "Recent":
        keys = np.random.default_rng().integers(1 << 62, size=_KEYS) * 2 + 1
        return cls(np.zeros(_RECENT_SIZE, record(i8="digest ts_ns")), keys)


@helper
def _outline(data: Array, packet: Record) -> int:
    """The headers, and how the payload starts. A mirror may change the VLAN tag and the TTL."""
    ports = packet.src_port << 48 | packet.dst_port << 32 | packet.ip_id << 16 | packet.flags
    link = mix(packet.src_mac, packet.dst_mac << 16 | packet.protocol)
    network = mix(mix(packet.size, packet.src), packet.dst)
    digest = mix(link, network) + mix(mix(0, packet.seq << 32 | packet.ack), ports)
    return mix(digest, le64(data, packet.payload)) if packet.captured >= 8 else digest


@helper
def _keyed_sum(data: Array, packet: Record, keys: Array) -> int:
    at, last, word = packet.payload, packet.payload + packet.captured - 4, 1
    if last < at:
        return le_n(data, at, packet.captured)
    total = le32(data, last) * keys[0]
    while at < last:
        total += le32(data, at) * keys[np.uint64(word)]
        at, word = at + 4, word + 1
        if word == _KEYS - 1:
            total, word = total * keys[_KEYS - 1], 1
    return int(total)


@helper
def _is_copy(data: Array, packet: Record, recent: Recent) -> bool:
    outline = _outline(data, packet)
    original = recent.packets[(outline >> 32) & (_RECENT_SIZE - 1)]
    digest = outline + _keyed_sum(data, packet, recent.keys)
    if original.digest == digest and 0 <= packet.ts_ns - original.ts_ns < DUPLICATE_NS:
        original.digest = 0  # one copy each, or a flood of identical packets would vanish
        return True
    original.digest, original.ts_ns = digest, packet.ts_ns
    return False


@kernel
def decode_frames(
    data: Array, records: Array, packets: Array, recent: Recent, seen: Ipv6Seen, counters: Array
) -> int:
    """Fill `packets`, which start out zero, one for each frame. Returns how many are pieces."""
    pieces = 0
    for number in range(len(records)):
        frame, packet = records[number], packets[number]
        if frame.link == DESCRIBED:
            size = min(frame.captured, _PACKET_BYTES)
            copy(data, frame.offset, packets[number:].view(np.uint8), 0, size)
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
        elif _is_copy(data[: frame.offset + frame.captured], packet, recent):
            packet.status = DUPLICATE
            counters[Count.CAPTURE_DUPLICATES] += 1
        elif result == TOO_DEEP:
            packet.status, packet.function = FLAWED, Count.FAULT_NESTING.value
        else:
            packet.status = PIECE if result == FRAGMENT else DECODED
            pieces += result == FRAGMENT
    counters[Count.CAPTURE_FRAGMENTS] += pieces
    return pieces
