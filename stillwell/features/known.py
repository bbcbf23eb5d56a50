"""The baseline as arrays and indexes, for looking up whole columns at once."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from stillwell.core.addresses import FAMILY, NOBODY, AddressBook, host_id, name_id
from stillwell.core.baseline import Baseline
from stillwell.core.batches import Array, record
from stillwell.core.entries import (
    ANY_HIGH_PORT,
    Point,
    merge_spans,
    parse_spans,
    protocol_number,
)
from stillwell.core.spaces import NO_SPACE, space_id
from stillwell.core.tables import Index, fields, pick
from stillwell.core.terms import ACTIONS, APPS, NO_ADDRESS, NO_UNIT, TYPES

CONVERSATION_KEY = "client server protocol port"
OPERATION_KEY = "client server port unit action function space"
DEVICE_KEY = "server port unit"
SIGNAL_KEY = f"{DEVICE_KEY} space address"

MESSAGES, FAULTS = 1, 2  # in a conversation's `malformed`: what it is forgiven
CONVERSATION = record(i8=f"{CONVERSATION_KEY} app silent_after_s malformed", f8="max_packets")
OPERATION = record(i8=f"{OPERATION_KEY} settled")
SIGNAL = record(i8=f"{SIGNAL_KEY} type", f8="low high")
DEVICE = record(i8=DEVICE_KEY)


def column_key(name: str) -> tuple[int, ...]:
    """The SIGNAL_KEY of a table's column."""
    return NOBODY, 0, NO_UNIT, NO_SPACE, name_id(name)


def signal_key(point: Point) -> tuple[int, ...]:
    if point.server is None or point.unit is None or point.address is None:
        return column_key(point.name)
    return host_id(point.server), point.port, point.unit, space_id(point.space), point.address


class Spans:
    """For each of several owners, a set of addresses."""

    def __init__(self, spans_by_owner: Iterable[list[tuple[int, int]]]) -> None:
        spans = [(-1 << 62, -1 << 62)] + [
            (owner << 32 | first, owner << 32 | last)
            for owner, spans in enumerate(spans_by_owner)
            for first, last in merge_spans(spans)
        ]
        self._firsts, self._lasts = np.array(spans).T

    def cover(self, owner: Array, address: Array, count: Array) -> Array:
        first = owner << 32 | np.maximum(address, 0)
        last = self._lasts[np.searchsorted(self._firsts, first, "right") - 1]
        return (owner >= 0) & ((address == NO_ADDRESS) | (first + np.maximum(count, 1) - 1 <= last))


