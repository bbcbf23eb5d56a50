"""DNP3 messages for the simulated plant: binary and analogue outputs, read and operated."""

import numpy as np

from stillwell.core.batches import Array
from stillwell.ingest.protocols.dnp3_link import BLOCK, CRC_TABLE
from stillwell.lab.wire import Exchange, Numbers, Payloads, in_rows, little, octets, side_by_side

MASTER = 1000
_READ, _DIRECT_OPERATE, _RESPONSE = octets("01"), octets("05"), octets("81 0000")
_LATCH_OFF = 4


def _checked(block: Array) -> Array:
    crc = np.zeros(len(block), np.int64)
    for column in block.T:
        crc = crc >> 8 ^ CRC_TABLE[(crc ^ column) & 0xFF]
    return np.hstack([block, little(crc ^ 0xFFFF, 2)])


def frames(is_request: bool, unit: int, user_data: Array) -> Payloads:
    """A link frame for each row, which starts with its transport byte."""
    ends = (little(one, 2) for one in ((unit, MASTER) if is_request else (MASTER, unit)))
    size, control = user_data.shape[1], octets("c4" if is_request else "44")
    header = side_by_side(len(user_data), octets("0564"), little(5 + size, 1), control, *ends)
    blocks = [user_data[:, at : at + BLOCK] for at in range(0, size, BLOCK)]
    return Payloads.of(len(header), *map(_checked, [header, *blocks]))


def _messages(ids: Array, is_request: bool, unit: int, *body: Array) -> Payloads:
    sequences = (little(0xC0 + ids % 64, 1), little(0xC0 + ids % 16, 1))
    return frames(is_request, unit, side_by_side(len(ids), *sequences, *body))


def reads(ids: Array, unit: int, is_bit: bool, address: Numbers, values: Array) -> Exchange:
    span = (little(address % 0xFF00, 2), little(address % 0xFF00 + values.shape[1] - 1, 2))
    header = (octets("0a02 01" if is_bit else "2801 01"), *span)
    points = little(1 + (values << 7), 1) if is_bit else little(1 + (values << 8), 5)
    return (
        _messages(ids, True, unit, _READ, *header),
        _messages(ids, False, unit, _RESPONSE, *header, in_rows(points)),
    )


def writes(ids: Array, unit: int, is_bit: bool, address: Numbers, value: Numbers) -> Exchange:
    header = (octets("0c01 28 0100" if is_bit else "2901 28 0100"), little(address, 2))
    command = (little(_LATCH_OFF - (value > 0) + 256, 8), octets("000000"))
    objects = (*header, *(command if is_bit else (little(value, 4), octets("00"))))
    return (
        _messages(ids, True, unit, _DIRECT_OPERATE, *objects),
        _messages(ids, False, unit, _RESPONSE, *objects),
    )
