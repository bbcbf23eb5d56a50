"""A snapshot as bytes. Its tables are large and nearly empty, so only blocks in use are kept."""

import io
import zlib
from collections.abc import Mapping

import numpy as np

from stillwell.core.batches import Array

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
    stored = dict(np.load(io.BytesIO(zlib.decompress(packed)), allow_pickle=False))
    for name in [name.removesuffix(":used") for name in stored if name.endswith(":used")]:
        is_used, blocks, tail = (
            stored.pop(f"{name}:{part}") for part in ("used", "blocks", "tail")
        )
        stored[name] = np.zeros(stored[name].shape[1:], stored[name].dtype)
        octets, whole = stored[name].reshape(-1).view(np.uint8), len(is_used) * _BLOCK
        octets[:whole].view(np.uint64).reshape(-1, _BLOCK // 8)[is_used] = blocks
        octets[whole:] = tail
    return stored
