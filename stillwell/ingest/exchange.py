"""What every application protocol shares: a flow, its open requests, and where operations go."""

from typing import NamedTuple

import numpy as np

from stillwell.core import spaces
from stillwell.core.batches import OPERATION, Array, Record, record
from stillwell.core.counters import FAULT_FUNCTIONS, FIRST_OF_APPS, INVALID_LENGTH, N_OF_APP, Count
from stillwell.core.jit import helper, kernel
from stillwell.core.spaces import NO_SPACE
from stillwell.core.tables import mix
from stillwell.core.terms import MALFORMED, MODBUS, NO_ACTION, NO_ADDRESS, NO_UNIT, OTHER, SECOND_NS
from stillwell.ingest.memory import Memory
from stillwell.ingest.octets import u8

# A protocol's answers to "how long is the message that starts here?", beside a length.
NEED_MORE, INVALID = 0, -1

MAX_PENDING = 32
TORN = 2  # one stray byte is a keep-alive
TIMEOUT_NS = SECOND_NS // 4  # a client that waits this long to ask again has given up

# `app` is the protocol that the content showed, and `expected` the one that the port suggests.
# Open requests are a ring: `pending` of them from `oldest`. `lossy` says that a response may have
# been lost since the last pairing.
# `tag` tells it from all other flows. `port` names its service, if its server has dialled out.
# `listening` is the port that its handshake went to, if that was seen.
# `subject` and `unfinished` are for its protocol's own use.
# `is_pieced`: a request has spanned segments. `torn` counts bytes of requests that were passed
# over, up to TORN. See `evasion` for `is_wary`. A flow that `is_senior` outlasts strangers.
FLOW = record(
    i8="client tag subject last_ns",
    i4="client_port rejected oldest pending",
    u2="port listening",
    u1="app expected lossy unfinished is_pieced torn is_wary is_closed is_senior",
)
PENDING = record(i8="ts_ns", i4="transaction address count", u2="unit function")


class Output(NamedTuple):
    operations: Array
    values: Array
    used: Array  # one USED record
    counters: Array
    memory: Memory

    @classmethod
    def empty(cls, operations: int, values: int, counters: Array, memory: Memory) -> "Output":
        used = np.zeros(1, record(i8="operations values packet"))
        return cls(np.zeros(operations, OPERATION), np.zeros(values), used, counters, memory)


def catalogue(functions: dict[int, dict[int, str]], size: int) -> tuple[dict[int, str], Array]:
    """From functions' names by action: each one's name, and for kernels each one's action."""
    actions = np.full(size, OTHER, np.int8)
    for action, deeds in functions.items():
        actions[list(deeds)] = action
    return {code: deed for deeds in functions.values() for code, deed in deeds.items()}, actions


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
def count(out: Output, app: int, what: int, times: int = 1) -> None:
    out.counters[FIRST_OF_APPS + (app - MODBUS) * N_OF_APP + what] += times


@helper
def malformed(out: Output, packet: Record, app: int, function: int) -> None:
    """A message that the snap length cut short is not."""
    if packet.captured == packet.size:
        count(out, app, INVALID_LENGTH)
        emit(out, packet, app, function, NO_ACTION, MALFORMED)


@helper
def emit_fault(out: Output, packet: Record, app: int, fault: int) -> None:
    out.counters[fault] += 1
    emit(out, packet, app, FAULT_FUNCTIONS + fault, NO_ACTION, MALFORMED)


@helper
def report(out: Output, packet: Record, flow: Record, fault: Count) -> None:
    """A fault of a flow, unless nothing suggests that it carries a decoded protocol."""
    if flow.app or flow.expected:
        emit_fault(out, packet, flow.app or flow.expected, fault.value)


@helper
def orient(packet: Record, flow: Record, to_server: bool, usual_port: int) -> None:
    """Go by what a message says: a guess can be wrong, and some remote units dial their master."""
    if (packet.to_server == 1) != to_server:
        packet.to_server = to_server
        flow.client = packet.src if to_server else packet.dst
        flow.client_port = packet.src_port if to_server else packet.dst_port
        flow.port = flow.client_port * (flow.client_port in (usual_port, np.int64(flow.listening)))


@helper
def digest_of(data: Array, at: int, end: int, seed: int) -> int:
    digest = mix(seed, (end - at) << 8)
    for place in range(at, end):
        digest = mix(digest, u8(data, place))
    return digest


@kernel
def named(out: Output, packet: Record, opening: Array, data: Array, at: int, end: int) -> int:
    """The space of something that the wire names in plain text."""
    names = out.memory.names
    slot, space = spaces.look_up(names, digest_of(data, at, end, 1), packet.ts_ns)
    if space != NO_SPACE:
        return space
    spaces.write_words(names.texts[slot], opening)
    spaces.write(names.texts[slot], data, at, end)
    return spaces.finish(names, slot, spaces.NAME)


@helper
def nth_pending(flow: Record, requests: Array, position: int) -> Record:
    return requests[(flow.oldest + position) & (MAX_PENDING - 1)]


@helper
def forget_oldest(flow: Record, number: int) -> None:
    flow.oldest = (flow.oldest + number) & (MAX_PENDING - 1)
    flow.pending -= number
    if flow.pending == 0:
        flow.oldest = 0  # keeps the usual one-at-a-time exchange in one cache line


@helper
def forget(flow: Record, requests: Array, position: int) -> None:
    for later in range(position, 0, -1):
        target = (flow.oldest + later) & (MAX_PENDING - 1)
        requests[target] = nth_pending(flow, requests, later - 1)
    forget_oldest(flow, 1)
