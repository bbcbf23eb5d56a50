"""Integers read from a byte array. The caller has checked that the bytes are there."""

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.jit import helper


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
