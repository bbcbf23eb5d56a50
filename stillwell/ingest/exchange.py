"""What every application protocol shares: a flow, its open requests, and where operations go."""

from typing import NamedTuple

import numpy as np

from stillwell.core.batches import OPERATION, Array, Record, record
from stillwell.core.jit import helper
from stillwell.core.terms import NO_ADDRESS, NO_SPACE, NO_UNIT, SECOND_NS

# A protocol's answers to "how long is the message that starts here?", beside a length.
NEED_MORE, INVALID = 0, -1

MAX_PENDING = 32
TIMEOUT_NS = SECOND_NS // 4  # a client that waits this long to ask again has given up

# `app` is the protocol that the content showed, and `expected` the one that the port suggests.
# Open requests are a ring: `pending` of them from `oldest`. `lossy` says that a response may have
# been lost since the last pairing.
FLOW = record(i8="client", i4="client_port rejected oldest pending", u1="app expected lossy")
PENDING = record(i8="ts_ns", i4="transaction address count", u2="unit function")


class Output(NamedTuple):
    operations: Array
    values: Array
    used: Array  # one USED record
    counters: Array

    @classmethod
    def empty(cls, operations: int, values: int, counters: Array) -> "Output":
        used = np.zeros(1, record(i8="operations values packet"))
        return cls(np.zeros(operations, OPERATION), np.zeros(values), used, counters)


@helper
def emit(out: Output, packet: Record, app: int, function: int, action: int, outcome: int) -> Record:
    """Start an operation, with no unit, addresses or values yet. The caller ensures room."""
    used = out.used[0]
    operation = out.operations[used.operations]
    used.operations += 1
    operation.packet, operation.app, operation.function = used.packet, app, function
    operation.action, operation.outcome = action, outcome
    operation.unit, operation.space, operation.address = NO_UNIT, NO_SPACE, NO_ADDRESS
    operation.values = used.values
    operation.count = operation.n_values = operation.code = operation.latency_ns = 0
    if action > packet.action:
        packet.action, packet.function = action, function
    return operation


@helper
def add_value(out: Output, operation: Record, value: float) -> None:
    out.values[np.uint64(out.used[0].values)] = value
    out.used[0].values += 1
    operation.n_values += 1


@helper
def nth_pending(flow: Record, requests: Array, position: int) -> Record:
    return requests[(flow.oldest + position) & (MAX_PENDING - 1)]


@helper
def forget_oldest(flow: Record, count: int) -> None:
    flow.oldest = (flow.oldest + count) & (MAX_PENDING - 1)
    flow.pending -= count
    if flow.pending == 0:
        flow.oldest = 0  # keeps the usual one-at-a-time exchange in one cache line


@helper
def forget(flow: Record, requests: Array, position: int) -> None:
    for later in range(position, 0, -1):
        target = (flow.oldest + later) & (MAX_PENDING - 1)
        requests[target] = nth_pending(flow, requests, later - 1)
    forget_oldest(flow, 1)
