"""Frames and messages built byte by byte, where scapy would be too slow or too polite."""

import struct

import numpy as np
from support import mbap

from stillwell.core.terms import ACK, DNP3, ENIP, MODBUS, PSH, S7COMM, TCP, UDP
from stillwell.lab import dnp3, enip, s7comm
from stillwell.lab.wire import octets

ONE = np.ones(1, int)
ENDS = bytes([192, 0, 2, 1, 192, 0, 2, 2])
MACS = bytes.fromhex("020000000002 020000000001")


def raw(payloads):
    return payloads.octets[0, : int(np.max(payloads.lengths))].tobytes()


def of_dnp3(application, is_request=True, transport="c0"):
    return raw(dnp3.frames(is_request, 1, octets(transport + application)[None]))


def of_cip(message, is_request=True):
    return raw(enip.messages(ONE, is_request, octets(message)))


def of_s7(parameters, data=""):
    return raw(s7comm.messages(ONE, True, octets(parameters), octets(data)))


def cotp(part, is_last=True):
    return struct.pack(">BxHBBB", 3, len(part) + 7, 2, 0xF0, 0x80 * is_last) + part


def ipv4(payload, protocol=TCP, ident=0, offset=0, more=False, ends=ENDS):
    place = offset // 8 | more << 13
    header = struct.pack(">BxHHHBBxx", 0x45, 20 + len(payload), ident, place, 64, protocol)
    return header + ends + payload


def ipv6(payload, protocol=TCP, ident=0, offset=0, more=False):
    ends = b"".join(bytes.fromhex("20010db8") + host.to_bytes(12) for host in (1, 2))
    header = struct.pack(">IHBB", 6 << 28, 8 + len(payload), 44, 64) + ends
    return header + struct.pack(">BxHI", protocol, offset | more, ident) + payload


def framed(packet, macs=MACS):
    return macs + (b"\x86\xdd" if packet[0] >> 4 == 6 else b"\x08\x00") + packet


def tcp(payload, seq, ports=(50000, 502), flags=PSH | ACK, ack=0):
    return struct.pack(">HHIIBBH4x", *ports, seq % 2**32, ack, 0x50, flags, 8192) + payload


def udp(payload, ports=(50000, 20000)):
    return struct.pack(">HHHxx", *ports, 8 + len(payload)) + payload


def datagram(payload, ports=(50000, 20000)):
    return framed(ipv4(udp(payload, ports), UDP))


def fragments(payload, size, ip=ipv4, **header):
    return [
        ip(payload[at : at + size], offset=at, more=at + size < len(payload), **header)
        for at in range(0, len(payload), size)
    ]


_S7_WRITE = of_s7("05 01 120a10 04 0001 0001 84 000070", "00 04 0010 002a")
# For each app: a write of 42; a read of the same length; and the write in its most awkward form.
COMMANDS = {
    MODBUS: (mbap("06 0007 002a"), mbap("03 0007 002a"), mbap("06 0007 002a 0000")),
    DNP3: (
        of_dnp3("c0 05 2901 28 0100 0700 2a000000 00"),
        of_dnp3("c0 01 3c01 06 3c02 06 3c03 06 3c04 06"),
        of_dnp3("c0 05 2901 28 01", transport="47") + of_dnp3("00 0700 2a000000 00", True, "88"),
    ),
    ENIP: (
        of_cip("4d 04 9105 5370656564 00 c300 0100 2a00"),
        of_cip("52 04 9105 5370656564 00 0100 00000000"),
        of_cip("0a 02 2002 2401 0100 0400 4d 04 9105 5370656564 00 c300 0100 2a00"),
    ),
    S7COMM: (
        _S7_WRITE,
        of_s7("04 01 120a10 04 0001 0001 84 000070", "00 04 0010 002a"),
        cotp(_S7_WRITE[7:12], False) + cotp(_S7_WRITE[12:]),
    ),
}
