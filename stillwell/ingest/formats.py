"""The pcap and pcapng formats: where each frame lies in a buffer, and when it was captured."""

import struct
from typing import Protocol

import numpy as np

from stillwell.core.batches import NO_TIME, Array, Record, record
from stillwell.core.jit import helper, kernel
from stillwell.core.terms import SECOND_NS
from stillwell.ingest.octets import be64, u16, u32

MAX_FRAME_BYTES = 1 << 19  # twice what libpcap will capture
MAX_BLOCK_BYTES = 1 << 20
MAX_INTERFACES = 4096
LAST_SECOND = 1 << 32  # 2106, where pcap's own clock ends

PCAP_MAGIC = {0xA1B2C3D4: 1000, 0xA1B23C4D: 1}  # nanoseconds in one unit of the fraction
_PCAP_HEADER, PCAP_RECORD = 24, 16
_SECTION, _INTERFACE, _OLD_PACKET, _SIMPLE_PACKET, _PACKET = 0x0A0D0D0A, 1, 2, 3, 6
_BYTE_ORDERS = {b"\x1a\x2b\x3c\x4d": ">", b"\x4d\x3c\x2b\x1a": "<"}
_RESOLUTION_OPTION, _OFFSET_OPTION = 9, 14
_INTERFACE_FACTS = record(i8="link snap units_per_s offset_s")

# Why a kernel stopped.
_PAUSED, _HEADER, _DAMAGED = range(3)


class DamageError(Exception):
    """The record at the start of the buffer makes no sense, so nothing after it can be found."""


class Format(Protocol):
    def index(self, data: Array, at: int, records: Array) -> tuple[int, int]:
        """Describe frames from `data[at:]` in `records`. Returns where it stopped, and how many.

        It makes no progress when the next record is incomplete.
        """


def format_of(magic: bytes) -> Format | None:
    """A reader for the file that starts with these four bytes."""
    if int.from_bytes(magic) == _SECTION:
        return Pcapng()
    for big_endian in (False, True):
        unit_ns = PCAP_MAGIC.get(int.from_bytes(magic, "big" if big_endian else "little"))
        if unit_ns:
            return Pcap(big_endian, unit_ns)
    return None


class Pcap:
    def __init__(self, big_endian: bool, unit_ns: int) -> None:
        self.big_endian, self.unit_ns = big_endian, unit_ns
        self.link: int | None = None

    def index(self, data: Array, at: int, records: Array) -> tuple[int, int]:
        if self.link is None:
            if len(data) - at < _PCAP_HEADER:
                return at, 0
            self.link = int(u32(data, at + 20, self.big_endian)) & 0xFFFF
            return at + _PCAP_HEADER, 0
        at, count, why = _index_pcap(data, at, records, self.big_endian, self.unit_ns, self.link)
        if why == _DAMAGED and not count:
            raise DamageError(
                f"a record is all zeros, or claims more than {MAX_FRAME_BYTES:,} bytes"
            )
        return at, count


@kernel
def _index_pcap(
    data: Array, at: int, records: Array, big_endian: bool, unit_ns: int, link: int
) -> tuple[int, int, int]:
    count = 0
    while count < len(records) and at + PCAP_RECORD <= len(data):
        captured = u32(data, at + 8, big_endian)
        is_blank = not captured and not be64(data, at) and not u32(data, at + 12, big_endian)
        if captured > MAX_FRAME_BYTES or is_blank:
            return at, count, _DAMAGED
        if at + PCAP_RECORD + captured > len(data):
            break
        frame = records[count]
        fraction_ns = u32(data, at + 4, big_endian) * unit_ns
        frame.ts_ns = u32(data, at, big_endian) * SECOND_NS + fraction_ns
        frame.offset, frame.captured, frame.link = at + PCAP_RECORD, captured, link
        frame.length = min(u32(data, at + 12, big_endian), MAX_FRAME_BYTES)
        at += PCAP_RECORD + captured
        count += 1
    return at, count, _PAUSED


