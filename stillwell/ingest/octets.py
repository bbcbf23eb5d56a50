"""Numbers read from a byte array. The caller has checked that the bytes are there.

Each layer is handed an array that ends where its frame or message does. That costs nothing, and
with bounds checking on it makes any read past that end an error.
"""

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.jit import helper

# The kinds of number that protocols spell, and each one's size.
UINT8, UINT16, UINT32, UINT64, INT8, INT16, INT32, INT64, FLOAT32, FLOAT64 = range(10)
SIZES = np.array([1, 2, 4, 8, 1, 2, 4, 8, 4, 8])


@helper
def u8(data: Array, at: int) -> int:
    # An unsigned index spares the test for a negative one, so LLVM can fuse neighbouring loads.
    return np.int64(data[np.uint64(at)])  # type: ignore[return-value]


@helper
def be16(data: Array, at: int) -> int:
    return u8(data, at) << 8 | u8(data, at + 1)


@helper
def be32(data: Array, at: int) -> int:
    return be16(data, at) << 16 | be16(data, at + 2)


@helper
def be48(data: Array, at: int) -> int:
    return be32(data, at) << 16 | be16(data, at + 4)


@helper
def be64(data: Array, at: int) -> int:
    return be32(data, at) << 32 | be32(data, at + 4)


@helper
def u16(data: Array, at: int, big_endian: bool) -> int:
    return be16(data, at) if big_endian else u8(data, at) | u8(data, at + 1) << 8


@helper
def u32(data: Array, at: int, big_endian: bool) -> int:
    return be32(data, at) if big_endian else u16(data, at, False) | u16(data, at + 2, False) << 16


@helper
def le16(data: Array, at: int) -> int:
    return u16(data, at, False)


@helper
def le32(data: Array, at: int) -> int:
    return u32(data, at, False)


@helper
def le64(data: Array, at: int) -> int:
    return le32(data, at) | le32(data, at + 4) << 32


@helper
def le_n(data: Array, at: int, size: int) -> int:
    number = 0
    for place in range(size):
        number |= u8(data, at + place) << 8 * place
    return number


@helper
def _copy_word(source: Array, at: int, target: Array, to: int) -> None:
    """LLVM makes this one load and one store."""
    word = le64(source, at)
    for place in range(8):
        target[np.uint64(to + place)] = word >> 8 * place & 0xFF


@helper
def copy(source: Array, at: int, target: Array, to: int, size: int) -> None:
    if 8 <= size <= 16:  # as most requests are
        _copy_word(source, at, target, to)
        _copy_word(source, at + size - 8, target, to + size - 8)
        return
    for place in range(size):
        target[np.uint64(to + place)] = source[np.uint64(at + place)]


@helper
def _number(bits: int, kind: int) -> float:
    if kind == FLOAT32:
        return float(np.uint32(bits).view(np.float32))
    if kind == FLOAT64:
        return float(np.int64(bits).view(np.float64))
    if kind == UINT64:
        return float(np.uint64(bits))
    spare = 64 - 8 * SIZES[kind]
    return float(bits << spare >> spare if kind >= INT8 else bits)


@helper
def little(data: Array, at: int, kind: int) -> float:
    return _number(le_n(data, at, SIZES[kind]), kind)


@helper
def big(data: Array, at: int, kind: int) -> float:
    bits = 0
    for place in range(at, at + SIZES[kind]):
        bits = bits << 8 | u8(data, place)
    return _number(bits, kind)
