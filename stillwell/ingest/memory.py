"""What protocols remember between messages: items that await an answer, and fragments."""

from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array, Record, record
from stillwell.core.jit import helper
from stillwell.core.spaces import SpaceNames
from stillwell.core.tables import MISSING, Cache, claim, peek
from stillwell.core.terms import SECOND_NS
from stillwell.ingest.octets import copy

ASKED_SLOTS, FRAGMENT_SLOTS, FRAGMENT_BYTES = 1 << 15, 1 << 10, 4096
SPARE = FRAGMENT_SLOTS  # a slot for a message that has only one part
MAX_NESTING = 4
PATIENCE_NS = 600 * SECOND_NS  # forgetting a request or a flow sooner than this is reported

# One item of a request. `kind` is for its protocol's own use.
ASKED = record(i8="space ts_ns", i4="address count function action kind is_doubtful")
# `digest` is that of its latest part.
FRAGMENT = record(i8="last_ns digest", i4="size sequence is_request")


class Memory(NamedTuple):
    names: SpaceNames
    asked_cache: Cache
    asked: Array
    fragment_cache: Cache
    fragments: Array
    fragment_data: Array
    scratch: Array  # for each level of messages within messages

    @classmethod
    def empty(cls, names: SpaceNames) -> "Memory":
        return cls(
            names,
            Cache.empty(ASKED_SLOTS),
            np.zeros(ASKED_SLOTS, ASKED),
            Cache.empty(FRAGMENT_SLOTS),
            np.zeros(FRAGMENT_SLOTS + 1, FRAGMENT),
            np.zeros((FRAGMENT_SLOTS + 1, FRAGMENT_BYTES), np.uint8),
            np.zeros((MAX_NESTING, 4), np.int64),
        )


@helper
def remember(memory: Memory, tag: int, ts_ns: int, patience_ns: int) -> Record:
    """If another with this tag is still waiting, the next answer could be to either."""
    slot, is_new = claim(memory.asked_cache, tag, ts_ns)
    item = memory.asked[slot]
    item.is_doubtful = not is_new and ts_ns - item.ts_ns < patience_ns
    item.ts_ns = ts_ns
    return item


@helper
def recall(memory: Memory, tag: int) -> int:
    """The slot of an item, which is then forgotten; or MISSING."""
    slot = peek(memory.asked_cache, tag)
    if slot != MISSING:
        memory.asked_cache.tags[slot] = memory.asked_cache.stamps[slot] = 0
    return slot


@helper
def copy_place(source: Record, target: Record) -> None:
    """Between an operation and an item."""
    target.space, target.address, target.count = source.space, source.address, source.count


@helper
def fragment_slot(memory: Memory, tag: int, packet: Record) -> tuple[int, bool]:
    """And whether it cost a request that was still unfinished."""
    slot, is_new = claim(memory.fragment_cache, tag, packet.ts_ns)
    fragment = memory.fragments[slot]
    is_crowded = is_new and fragment.size != 0 and fragment.is_request != 0
    is_crowded &= 0 <= packet.ts_ns - fragment.last_ns < PATIENCE_NS
    if is_new:
        fragment.size = fragment.digest = 0
    fragment.last_ns, fragment.is_request = packet.ts_ns, packet.to_server
    return slot, is_crowded


@helper
def release(memory: Memory, slot: int) -> int:
    """Free a fragment's slot. Returns its size: its bytes stay until the slot is used again."""
    size = int(memory.fragments[slot].size)
    memory.fragments[slot].size = 0
    if slot != SPARE:
        memory.fragment_cache.stamps[slot] = 0
    return size


@helper
def extend(memory: Memory, slot: int, data: Array, at: int, end: int) -> None:
    """Its size goes one past FRAGMENT_BYTES if there is too much."""
    size = memory.fragments[slot].size
    copy(data, at, memory.fragment_data[slot], size, min(end - at, FRAGMENT_BYTES - size))
    memory.fragments[slot].size = min(size + max(end - at, 0), FRAGMENT_BYTES + 1)
