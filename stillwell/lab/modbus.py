"""Modbus/TCP messages for the simulated plant and the injectors."""

import numpy as np

from stillwell.core.batches import Array, Frames
from stillwell.ingest.protocols.modbus import (
    PORT,
    READ_HOLDING,
    READ_INPUT_REGISTERS,
    WRITE_COIL,
    WRITE_COILS,
    WRITE_REGISTER,
    WRITE_REGISTERS,
)
from stillwell.lab.wire import Connection, Exchange, Node, Numbers, Payloads, big, side_by_side

WRITES = (WRITE_COIL, WRITE_REGISTER, WRITE_COILS, WRITE_REGISTERS)
_ILLEGAL_ADDRESS = 2
_MS = 1_000_000


def _messages(ids: Array, unit: int, function: Numbers, size: Numbers, *body: Array) -> Payloads:
    header = (big(ids, 2), big(2 + size, 4), big(unit, 1), big(function, 1))
    return Payloads(side_by_side(len(ids), *header, *body), 8 + size)


def reads(ids: Array, unit: int, function: Numbers, address: Numbers, values: Array) -> Exchange:
    """Reads of one coil or input, or of as many registers as `values` has columns."""
    count = values.shape[1]
    is_register = np.isin(function, (READ_HOLDING, READ_INPUT_REGISTERS))
    size = np.where(is_register, 2 * count, 1)
    words = big(np.where(is_register[..., None], values, (values & 1) << 8), 2)
    return (
        _messages(ids, unit, function, 4, big(address, 2), big(count, 2)),
        _messages(ids, unit, function, 1 + size, big(size, 1), words.reshape(len(ids), 2 * count)),
    )


def writes(ids: Array, unit: int, function: int, address: Numbers, value: Numbers) -> Exchange:
    """Writes of one coil or register each."""
    is_coil = function in (WRITE_COIL, WRITE_COILS)
    if function in (WRITE_COIL, WRITE_REGISTER):
        word = np.where(value, 0xFF00, 0) if is_coil else value
        echo = _messages(ids, unit, function, 4, big(address, 2), big(word, 2))
        return echo, echo
    size, target = 1 if is_coil else 2, (big(address, 2), big(1, 2))
    return (
        _messages(ids, unit, function, 5 + size, *target, big(size, 1), big(value, size)),
        _messages(ids, unit, function, 4, *target),
    )


def refused(exchange: Exchange) -> Exchange:
    """The same requests, answered with exceptions."""
    octets = exchange[0].octets
    rest = (big(3, 4), octets[:, 6:7], octets[:, 7:8] | 0x80, big(_ILLEGAL_ADDRESS, 1))
    return exchange[0], Payloads(side_by_side(len(octets), octets[:, :2], *rest), 9)


def session(
    client: Node,
    server: Node,
    asked_ns: Array,
    exchange: Exchange,
    random: np.random.Generator,
    port: int = PORT,
) -> list[Frames]:
    """A connection that opens at `asked_ns[0]`, carries the exchange, and closes."""
    connection = Connection(client, server, port, random)
    return [
        *connection.open(asked_ns[0]),
        *connection.exchange(asked_ns + _MS, exchange[0], asked_ns + 3 * _MS // 2, exchange[1]),
        *connection.close(asked_ns[-1] + 2 * _MS),
    ]
