"""Valid frames, built a column at a time."""

import ipaddress
from typing import NamedTuple

import numpy as np

from stillwell.core.batches import FRAME, Array, Frames
from stillwell.core.terms import ACK, ARP, ETHERNET_LINK, FIN, ICMP, PSH, SYN, TCP, UDP

Numbers = Array | int
BROADCAST_MAC = (1 << 48) - 1
_STEP_NS = 150_000  # between the packets of a handshake


class Node(NamedTuple):
    """One host, or a different one for each frame."""

    ip: Array  # [4 or 16] or [frame, 4 or 16] bytes
    mac: Numbers

    @classmethod
    def at(cls, ip: str, mac: int) -> "Node":
        return cls(np.frombuffer(ipaddress.ip_address(ip).packed, np.uint8), mac)


class Payloads(NamedTuple):
    """Row `i` of `octets` holds `lengths[i]` bytes, then zeros."""

    octets: Array
    lengths: Numbers

    @classmethod
    def zeros(cls, lengths: Numbers) -> "Payloads":
        return cls(np.zeros(np.max(lengths, initial=0), np.uint8), lengths)

    @classmethod
    def of(cls, rows: int, *parts: Array) -> "Payloads":
        joined = side_by_side(rows, *parts)
        return cls(joined, joined.shape[1])


Exchange = tuple[Payloads, Payloads]  # requests, and the responses to them
_NOTHING = Payloads.zeros(0)


def big(values: Numbers, size: int) -> Array:
    """Numbers as big-endian bytes, along a new last axis."""
    return np.asarray(values).astype(">i8")[..., None].view(np.uint8)[..., 8 - size :]


def little(values: Numbers, size: int) -> Array:
    return big(values, size)[..., ::-1]


def in_rows(spelled: Array) -> Array:
    """`[row, value, byte]` as `[row, byte]`."""
    return spelled.reshape(len(spelled), spelled.shape[1] * spelled.shape[2])


def octets(hexadecimal: str) -> Array:
    return np.frombuffer(bytes.fromhex(hexadecimal), np.uint8)


def side_by_side(rows: int, *parts: Array) -> Array:
    return np.hstack([np.broadcast_to(part, (rows, part.shape[-1])) for part in parts])


def _checksum(octets: Array, extra: Numbers = 0) -> Array:
    total = octets[:, ::2].sum(1, dtype=np.int64) * 256 + octets[:, 1::2].sum(1, dtype=np.int64)
    return big(-(total + extra) % 0xFFFF, 2)


def _ethernet(ts_ns: Array, src: Node, dst: Node, kind: int, body: Payloads) -> Frames:
    octets = side_by_side(len(ts_ns), big(dst.mac, 6), big(src.mac, 6), big(kind, 2), body.octets)
    records = np.zeros(len(ts_ns), FRAME)
    records["ts_ns"], records["link"] = ts_ns, ETHERNET_LINK
    records["offset"] = np.arange(len(ts_ns)) * octets.shape[1]
    records["captured"] = records["length"] = 14 + body.lengths
    return Frames(octets.ravel(), records)


