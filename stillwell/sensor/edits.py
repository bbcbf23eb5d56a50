"""Noticing that a running sensor's baseline has changed, as it does with each decision."""

import time
from pathlib import Path

from stillwell.core.model import BASELINE, stamp_of

SETTLE_S = 0.5  # an editor may write a file in several steps


class Edits:
    """Make it just before loading the model."""

    def __init__(self, folder: Path) -> None:
        self._path, self._checked = folder / BASELINE, time.monotonic()
        self._loaded = self._latest = self._stamp()

    def are_due(self) -> bool:
        if time.monotonic() - self._checked < SETTLE_S:
            return False
        before, self._latest, self._checked = self._latest, self._stamp(), time.monotonic()
        return self._latest == before and before not in (self._loaded, None)

    def _stamp(self) -> tuple[int, ...] | None:
        try:
            return stamp_of(self._path)
        except OSError:
            return None