class Pcapng:
    def __init__(self) -> None:
        self.order = "<"
        self.interfaces = np.zeros(MAX_INTERFACES, _INTERFACE_FACTS)
        self.n_interfaces = 0

    def index(self, data: Array, at: int, records: Array) -> tuple[int, int]:
        interfaces = self.interfaces[: self.n_interfaces]
        at, count, why = _index_pcapng(data, at, records, self.order == ">", interfaces)
        if count or why == _PAUSED:
            return at, count
        if why == _DAMAGED:
            raise DamageError("a block has an impossible length or interface")
        return self._read_header(data, at), 0

    def _read_header(self, data: Array, at: int) -> int:
        is_section = u32(data, at, True) == _SECTION
        order = _BYTE_ORDERS.get(data[at + 8 : at + 12].tobytes()) if is_section else self.order
        if order is None:
            raise DamageError("a section has no byte-order mark")
        length = int(u32(data, at + 4, order == ">"))
        if not 20 <= length <= MAX_BLOCK_BYTES:
            raise DamageError("a header block has an impossible length")
        if at + length > len(data):
            return at
        if is_section:
            self.order, self.n_interfaces = order, 0
        else:
            self._add_interface(data[at + 8 : at + length - 4].tobytes())
        return at + length

    def _add_interface(self, body: bytes) -> None:
        if self.n_interfaces == MAX_INTERFACES:
            raise DamageError(f"a section has more than {MAX_INTERFACES:,} interfaces")
        link, _, snap = struct.unpack_from(self.order + "HHI", body)
        units_per_s, offset_s, at = 1_000_000, 0, 8
        while at + 4 <= len(body):
            option, size = struct.unpack_from(self.order + "HH", body, at)
            value = body[at + 4 : at + 4 + size]
            if option == _RESOLUTION_OPTION and value:
                units_per_s = (2 if value[0] & 0x80 else 10) ** (value[0] & 0x7F)
            elif option == _OFFSET_OPTION and len(value) == 8:
                (offset_s,) = struct.unpack(self.order + "q", value)
            at += 4 + (size + 3) // 4 * 4
        if units_per_s >= 1 << 62:
            raise DamageError("an interface has an impossible time resolution")
        self.interfaces[self.n_interfaces] = (link, snap or MAX_FRAME_BYTES, units_per_s, offset_s)
        self.n_interfaces += 1


@helper
def _nanoseconds(units: int, units_per_s: int, offset_s: int) -> int:
    seconds = units // units_per_s
    if units < 0 or not 0 <= seconds + offset_s < LAST_SECOND:
        return NO_TIME
    fraction = units - seconds * units_per_s
    return (seconds + offset_s) * SECOND_NS + int(fraction * (SECOND_NS / units_per_s))


@kernel
def _index_pcapng(
    data: Array, at: int, records: Array, big_endian: bool, interfaces: Array
) -> tuple[int, int, int]:
    count = 0
    while count < len(records) and at + 12 <= len(data):
        kind, length = u32(data, at, big_endian), u32(data, at + 4, big_endian)
        if kind in (_SECTION, _INTERFACE):
            return at, count, _HEADER
        if length < 12 or length > MAX_BLOCK_BYTES or length % 4:
            return at, count, _DAMAGED
        if at + length > len(data):
            break
        if kind in (_PACKET, _OLD_PACKET, _SIMPLE_PACKET):
            block = data[: at + length]
            if not _index_block(block, at, length, kind, big_endian, interfaces, records[count]):
                return at, count, _DAMAGED
            count += 1
        at += length
    return at, count, _PAUSED


@helper
def _index_block(
    data: Array, at: int, length: int, kind: int, big_endian: bool, interfaces: Array, frame: Record
) -> bool:
    """Describe the frame in one packet block. False if the block contradicts itself."""
    header = 12 if kind == _SIMPLE_PACKET else 28
    room = length - header - 4
    number = 0
    if kind != _SIMPLE_PACKET:
        number = u32(data, at + 8, big_endian) if kind == _PACKET else u16(data, at + 8, big_endian)
    if room < 0 or number >= len(interfaces):
        return False
    interface = interfaces[number]
    frame.length = min(u32(data, at + header - 4, big_endian), MAX_FRAME_BYTES)
    if kind == _SIMPLE_PACKET:
        frame.ts_ns, captured = NO_TIME, min(frame.length, interface.snap, room)
    else:
        units = u32(data, at + 12, big_endian) << 32 | u32(data, at + 16, big_endian)
        frame.ts_ns = _nanoseconds(units, interface.units_per_s, interface.offset_s)
        captured = u32(data, at + 20, big_endian)
    frame.offset, frame.captured, frame.link = at + header, captured, interface.link
    return bool(captured <= min(room, MAX_FRAME_BYTES))
