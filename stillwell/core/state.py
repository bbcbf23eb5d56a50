"""Snapshots of a running stage, as plain arrays that `numpy.savez` can store."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from stillwell.core.batches import Array


class Stateful:
    """A stage that names, in `STATE`, the attributes that change as it runs.

    Each is an array of fixed shape, a tuple or dictionary of them, or another stage.
    """

    STATE: ClassVar[tuple[str, ...]] = ()

    def snapshot(self) -> dict[str, Array]:
        state: dict[str, Array] = {}
        for path, part in self._parts():
            if isinstance(part, Stateful):
                state |= {f"{path}.{name}": array for name, array in part.snapshot().items()}
            else:
                state[path] = part.copy()
        return state

    def restore(self, state: Mapping[str, Array]) -> None:
        """Carry on from the snapshot of a stage that was built with the same arguments."""
        for path, part in self._parts():
            if isinstance(part, Stateful):
                own = (name for name in state if name.startswith(f"{path}."))
                part.restore({name[len(path) + 1 :]: state[name] for name in own})
            else:
                part[...] = state[path]

    def _parts(self) -> Iterator[tuple[str, Any]]:
        for name in self.STATE:
            yield from _leaves(name, getattr(self, name))


def _leaves(path: str, part: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(part, tuple | dict):
        for name, child in part.items() if isinstance(part, dict) else enumerate(part):
            yield from _leaves(f"{path}.{name}", child)
    else:
        yield path, part
