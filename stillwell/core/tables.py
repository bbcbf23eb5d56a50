"""Hash tables of fixed size: `Table` remembers every key, `Cache` forgets the stalest."""

from typing import Any, NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.jit import helper, kernel

MISSING = -1
WAYS = 8  # a cache looks for a tag in this many slots: one cache line
_ODD = 0x2545F4914F6CDD1D

# Secret multipliers keep crafted traffic from piling up in one slot. Results never depend on them.
_SECRETS = np.random.default_rng()


@helper
def mix(digest: int, word: int) -> int:
    """Fold one more word into a 64-bit digest."""
    digest = (digest ^ word) * _ODD
    return digest ^ ((digest >> 29) & 0x7FFFFFFFF)


class Table(NamedTuple):
    """Keys, numbered in order of arrival. A key is the first columns of its row in `entries`."""

    slots: Array  # entry number + 1, or 0 where free
    entries: Array
    size: Array
    salt: Array

    @classmethod
    def empty(cls, capacity: int, width: int) -> "Table":
        slots = np.zeros(2 << max(capacity, 1).bit_length(), np.int32)
        entries = np.zeros((capacity, width), np.int64)
        salt = _SECRETS.integers(1 << 62, size=width) * 2 + 1
        return cls(slots, entries, np.zeros(1, np.int64), salt)

    def clear(self) -> None:
        self.slots[:] = 0
        self.size[0] = 0


@helper
def _probe(table: Table, key: Any) -> int:
    """The slot that holds `key`, or the free one where it belongs."""
    digest = 0
    for column in range(len(key)):
        digest += key[column] * table.salt[column]
    mask = len(table.slots) - 1
    slot = (mix(digest, digest >> 32) >> 32) & mask
    while table.slots[slot]:
        entry = np.uint64(table.slots[slot] - 1)
        difference = 0
        for column in range(len(key)):
            difference |= table.entries[entry, column] ^ key[column]
        if difference == 0:
            break
        slot = (slot + 1) & mask
    return slot


@helper
def find(table: Table, key: Any) -> int:
    """The number of `key`, or MISSING."""
    number: int = table.slots[_probe(table, key)] - 1
    return number


@helper
def insert(table: Table, key: Any) -> int:
    """The number of `key`, added with its other columns zero if new. The caller ensures room."""
    slot = _probe(table, key)
    if table.slots[slot] == 0:
        entry = table.size[0]
        for column in range(table.entries.shape[1]):
            table.entries[entry, column] = key[column] if column < len(key) else 0
        table.size[0] = table.slots[slot] = entry + 1
    number: int = table.slots[slot] - 1
    return number


@kernel
def _number_all(table: Table, keys: Array, numbers: Array, add: bool) -> None:
    for row in range(len(keys)):
        numbers[row] = insert(table, keys[row]) if add else find(table, keys[row])


class Index:
    """Distinct rows of some integer columns, for joins and grouping on whole arrays.

    `numbers` gives each row's group, and `first` each group's first row.

    >>> index = Index(np.array([7, 7, 9]), np.array([1, 1, 2]))
    >>> index.numbers.tolist(), index.find(np.array([9, 9]), 2).tolist()
    ([0, 0, 1], [2, 2])
    """

    def __init__(self, *columns: Array | int) -> None:
        keys = _stack(columns)
        self.table = Table.empty(*keys.shape)
        self.numbers = np.empty(len(keys), np.int64)
        _number_all(self.table, keys, self.numbers, True)
        self.first = np.flatnonzero(np.diff(np.maximum.accumulate(self.numbers), prepend=-1))

    def __len__(self) -> int:
        return len(self.first)

    def find(self, *columns: Array | int) -> Array:
        """The first row that equals each of the given ones, or MISSING."""
        return pick(self.first, self.group_of(*columns), MISSING)

    def group_of(self, *columns: Array | int) -> Array:
        keys = _stack(columns)
        numbers = np.empty(len(keys), np.int64)
        _number_all(self.table, keys, numbers, False)
        return numbers

    def has(self, *columns: Array | int) -> Array:
        return self.group_of(*columns) >= 0

    def sum(self, weights: Array | None = None) -> Array:
        """Each group's total of `weights`, or its number of rows."""
        return np.bincount(self.numbers, weights, len(self))


def _stack(columns: tuple[Array | int, ...]) -> Array:
    keys = np.empty((np.size(columns[0]), len(columns)), np.int64)
    for position, column in enumerate(columns):
        keys[:, position] = column
    return keys


def fields(records: Array, names: str) -> list[Array]:
    """Some columns of a structured array, to pass to an `Index`."""
    return [records[name] for name in names.split()]


def pick(values: Array, rows: Array, default: float) -> Array:
    """`values[rows]`, with `default` where a row is MISSING."""
    picked: Array = np.append(values, np.array(default, values.dtype))[rows]
    return picked


class Cache(NamedTuple):
    """Slots named by 64-bit tags. A newcomer takes the one with the lowest stamp among `WAYS`."""

    tags: Array
    stamps: Array

    @classmethod
    def empty(cls, capacity: int) -> "Cache":
        """`capacity` is a power of two."""
        return cls(np.zeros(capacity, np.int64), np.zeros(capacity, np.int64))


@helper
def _first_way(cache: Cache, tag: int) -> int:
    return (tag >> 20) & (len(cache.tags) - WAYS)


@helper
def peek(cache: Cache, tag: int) -> int:
    """The slot of `tag`, or MISSING."""
    first = _first_way(cache, tag)
    for slot in range(first, first + WAYS):
        if cache.tags[slot] == tag | 1:
            return slot
    return MISSING


@helper
def claim(cache: Cache, tag: int, stamp: int) -> tuple[int, bool]:
    """The slot of `tag`, and whether it was taken just now and so holds another's leavings."""
    slot = peek(cache, tag)
    is_new = slot == MISSING
    if is_new:
        slot = first = _first_way(cache, tag)
        for other in range(first, first + WAYS):
            if cache.stamps[other] < cache.stamps[slot]:
                slot = other
        cache.tags[slot] = tag | 1
    cache.stamps[slot] = stamp
    return slot, is_new
