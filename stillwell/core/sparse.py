"""A snapshot as bytes. Its tables are large and nearly empty, so only blocks in use are kept."""

import io
import math
import zlib
from collections.abc import Mapping

import numpy as np

from stillwell.core.arrays import read_arrays
from stillwell.core.batches import Array

MAX_BYTES = 1 << 30  # once unzipped
_BLOCK = 512
_LARGE = 1 << 16


def pack(state: Mapping[str, Array]) -> bytes:
    stored: dict[str, Array] = {}
    for name, array in state.items():
        if array.nbytes < _LARGE:
            stored[name] = array
            continue
        octets = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        whole = len(octets) // _BLOCK * _BLOCK
        blocks = octets[:whole].view(np.uint64).reshape(-1, _BLOCK // 8)
        is_used = np.bitwise_or.reduce(blocks, axis=1) != 0
        stored |= {
            name: np.empty((0, *array.shape), array.dtype),
            f"{name}:used": is_used,
            f"{name}:blocks": blocks[is_used],
            f"{name}:tail": octets[whole:],
        }
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **stored)
    return zlib.compress(file.getbuffer(), 1)


def unpack(packed: bytes) -> dict[str, Array]:
    """Raises ValueError. A large array takes memory only for its blocks in use."""
    stream, file = zlib.decompressobj(), io.BytesIO()
    try:
        while packed and not stream.eof:
            file.write(stream.decompress(packed, _LARGE << 8))
            packed = stream.unconsumed_tail
            if file.tell() > MAX_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_BYTES >> 20:,} MB")
        file.write(stream.flush())
        stored = read_arrays(file.getvalue(), MAX_BYTES)
        for name in [name.removesuffix(":used") for name in stored if name.endswith(":used")]:
            parts = (stored.pop(f"{name}:{part}") for part in ("used", "blocks", "tail"))
            stored[name] = _spread(stored[name], *parts)
    except (zlib.error, KeyError) as error:
        raise ValueError(f"it is no snapshot ({error})") from None
    return stored


def _spread(pattern: Array, is_used: Array, blocks: Array, tail: Array) -> Array:
    size = math.prod(pattern.shape[1:]) * pattern.itemsize
    shapes = (size // _BLOCK,), (np.count_nonzero(is_used), _BLOCK // 8), (size % _BLOCK,)
    types = (np.bool_, np.uint64, np.uint8)
    if size > MAX_BYTES or any(
        part.shape != shape or part.dtype != kind
        for part, shape, kind in zip((is_used, blocks, tail), shapes, types, strict=True)
    ):
        raise ValueError("an array does not fit its blocks")
    array = np.zeros(pattern.shape[1:], pattern.dtype)
    octets, whole = array.reshape(-1).view(np.uint8), len(is_used) * _BLOCK
    octets[:whole].view(np.uint64).reshape(-1, _BLOCK // 8)[is_used] = blocks
    octets[whole:] = tail
    return array
