"""Noticing that the plant has changed for good, and the baseline has not."""

import numpy as np
from river.drift import ADWIN

from stillwell.core.batches import Array

BLOCK_WINDOWS = 60
MIN_SHARE, MIN_BLOCKS = 0.25, 120
MAX_BLOCKS = 30 * 1440  # then it starts over, or its sums would lose their precision


class Staleness:
    """ADWIN keeps the longest recent stretch in which the share of flagged windows held steady."""

    def __init__(self) -> None:
        self._adwin, self._rest = ADWIN(), np.zeros(0, bool)

    def add(self, is_flagged: Array) -> None:
        windows = np.concatenate([self._rest, is_flagged])
        whole = len(windows) // BLOCK_WINDOWS * BLOCK_WINDOWS
        for share in windows[:whole].reshape(-1, BLOCK_WINDOWS).mean(1).tolist():
            if self._adwin.width >= MAX_BLOCKS and not self.stretch():
                self._adwin = ADWIN()
            self._adwin.update(share)
        self._rest = windows[whole:]

    def stretch(self) -> tuple[float, int] | None:
        """The share and its number of windows, if both are too large for a passing attack."""
        share, blocks = self._adwin.estimation, int(self._adwin.width)
        return (
            (share, blocks * BLOCK_WINDOWS) if share >= MIN_SHARE and blocks >= MIN_BLOCKS else None
        )
