"""Named counts of everything that ingest saw, skipped or could not hold."""

from enum import IntEnum, auto
from typing import Any

import numpy as np

from stillwell.core.batches import Array


class Count(IntEnum):
    """Indexes into a counter array. `A_B_C` is reported as `{"a": {"b_c": n}}`."""

    PACKETS = 0
    CAPTURE_DROPPED = auto()
    CAPTURE_DUPLICATES = auto()
    CAPTURE_TRUNCATED = auto()
    CAPTURE_UNDECODABLE = auto()
    CAPTURE_UNKNOWN_LINK = auto()
    CAPTURE_FRAGMENTS = auto()
    TIME_WILD = auto()
    TIME_SEGMENTS = auto()
    TCP_RETRANSMISSIONS = auto()
    TCP_GAPS = auto()
    TCP_EVICTED = auto()
    MODBUS_REQUESTS = auto()
    MODBUS_RESPONSES = auto()
    MODBUS_EXCEPTIONS = auto()
    MODBUS_UNPAIRED = auto()
    MODBUS_UNANSWERED = auto()
    MODBUS_INVALID_HEADER = auto()
    MODBUS_INVALID_LENGTH = auto()
    MODBUS_OTHER_TRAFFIC = auto()
    WINDOWS_FOLDED_PACKETS = auto()
    WINDOWS_DROPPED_PACKETS = auto()
    WINDOWS_DROPPED_OPERATIONS = auto()


def new_counters() -> Array:
    return np.zeros(len(Count), np.int64)


def nested(counters: Array) -> dict[str, Any]:
    report: dict[str, Any] = {}
    for count in Count:
        group, _, name = count.name.lower().partition("_")
        holder = report.setdefault(group, {}) if name else report
        holder[name or group] = int(counters[count])
    return report