class Known:
    """Each array has a row for each entry of the baseline's list of the same name, as decided."""

    def __init__(self, baseline: Baseline, book: AddressBook) -> None:
        self._n_learned_operations, baseline = len(baseline.operations), baseline.decided()
        self.baseline, self.book = baseline, book
        host, space = cache(book.pin), cache(book.pin_space)
        for signal in baseline.signals:
            space(signal.space)
        partners = [
            (host(a), host(b)) for pair in baseline.redundant for a, b in (pair, pair[::-1])
        ]
        self._partners = np.array(partners, np.int64).reshape(-1, 2)
        listed = [host(entry.address) for entry in baseline.hosts]
        self.hosts = np.array(listed + [one for one, _ in partners], np.int64)
        pairs = [
            (host(entry.address), host_id(mac) & ~FAMILY)
            for entry in baseline.hosts
            for mac in entry.macs
        ]
        bound = {one for one, _ in pairs}
        # Either of a pair may take over the other's address.
        pairs += [(a, mac) for a, b in partners for one, mac in pairs if one == b and a in bound]
        self.bindings = np.array(pairs, record(i8="host mac"))
        conversations = [
            (
                *(host(c.client), host(c.server), protocol_number(c.protocol)),
                ANY_HIGH_PORT if c.port == "high" else c.port,
                *(APPS.index(c.app), 0 if c.may_be_silent else c.silent_after_s or 0),
                *(c.malformed | c.faults * FAULTS, c.max_packets_per_s),
            )
            for c in baseline.conversations
        ]
        operations = [
            (
                *(host(o.client), host(o.server), o.port, o.unit),
                *(ACTIONS.index(o.action), o.function, space(o.space), o.settled),
            )
            for o in baseline.operations
        ]
        signals = [
            (
                *(*signal_key(s), TYPES.index(s.type or TYPES[0])),
                *(-np.inf if s.low is None else s.low, np.inf if s.high is None else s.high),
            )
            for s in baseline.signals
        ]
        self.conversations = np.array(conversations, CONVERSATION)
        self.operations = np.array(operations, OPERATION)
        self.signals = np.array(signals, SIGNAL)

        self.host_index = Index(self.hosts)
        self.binding_index = Index(*fields(self.bindings, "host mac"))
        self.bound_index = Index(self.bindings["host"])
        self.mac_index = Index(self.bindings["mac"])
        self.function_index = Index(*fields(self.operations, "client server port action function"))
        self._conversation_index = Index(*fields(self.conversations, CONVERSATION_KEY))
        self._permissions = cache(self._index_permissions)
        self._partner_index = Index(self._partners[:, 0])

    def partner(self, host: Array) -> Array:
        """The other of each host's redundant pair, or else itself."""
        row = self._partner_index.find(host)
        return np.where(row >= 0, pick(self._partners[:, 1], row, 0), host)

    def is_granted(self, accesses: Array) -> Array:
        """Whether only a decision permits each access. The models are not shown those."""
        if self._n_learned_operations == len(self.operations):
            return np.zeros(len(accesses), bool)
        return self.permits(accesses) & ~self.permits(accesses, most=self._n_learned_operations)

    def is_granted_function(self, *key: Array) -> Array:
        return self.function_index.find(*key) >= self._n_learned_operations

    def conversation(self, client: Array, server: Array, protocol: Array, port: Array) -> Array:
        """Each conversation's row in the baseline, or MISSING."""
        exact = self._conversation_index.find(client, server, protocol, port)
        high = self._conversation_index.find(client, server, protocol, ANY_HIGH_PORT)
        return np.where((exact < 0) & (port >= 1024), high, exact)

    def permits(self, accesses: Array, key: str = OPERATION_KEY, most: int | None = None) -> Array:
        """Whether the operations that share `key` with each access cover all its addresses."""
        index, spans = self._permissions(key, most)
        owner = index.group_of(*fields(accesses, key))
        return spans.cover(owner, accesses["address"], accesses["count"])

    def operation(self, accesses: Array, key: str = OPERATION_KEY) -> Array:
        """The first operation that shares `key` with each access, or MISSING."""
        return self._permissions(key, None)[0].find(*fields(accesses, key))

    def _index_permissions(self, key: str, most: int | None) -> tuple[Index, Spans]:
        index = Index(*fields(self.operations[:most], key))
        spans: list[list[tuple[int, int]]] = [[] for _ in range(len(index))]
        for group, operation in zip(index.numbers, self.baseline.operations[:most], strict=True):
            spans[group] += parse_spans(operation.addresses)
        return index, Spans(spans)

    def services(self) -> dict[tuple[int, int, int], int]:
        """Each known `(server, protocol, port)`, and the app that it speaks."""
        by_app = self.conversations[np.argsort(self.conversations["app"], kind="stable")]
        rows = by_app[["server", "protocol", "port", "app"]].tolist()
        return {(server, protocol, port): app for server, protocol, port, app in rows}

    def owner_of(self, mac: Array, default: Array) -> Array:
        """The one host that uses each MAC. A router's has many, and a stranger's none."""
        group = self.mac_index.group_of(mac)
        is_sole = pick(self.mac_index.sum(), group, 0) == 1
        return np.where(
            is_sole, pick(self.bindings["host"][self.mac_index.first], group, 0), default
        )
