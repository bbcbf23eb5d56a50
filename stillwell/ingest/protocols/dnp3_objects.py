"""DNP3's object library (IEEE 1815, annex A): each object's size, and where its value lies."""

import numpy as np

from stillwell.core import spaces
from stillwell.core.batches import Array, record
from stillwell.core.jit import helper
from stillwell.ingest.octets import FLOAT32, FLOAT64, INT16, INT32, UINT16, UINT32, little, u8

# Besides the kinds of `octets`: the top bits of a flag byte, and a relay's control code.
NO_VALUE, TOP_BIT, TOP_BITS, CONTROL_CODE = range(-1, -5, -1)
UNKNOWN = -1  # in place of a size

# A packed object takes `bits` of a byte that it shares, and has a `size` of 0.
_OBJECT = record(i2="size bits kind offset space is_event")
OBJECTS = np.zeros((256, 17), _OBJECT)
OBJECTS["size"], OBJECTS["kind"] = UNKNOWN, NO_VALUE
_WIDTHS = {UINT16: 2, INT16: 2, UINT32: 4, INT32: 4, FLOAT32: 4, FLOAT64: 8}
_TIME = 6


def _define(groups: dict[int, int], *variations: tuple[int, int, int], first: int = 1) -> None:
    """`groups` gives each one's space. A variation is a size, a kind and the value's offset."""
    for group, space in groups.items():
        for number, (size, kind, offset) in enumerate(variations, first):
            is_event = group in (2, 4, 11, 13, 22, 23, 32, 33, 42, 43)
            OBJECTS[group, number] = (max(size, 0), -min(size, 0), kind, offset, space, is_event)


def _numbers(kinds: tuple[int, ...], flags: int = 1, after: int = 0) -> list[tuple[int, int, int]]:
    return [(flags + _WIDTHS[kind] + after, kind, flags) for kind in kinds]


def _opaque(*sizes: int) -> list[tuple[int, int, int]]:
    return [(size, NO_VALUE, 0) for size in sizes]


_COUNTS, _INTEGERS, _FLOATS = (UINT32, UINT16) * 2, (INT32, INT16), (FLOAT32, FLOAT64)
_define({1: spaces.BINARY_INPUT, 10: spaces.BINARY_OUTPUT}, (-1, TOP_BIT, 0), (1, TOP_BIT, 0))
_define({2: spaces.BINARY_INPUT, 11: spaces.BINARY_OUTPUT}, *((n, TOP_BIT, 0) for n in (1, 7, 3)))
_define({3: spaces.DOUBLE_BIT_INPUT}, (-2, TOP_BITS, 0), (1, TOP_BITS, 0))
_define({4: spaces.DOUBLE_BIT_INPUT}, *((size, TOP_BITS, 0) for size in (1, 7, 3)))
_define({12: spaces.BINARY_OUTPUT}, (11, CONTROL_CODE, 0), (11, NO_VALUE, 0), (-1, NO_VALUE, 0))
_define({13: spaces.NO_SPACE}, *_opaque(1, 7))
_define({20: spaces.COUNTER_POINT}, *_numbers(_COUNTS), *_numbers(_COUNTS, 0))
_define(
    {21: spaces.FROZEN_COUNTER, 22: spaces.COUNTER_POINT, 23: spaces.FROZEN_COUNTER},
    *(*_numbers(_COUNTS), *_numbers(_COUNTS, after=_TIME), *_numbers(_COUNTS, 0)),
)
_define(
    {30: spaces.ANALOGUE_INPUT}, *_numbers(_INTEGERS), *_numbers(_INTEGERS, 0), *_numbers(_FLOATS)
)
_define(
    {31: spaces.FROZEN_ANALOGUE_INPUT},
    *(
        *_numbers(_INTEGERS),
        *_numbers(_INTEGERS, after=_TIME),
        *_numbers(_INTEGERS, 0),
        *_numbers(_FLOATS),
    ),
)
_define(
    {
        32: spaces.ANALOGUE_INPUT,
        33: spaces.FROZEN_ANALOGUE_INPUT,
        42: spaces.ANALOGUE_OUTPUT,
        43: spaces.NO_SPACE,
    },
    *(
        v
        for kinds in (_INTEGERS, _FLOATS)
        for time in (0, _TIME)
        for v in _numbers(kinds, after=time)
    ),
)
_define({34: spaces.DEADBAND}, *_numbers((UINT16, UINT32, FLOAT32), 0))
_define({40: spaces.ANALOGUE_OUTPUT}, *_numbers(_INTEGERS + _FLOATS))
_define({41: spaces.ANALOGUE_OUTPUT}, *_numbers(_INTEGERS + _FLOATS, 0, after=1))
_define({50: spaces.NO_SPACE}, *_opaque(6, 10, 6, 11))
_define({51: spaces.NO_SPACE}, *_opaque(6, 6))
_define({52: spaces.NO_SPACE}, *_opaque(2, 2))
_define({60: spaces.NO_SPACE}, *_opaque(0, 0, 0, 0))
_define({80: spaces.NO_SPACE}, (-1, NO_VALUE, 0))
_define({101: spaces.NO_SPACE}, *_opaque(2, 4, 8))
_define({102: spaces.NO_SPACE}, *_opaque(1))
_define({120: spaces.NO_SPACE}, *_opaque(6, 2), first=3)
_define({121: spaces.NO_SPACE, 122: spaces.NO_SPACE}, *_opaque(7, 13))
OBJECTS["space"][:, 0] = OBJECTS["space"][:, 1]  # variation 0 asks for any

_PULSE_ON, _LATCH_ON, _CLOSE, _TRIP = 1, 3, 1, 2


@helper
def value_at(data: Array, at: int, kind: int) -> float:
    if kind == TOP_BIT:
        return float(u8(data, at) >> 7)
    if kind == TOP_BITS:
        return float(u8(data, at) >> 6)
    if kind == CONTROL_CODE:
        pair, operation = u8(data, at) >> 6, u8(data, at) & 15
        is_on = pair == _CLOSE or (pair != _TRIP and operation in (_PULSE_ON, _LATCH_ON))
        return 1.0 if is_on else 0.0
    return little(data, at, kind)
