"""S7comm messages for the simulated plant: marker bits, and the words of one data block."""

import numpy as np

from stillwell.core.batches import Array
from stillwell.lab.wire import Exchange, Numbers, Payloads, big, in_rows, octets, side_by_side

_NO_DATA = octets("")


def messages(ids: Array, is_request: bool, parameters: Array, data: Array = _NO_DATA) -> Payloads:
    sizes = (
        big(parameters.shape[-1], 2),
        big(data.shape[-1], 2),
        octets("0000" * (not is_request)),
    )
    start = octets("02f080 3201 0000" if is_request else "02f080 3203 0000")
    body = side_by_side(len(ids), start, big(ids, 2), *sizes, parameters, data)
    return Payloads.of(len(ids), octets("0300"), big(4 + body.shape[1], 2), body)


def _item(rows: int, function: str, is_bit: bool, address: Numbers, count: int) -> Array:
    start = octets(f"{function} 01 120a10 {'01' if is_bit else '04'}")
    area, bit = (octets("0000 83"), address) if is_bit else (octets("0001 84"), 16 * address)
    return side_by_side(rows, start, big(count, 2), area, big(bit, 3))


def _data(status: str, is_bit: bool, values: Array) -> Array:
    content = in_rows(big(values, 1 if is_bit else 2))
    size = big(values.shape[1] * (1 if is_bit else 16), 2)
    return side_by_side(len(values), octets(status + ("03" if is_bit else "04")), size, content)


def reads(ids: Array, unit: int, is_bit: bool, address: Numbers, values: Array) -> Exchange:
    return (
        messages(ids, True, _item(len(ids), "04", is_bit, address, values.shape[1])),
        messages(ids, False, octets("0401"), _data("ff", is_bit, values)),
    )


def writes(ids: Array, unit: int, is_bit: bool, address: Numbers, value: Numbers) -> Exchange:
    data = _data("00", is_bit, np.broadcast_to(value, len(ids))[:, None])
    return (
        messages(ids, True, _item(len(ids), "05", is_bit, address, 1), data),
        messages(ids, False, octets("0501"), octets("ff")),
    )
