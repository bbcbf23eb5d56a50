"""The last few seconds of frames, from which each incident gets a small pcap."""

from collections import deque

import numpy as np

from stillwell.core.addresses import FAMILY, MAC, MANY, NOBODY, Ipv6Seen
from stillwell.core.batches import DECODED, FLAWED, PACKET, PIECE, Array, Frames
from stillwell.core.counters import new_counters
from stillwell.core.jit import kernel
from stillwell.core.terms import SECOND_NS
from stillwell.detectors import kinds
from stillwell.detectors.contract import Subject
from stillwell.detectors.kinds import KINDS, Scope
from stillwell.ingest.packets import Recent, decode_frames
from stillwell.ingest.writer import pcap_header, pcap_records

BEFORE_S, AFTER_S = 10, 3
MOST_FRAMES, MOST_BYTES = 100, 1 << 17  # on each side of the key packet
TAPE_BYTES = 48 << 20
_MOST_SEARCHED = 1 << 15  # frames, on each side


class Tape:
    """Frames are copied into one ring, where they stay until it comes round again."""

    def __init__(self) -> None:
        self._ring, self._end = np.empty(TAPE_BYTES, np.uint8), 0  # that only ever grows
        self._parts = deque[tuple[int, Frames]]()  # with where each starts
        self._seen, self._marked = Ipv6Seen.empty(), 0

    @property
    def is_due(self) -> bool:
        """Whether frames that came since `mark` will soon be overwritten."""
        return self._end - self._marked > TAPE_BYTES * 3 // 4

    def mark(self) -> None:
        self._marked = self._end

    def add(self, frames: Frames) -> None:
        data, records = frames
        first, last = _span(records)
        if first >= last:
            return
        if last - first + records.nbytes > TAPE_BYTES // 8 and len(records) > 1:
            for half in np.array_split(np.arange(len(records)), 2):
                self.add(frames.take(half))
            return
        size = (last - first + records.nbytes + 7) // 8 * 8
        if self._end % TAPE_BYTES + size > TAPE_BYTES:
            self._end += -self._end % TAPE_BYTES
        while self._parts and self._parts[0][0] < self._end + size - TAPE_BYTES:
            self._parts.popleft()
        room = self._ring[self._end % TAPE_BYTES :][:size]
        room[: records.nbytes] = np.ascontiguousarray(records).view(np.uint8)
        room[records.nbytes :][: last - first] = data[first:last]
        kept = room[: records.nbytes].view(records.dtype)
        _move(kept, -first)
        self._parts.append((self._end, Frames(room[records.nbytes :], kept)))
        self._end += int(size)

    def forget_before(self, ts_ns: int) -> None:
        while self._parts and self._parts[0][1].records["ts_ns"][-1] < ts_ns:
            self._parts.popleft()

    def pcap(self, subject: Subject, key_ns: int) -> bytes:
        """The packets of its hosts that are nearest to the key one; empty if there are none."""
        before = self._matching(subject, key_ns - BEFORE_S * SECOND_NS, key_ns, -1)
        found = [*before[::-1], *self._matching(subject, key_ns, key_ns + AFTER_S * SECOND_NS, 1)]
        if not found:
            return b""
        data, records = Frames.merge(found)
        link = records["link"][min(sum(len(part.records) for part in before), len(records) - 1)]
        return pcap_header(link) + pcap_records(Frames(data, records[records["link"] == link]))

    def _matching(self, subject: Subject, first_ns: int, end_ns: int, way: int) -> list[Frames]:
        found, frames, octets, searched = [], MOST_FRAMES, MOST_BYTES, _MOST_SEARCHED
        for _, (data, records) in list(self._parts)[::way]:
            if records[0]["ts_ns"] >= end_ns or records[-1]["ts_ns"] < first_ns:
                continue
            records = records[(first_ns <= records["ts_ns"]) & (records["ts_ns"] < end_ns)]
            packets, recent = np.zeros(len(records), PACKET), Recent.empty()
            decode_frames(data, records, packets, recent, self._seen, new_counters())
            chosen = np.flatnonzero(_concerns(subject, packets))[::way][:frames]
            sizes = records["captured"][chosen]
            chosen = chosen[np.cumsum(sizes) - sizes < octets][::way]
            found += [Frames(data, records).take(chosen)] if len(chosen) else []
            frames, octets, searched = (
                frames - len(chosen),
                octets - sizes.sum(),
                searched - len(records),
            )
            if min(frames, octets, searched) <= 0:
                break
        return found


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


def _concerns(subject: Subject, packets: Array) -> Array:
    def involves(host: int) -> Array:
        if host & FAMILY == MAC:
            return (packets["src_mac"] | MAC == host) | (packets["dst_mac"] | MAC == host)
        return (packets["src"] == host) | (packets["dst"] == host) | (host in (NOBODY, MANY))

    scope = KINDS[subject.kind].scope
    is_decoded = np.isin(packets["status"], (DECODED, FLAWED, PIECE))
    if not scope.has_actor:
        return is_decoded & involves(subject.target)
    if subject.kind == kinds.SPOOF:
        return is_decoded & (involves(subject.actor) | involves(subject.target))
    is_aimed = scope is not Scope.ACTOR or subject.actor == MANY
    return is_decoded & involves(subject.actor) & (involves(subject.target) | (not is_aimed))
