"""EtherNet/IP messages for the simulated plant: the elements of two tags, on a CIP connection."""

import numpy as np

from stillwell.core.batches import Array
from stillwell.lab.wire import Exchange, Numbers, Payloads, in_rows, little, octets, side_by_side

_BOOL, _DINT = octets("c100"), octets("c400")


def messages(ids: Array, is_request: bool, *cip: Array) -> Payloads:
    body = side_by_side(len(ids), little(ids, 2), *cip)
    connection, size = little(1 + is_request, 4), body.shape[1]
    header = (octets("7000"), little(20 + size, 2), little(1, 4), np.zeros(16, np.uint8))
    items = (octets("00000000 0000 0200 a100 0400"), connection, octets("b100"), little(size, 2))
    return Payloads.of(len(ids), *header, *items, body)


def _path(is_bit: bool, address: Numbers) -> tuple[Array, ...]:
    name = np.frombuffer(b"States" if is_bit else b"Values", np.uint8)
    return octets("06 9106"), name, octets("2900"), little(address, 2)


def reads(ids: Array, unit: int, is_bit: bool, address: Numbers, values: Array) -> Exchange:
    elements = in_rows(little(values, 1 if is_bit else 4))
    return (
        messages(ids, True, octets("4c"), *_path(is_bit, address), little(values.shape[1], 2)),
        messages(ids, False, octets("cc000000"), _BOOL if is_bit else _DINT, elements),
    )


def writes(ids: Array, unit: int, is_bit: bool, address: Numbers, value: Numbers) -> Exchange:
    data = (_BOOL if is_bit else _DINT, little(1, 2), little(value, 1 if is_bit else 4))
    return (
        messages(ids, True, octets("4d"), *_path(is_bit, address), *data),
        messages(ids, False, octets("cd000000")),
    )
