"""Other packages' detectors and outputs. One is imported only when the settings name it."""

from collections.abc import Mapping
from functools import cache
from importlib.metadata import entry_points
from typing import Generic, TypeVar, cast

from stillwell.core.errors import StillwellError, describe

Contract = TypeVar("Contract")


class Registry(Generic[Contract]):
    def __init__(self, group: str, contract: type, own: Mapping[str, type[Contract]]) -> None:
        self._group, self._contract, self._own = group, contract, own
        self.get = cache(self._load)

    def _load(self, name: str) -> type[Contract]:
        if name in self._own:
            return self._own[name]
        installed = {point.name.lower(): point for point in entry_points(group=self._group)}
        if name not in installed:
            raise StillwellError(
                f"there is no `{name}`; choose from {', '.join([*self._own, *installed])}"
            )
        try:
            found = installed[name].load()
        except Exception as error:
            raise StillwellError(f"the plugin `{name}` does not load: {describe(error)}") from None
        if not isinstance(found, type) or not issubclass(found, self._contract):
            raise StillwellError(f"the plugin `{name}` is no subclass of {self._contract.__name__}")
        return cast(type[Contract], found)
