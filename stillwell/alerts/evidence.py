"""The last few seconds of frames, from which each incident gets a small pcap."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from stillwell.core.addresses import FAMILY, MAC, MANY, NOBODY, Ipv6Seen
from stillwell.core.batches import DECODED, FLAWED, PACKET, PIECE, Array, Frames, Record, record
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
TAPE_BYTES = 52 << 20
_DUE_BYTES = 28 << 20  # the rest is for what precedes a key packet, and what is read ahead
_MOST_SEARCHED = 1 << 15  # frames, on each side
_MOST_DECODED = 24  # batches, at once
_SEARCH = record(i8="one other is_either first_ns end_ns frames octets searched")


class Tape:
    """Frames are copied into one ring, where they stay until it comes round again.

    One thread may add them a little ahead of another, which counts each in and cuts the pcaps.
    """

    def __init__(self) -> None:
        self._ring, self._end = np.empty(TAPE_BYTES, np.uint8), 0  # that only ever grows
        self._parts = deque[tuple[int, Frames]]()  # with where each starts
        self._ends, self._counted, self._marked = deque[int](), 0, 0  # past values of `_end`
        self._seen, self._lock = Ipv6Seen.empty(), threading.Lock()

    @property
    def is_due(self) -> bool:
        """Whether frames that came since `mark` will soon be overwritten."""
        return self._counted - self._marked > _DUE_BYTES

    def mark(self) -> None:
        self._marked = self._counted

    def add(self, frames: Frames) -> None:
        self._add(frames)
        self._ends.append(self._end)

    def count_in(self) -> None:
        """Call it once for each `add`. Until then, those frames are in no pcap."""
        self._counted = self._ends.popleft()

    def _add(self, frames: Frames) -> None:
        data, records = frames
        first, last = _span(records)
        if first >= last:
            return
        if last - first + records.nbytes > TAPE_BYTES // 8 and len(records) > 1:
            for half in np.array_split(np.arange(len(records)), 2):
                self._add(frames.take(half))
            return
        with self._lock:
            self._copy(data[first:last], records, first)

    def _copy(self, data: Array, records: Array, first: int) -> None:
        size = (len(data) + records.nbytes + 7) // 8 * 8
        if self._end % TAPE_BYTES + size > TAPE_BYTES:
            self._end += -self._end % TAPE_BYTES
        while self._parts and self._parts[0][0] < self._end + size - TAPE_BYTES:
            self._parts.popleft()
        room = self._ring[self._end % TAPE_BYTES :][:size]
        room[: records.nbytes] = np.ascontiguousarray(records).view(np.uint8)
        room[records.nbytes :][: len(data)] = data
        kept = room[: records.nbytes].view(records.dtype)
        _move(kept, -first)
        self._parts.append((self._end, Frames(room[records.nbytes :], kept)))
        self._end += int(size)

    def forget_before(self, ts_ns: int) -> None:
        with self._lock:
            while self._parts and self._parts[0][1].records["ts_ns"][-1] < ts_ns:
                self._parts.popleft()

    def pcaps(self, wanted: Sequence[tuple[Subject, int]]) -> list[bytes]:
        """For each subject and key time, the nearest packets of its hosts; empty if none."""
        with self._lock:
            parts = [frames for at, frames in self._parts if at < self._counted] if wanted else []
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


@kernel
def _move(records: Array, distance: int) -> None:
    for frame in records:
        frame.offset += distance