def _ip(
    ts_ns: Array, src: Node, dst: Node, protocol: int, head: Array, payloads: Payloads
) -> Frames:
    rows, length = len(ts_ns), head.shape[-1] + payloads.lengths
    body, ends = side_by_side(rows, head, payloads.octets), side_by_side(rows, src.ip, dst.ip)
    at = {TCP: 16, UDP: 6, ICMP: 2}[protocol]
    covered, extra = (body, 0) if protocol == ICMP else (np.hstack([ends, body]), protocol + length)
    body[:, at : at + 2] = _checksum(covered, extra)
    if ends.shape[1] == 8:
        start = (big(0x4500, 2), big(20 + length, 2), big(ts_ns // 1000, 2), big(0x400040, 3))
        header = side_by_side(rows, *start, big(protocol << 16, 3), ends)
        header[:, 10:12], kind = _checksum(header), 0x0800
    else:
        start = (big(6 << 28, 4), big(length, 2), big(protocol, 1), big(64, 1))
        header, kind = side_by_side(rows, *start, ends), 0x86DD
    packets = Payloads(np.hstack([header, body]), header.shape[1] + length)
    return _ethernet(ts_ns, src, dst, kind, packets)


def tcp(
    ts_ns: Array,
    src: Node,
    dst: Node,
    ports: tuple[Numbers, Numbers],
    flags: int,
    seq: Numbers = 0,
    ack: Numbers = 0,
    payloads: Payloads = _NOTHING,
) -> Frames:
    numbers = (big(ports[0], 2), big(ports[1], 2), big(seq, 4), big(ack, 4))
    head = side_by_side(len(ts_ns), *numbers, big(0x5000 | flags, 2), big(0xFAF0 << 32, 6))
    return _ip(ts_ns, src, dst, TCP, head, payloads)


def udp(ts_ns: Array, src: Node, dst: Node, ports: tuple[Numbers, Numbers], size: int) -> Frames:
    head = side_by_side(len(ts_ns), big(ports[0], 2), big(ports[1], 2), big(8 + size << 16, 4))
    return _ip(ts_ns, src, dst, UDP, head, Payloads.zeros(size))


def ping(ts_ns: Array, src: Node, dst: Node, size: int, is_reply: bool = False) -> Frames:
    head = side_by_side(
        len(ts_ns), big(0 if is_reply else 8 << 24, 4), big(np.arange(len(ts_ns)), 4)
    )
    return _ip(ts_ns, src, dst, ICMP, head, Payloads.zeros(size))


def arp(ts_ns: Array, src: Node, dst: Node, operation: int) -> Frames:
    ends = (big(src.mac, 6), src.ip[..., :4], big(dst.mac, 6), dst.ip[..., :4])
    body = side_by_side(len(ts_ns), big(0x0001_0800_0604, 6), big(operation, 2), *ends)
    return _ethernet(ts_ns, src, dst, ARP, Payloads(body, 28))


class Connection:
    """Both ends of one TCP connection, with sequence numbers that add up."""

    def __init__(self, client: Node, server: Node, port: int, random: np.random.Generator) -> None:
        self._nodes, self._ports = (client, server), (int(random.integers(49152, 65536)), port)
        self._seq = random.integers(1 << 32, size=2).tolist()

    def open(self, ts_ns: int) -> list[Frames]:
        return self._signal(ts_ns, (SYN, SYN | ACK, ACK))

    def close(
        self, ts_ns: int, flags: tuple[int, ...] = (FIN | ACK, FIN | ACK, ACK)
    ) -> list[Frames]:
        return self._signal(ts_ns, flags)

    def exchange(
        self, asked_ns: Array, requests: Payloads, answered_ns: Array, responses: Payloads
    ) -> list[Frames]:
        """Each response comes after its request and before the next."""
        asked, answered = (np.broadcast_to(p.lengths, len(asked_ns)) for p in (requests, responses))
        sent, received = self._seq[0] + np.cumsum(asked), self._seq[1] + np.cumsum(answered)
        self._seq = [self._seq[0] + int(asked.sum()), self._seq[1] + int(answered.sum())]
        return [
            self._send(0, asked_ns, PSH | ACK, sent - asked, received - answered, requests),
            self._send(1, answered_ns, PSH | ACK, received - answered, sent, responses),
        ]

    def _signal(self, ts_ns: int, turns: tuple[int, ...]) -> list[Frames]:
        frames = []
        for turn, flags in enumerate(turns):
            side, when = turn % 2, np.array([ts_ns + turn * _STEP_NS])
            ack = self._seq[1 - side] if flags & ACK else 0
            frames.append(self._send(side, when, flags, self._seq[side], ack, _NOTHING))
            self._seq[side] += bool(flags & (SYN | FIN))
        return frames

    def _send(
        self, side: int, ts_ns: Array, flags: int, seq: Numbers, ack: Numbers, payloads: Payloads
    ) -> Frames:
        ports = (self._ports[side], self._ports[1 - side])
        return tcp(
            ts_ns, self._nodes[side], self._nodes[1 - side], ports, flags, seq, ack, payloads
        )
