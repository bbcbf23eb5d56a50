"""What protocols remember between messages: items that await an answer, and fragments."""

from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array, Record, record
from stillwell.core.jit import helper
from stillwell.core.spaces import SpaceNames
from stillwell.core.tables import MISSING, Cache, claim, peek

ASKED_SLOTS, FRAGMENT_SLOTS, FRAGMENT_BYTES = 1 << 15, 1 << 10, 4096
MAX_NESTING = 4

# One item of a request. `kind` is for its protocol's own use.
ASKED = record(i8="space ts_ns", i4="address count function action kind is_doubtful")
FRAGMENT = record(i4="size sequence")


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
            np.zeros(FRAGMENT_SLOTS, FRAGMENT),
            np.zeros((FRAGMENT_SLOTS, FRAGMENT_BYTES), np.uint8),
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
def fragment_slot(memory: Memory, tag: int, ts_ns: int) -> int:
    slot, is_new = claim(memory.fragment_cache, tag, ts_ns)
    if is_new:
        memory.fragments[slot].size = 0
    return slot


@helper
def extend(memory: Memory, slot: int, data: Array, at: int, end: int) -> None:
    """Its size goes one past FRAGMENT_BYTES if there is too much."""
    size, target = memory.fragments[slot].size, memory.fragment_data[slot]
    for place in range(min(end - at, FRAGMENT_BYTES - size)):
        target[np.uint64(size + place)] = data[np.uint64(at + place)]
    memory.fragments[slot].size = min(size + max(end - at, 0), FRAGMENT_BYTES + 1)
