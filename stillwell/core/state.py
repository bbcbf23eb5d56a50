"""Snapshots of a running stage, as plain arrays that `numpy.savez` can store."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from stillwell.core.batches import Array

_LARGE = 1 << 18


class Stateful:
    """A stage that names, in `STATE`, the attributes that change as it runs.

    Each is an array of fixed shape, a tuple or dictionary of them, or another stage.
    """

    STATE: ClassVar[tuple[str, ...]] = ()

    def snapshot(self) -> dict[str, Array]:
        """Large arrays are not copied: store or restore it before the stage runs again."""
        state: dict[str, Array] = {}
        for path, part in self._parts():
            if isinstance(part, Stateful):
                state |= {f"{path}.{name}": array for name, array in part.snapshot().items()}
            else:
                state[path] = part.copy() if part.nbytes < _LARGE else part
        return state

    def restore(self, state: Mapping[str, Array]) -> None:
        """Carry on from the snapshot of a stage that was built with the same arguments."""
        for path, part in self._parts():
            if isinstance(part, Stateful):
                part.restore(under(path, state))
            else:
                _assign(part, state[path])

    def check_alike(self, state: Mapping[str, Array]) -> None:
        """For a snapshot from outside. Some stages take any size, but none takes another type."""
        for name, own in self.snapshot().items():
            saved = state.get(name, own)
            is_text = saved.dtype.kind == own.dtype.kind == "U"
            if saved.ndim != own.ndim or not (is_text or saved.dtype == own.dtype):
                raise ValueError(f"{name} is of another type")

    def _parts(self) -> Iterator[tuple[str, Any]]:
        for name in self.STATE:
            yield from _leaves(name, getattr(self, name))


def under(path: str, state: Mapping[str, Array]) -> dict[str, Array]:
    """One part of a snapshot."""
    own = (name for name in state if name.startswith(f"{path}."))
    return {name[len(path) + 1 :]: state[name] for name in own}


def _assign(part: Array, saved: Array) -> None:
    """The empty pages of a large table take no memory, as long as nothing is written to them."""
    if (saved.shape, saved.dtype) != (part.shape, part.dtype):
        raise ValueError("the snapshot is of another stage")
    if part.nbytes >= _LARGE and part.nbytes % 8 == 0 and part.flags.c_contiguous:
        old, new = (array.reshape(-1).view(np.uint64) for array in (part, saved))
        np.copyto(old, new, where=old != new)
    else:
        part[...] = saved


def _leaves(path: str, part: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(part, tuple | dict):
        for name, child in part.items() if isinstance(part, dict) else enumerate(part):
            yield from _leaves(f"{path}.{name}", child)
    else:
        yield path, part
