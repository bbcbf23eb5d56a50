"""Labelled stretches of time."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array


def iso_time(second: float) -> str:
    return datetime.fromtimestamp(second, UTC).isoformat()


class Event(NamedTuple):
    start_s: float
    end_s: float  # inclusive
    label: str
    device: str = ""

    def covers(self, seconds: Array, window_s: int, after_s: float = 0) -> Array:
        """Which windows overlap it, or the time just after it."""
        return (seconds + window_s > self.start_s) & (seconds <= self.end_s + after_s)


def covered(events: Iterable[Event], seconds: Array, window_s: int, after_s: float = 0) -> Array:
    is_covered = np.zeros(len(seconds), bool)
    for event in events:
        is_covered |= event.covers(seconds, window_s, after_s)
    return is_covered
