"""The request segments that were seen last, to tell an honest retransmission from another story.

All flows share one log, which is written in order and so costs an ordinary request very little.
Each side of a flow chains its own entries, newest first.
"""

from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array, Record, record
from stillwell.core.jit import helper
from stillwell.ingest.formats import MAX_FRAME_BYTES
from stillwell.ingest.octets import copy

SEGMENTS, LOG_BYTES = 1 << 15, 1 << 20
SEQ_MASK = 0xFFFFFFFF
_EFFORT, _STEP = 1 << 16, 32  # in bytes compared: the most for one segment, and an entry's cost

# What `compare` finds. NEW bytes were never seen, and FORGOTTEN ones can no longer be checked.
DIFFERENT, NEW, FORGOTTEN, KEEP_ALIVE = 1, 2, 4, 8

# `captured` of its `size` bytes lie at `at`, which counts all that was ever logged. `earlier` and
# `high` are what its side's `latest` and `high` were before. A keep-alive has a size of 0.
_ENTRY = record(i8="earlier at seq high", i4="size captured")


class History(NamedTuple):
    entries: Array
    data: Array
    logged: Array
    scratch: Array

    @classmethod
    def empty(cls) -> "History":
        return cls(
            np.zeros(SEGMENTS, _ENTRY),
            np.zeros(LOG_BYTES, np.uint8),
            np.zeros(1, record(i8="entries bytes")),
            np.zeros(MAX_FRAME_BYTES, np.uint8),
        )


@helper
def distance(seq: int, origin: int) -> int:
    return ((seq - origin + (1 << 31)) & SEQ_MASK) - (1 << 31)


@helper
def log(history: History, side: Record, data: Array, packet: Record, seq: int, size: int) -> None:
    logged, captured = history.logged[0], min(size, packet.captured)
    if (logged.bytes & (LOG_BYTES - 1)) + captured > LOG_BYTES:
        logged.bytes += -logged.bytes & (LOG_BYTES - 1)
    logged.entries += 1
    entry = history.entries[logged.entries & (SEGMENTS - 1)]
    entry.earlier, entry.high, entry.at = side.latest, side.high, logged.bytes
    entry.seq, entry.size, entry.captured = seq & SEQ_MASK, size, captured
    copy(data, packet.payload, history.data, logged.bytes & (LOG_BYTES - 1), captured)
    logged.bytes += captured
    side.latest, side.latest_size = logged.entries, size
    if distance(seq + size, side.high) > 0:
        side.high = (seq + size) & SEQ_MASK


@helper
def compare(history: History, side: Record, segment: Array, seq: int, size: int, old: int) -> int:
    """What `segment`, the captured part of `size` bytes, is to those before it.

    Only its first `old` bytes, which the stream has passed, can be NEW.

    A keep-alive repeats the last byte, with any value. It is taken for one only if the receiver
    cannot be waiting for that byte: no segment ends just before it, and nothing older follows it.
    """
    logged, is_seen = history.logged[0], history.scratch[: min(old, len(segment))]
    for at in range(len(is_seen)):
        is_seen[at] = False
    is_keep_alive = size == 1 and distance(side.high, seq) == 1
    number, high, effort, found = side.latest, side.high, _EFFORT + 2 * size, 0
    while number and distance(high, seq) + is_keep_alive > 0:
        entry = history.entries[number & (SEGMENTS - 1)]
        if logged.entries - number >= SEGMENTS or logged.bytes - entry.at > LOG_BYTES or effort < 0:
            found |= FORGOTTEN
            break
        start = distance(entry.seq, seq)
        if not entry.size and start > 0:
            found |= DIFFERENT
        if entry.size and start + entry.size == 0:
            is_keep_alive = False
        first, last = max(start, 0), min(start + entry.captured, len(segment))
        for at in range(first, last):
            if segment[at] != history.data[(entry.at + at - start) & (LOG_BYTES - 1)]:
                found |= DIFFERENT
        for at in range(first, min(start + entry.size, len(is_seen))):
            is_seen[at] = True
        number, high = entry.earlier, entry.high
        effort -= _STEP + max(last - first, 0)
    for at in range(len(is_seen)):
        if not is_seen[at]:
            found |= NEW
    return found | KEEP_ALIVE * is_keep_alive
