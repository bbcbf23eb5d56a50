"""The last few seconds of frames, from which each incident gets a small pcap."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from stillwell.core.addresses import FAMILY, MAC, MANY, NOBODY, Ipv6Seen
from stillwell.core.batches import (
    DECODED,
    FLAWED,
    PACKET,
    PIECE,
    Array,
    Frames,
    Record,
    copied,
    record,
)
from stillwell.core.counters import new_counters
from stillwell.core.jit import helper, kernel
from stillwell.core.terms import SECOND_NS
from stillwell.detectors import kinds
from stillwell.detectors.contract import Subject
from stillwell.detectors.kinds import KINDS, Scope
from stillwell.ingest.packets import Recent, decode_frames
from stillwell.ingest.writer import pcap_header, pcap_records

BEFORE_S, AFTER_S = 10, 3
MOST_FRAMES, MOST_BYTES = 100, 1 << 17  # on each side of the key packet
TAPE_BYTES = 40 << 20
_MOST_SEARCHED = 1 << 15  # frames, on each side
_MOST_DECODED = 24  # batches, at once
_SEARCH = record(i8="one other is_either first_ns end_ns frames octets searched")


class Tape:
    """The latest batches of frames, up to `TAPE_BYTES`."""

    def __init__(self) -> None:
        self._parts = deque[tuple[int, Frames]]()  # with how many bytes had come before each
        self._seen, self._end, self._marked = Ipv6Seen.empty(), 0, 0

    @property
    def is_due(self) -> bool:
        """Whether frames that came since `mark` will soon be forgotten."""
        return self._end - self._marked > TAPE_BYTES * 3 // 4

    def mark(self) -> None:
        self._marked = self._end

    def add(self, frames: Frames, is_lasting: bool) -> None:
        """They are copied, unless their source leaves them be and they fill most of their array."""
        data, records = frames
        first, last = _span(records)
        if first >= last:
            return
        if last - first > TAPE_BYTES // 8:  # they may lie scattered among others
            frames, first = frames.take(slice(None)), 0
            last = len(frames.data)
        elif not is_lasting or 2 * (last - first) < len(data):
            frames = Frames(data[first:last].copy(), copied(records))
            frames.records["offset"] -= first
        self._parts.append((self._end, frames))
        self._end += last - first + records.nbytes
        while len(self._parts) > 1 and self._parts[0][0] < self._end - TAPE_BYTES:
            self._parts.popleft()

    def forget_before(self, ts_ns: int) -> None:
        while self._parts and self._parts[0][1].records["ts_ns"][-1] < ts_ns:
            self._parts.popleft()

    def pcaps(self, wanted: Sequence[tuple[Subject, int]]) -> list[bytes]:
        """For each subject and key time, the nearest packets of its hosts; empty if none."""
        parts = [frames for _, frames in self._parts] if wanted else []
        spans = np.array([part.records["ts_ns"][[0, -1]] for part in parts]).reshape(-1, 2)
        decoded = lru_cache(_MOST_DECODED)(lambda number: self._decode(parts[number]))
        return [_pcap(parts, spans, decoded, *one) for one in wanted]

    def _decode(self, frames: Frames) -> Array:
        packets, recent = np.zeros(len(frames.records), PACKET), Recent.empty()
        decode_frames(*frames, packets, recent, self._seen, new_counters())
        return packets


def _pcap(
    parts: list[Frames],
    spans: Array,
    decoded: Callable[[int], Array],
    subject: Subject,
    key_ns: int,
) -> bytes:
    def nearest(first_ns: int, end_ns: int, way: int) -> list[Frames]:
        search = (*_ends(subject), first_ns, end_ns, MOST_FRAMES, MOST_BYTES, _MOST_SEARCHED)
        found, left, chosen = [], np.array([search], _SEARCH), np.empty(MOST_FRAMES, np.int64)
        for number in np.flatnonzero((spans[:, 0] < end_ns) & (spans[:, 1] >= first_ns))[::way]:
            count, is_over = _choose(parts[number].records, decoded(number), way, left, chosen)
            found += [parts[number].take(chosen[:count][::way])] if count else []
            if is_over:
                break
        return found[::way]

    before = nearest(key_ns - BEFORE_S * SECOND_NS, key_ns, -1)
    if not (found := before + nearest(key_ns, key_ns + AFTER_S * SECOND_NS, 1)):
        return b""
    data, records = Frames.merge(found)
    link = records["link"][min(sum(len(part.records) for part in before), len(records) - 1)]
    return pcap_header(link) + pcap_records(Frames(data, records[records["link"] == link]))


def _ends(subject: Subject) -> tuple[int, int, bool]:
    """Two hosts, and whether a packet of either will do."""
    scope = KINDS[subject.kind].scope
    if not scope.has_actor:
        return MANY, subject.target, False
    is_spoof = subject.kind == kinds.SPOOF
    is_aimed = is_spoof or scope is not Scope.ACTOR or subject.actor == MANY
    return subject.actor, subject.target if is_aimed else MANY, is_spoof


@helper
def _involves(packet: Record, host: int) -> bool:
    if host & FAMILY == MAC:
        return host in (packet.src_mac | MAC, packet.dst_mac | MAC)
    return host in (packet.src, packet.dst, NOBODY, MANY)


@kernel
def _choose(
    records: Array, packets: Array, way: int, searches: Array, chosen: Array
) -> tuple[int, bool]:
    """Returns how many frames it chose, and whether the search is over."""
    left, count = searches[0], 0
    for step in range(len(records)):
        number = step if way > 0 else len(records) - 1 - step
        packet = packets[number]
        if not left.first_ns <= packet.ts_ns < left.end_ns:
            continue
        ends = _involves(packet, left.one) + _involves(packet, left.other)
        if packet.status in (DECODED, FLAWED, PIECE) and ends + left.is_either >= 2:
            chosen[count], count = number, count + 1
            left.frames, left.octets = left.frames - 1, left.octets - records[number].captured
        left.searched -= 1
        if min(left.frames, left.octets, left.searched) <= 0:
            return count, True
    return count, False


@kernel
def _span(records: Array) -> tuple[int, int]:
    """Where their bytes start and end."""
    first, last = 1 << 62, 0
    for frame in records:
        first, last = min(first, frame.offset), max(last, frame.offset + frame.captured)
    return first, last
