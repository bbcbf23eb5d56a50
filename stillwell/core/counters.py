"""Named counts of everything that ingest saw, skipped or could not hold."""

from enum import IntEnum, auto
from typing import Any

import numpy as np

from stillwell.core.batches import Array

# What is counted of each app that is decoded. They come in the order of `APPS`.
_OF_APP = (
    *("requests", "responses", "exceptions", "unpaired", "unanswered"),
    *("invalid_header", "invalid_length", "other_traffic"),
)
REQUESTS, RESPONSES, EXCEPTIONS, UNPAIRED_MESSAGES, UNANSWERED = range(5)
INVALID_HEADER, INVALID_LENGTH, OTHER_TRAFFIC, N_OF_APP = range(5, 9)
_DECODED = ("modbus", "dnp3", "cip", "s7comm")


class Count(IntEnum):
    """Indexes into a counter array. `A_B_C` is reported as `{"a": {"b_c": n}}`."""

    PACKETS = 0
    CAPTURE_DROPPED = auto()
    CAPTURE_DUPLICATES = auto()
    CAPTURE_TRUNCATED = auto()
    CAPTURE_UNDECODABLE = auto()
    CAPTURE_UNKNOWN_LINK = auto()
    CAPTURE_FRAGMENTS = auto()
    CAPTURE_DATAGRAMS = auto()
    TIME_WILD = auto()
    TIME_SEGMENTS = auto()
    TCP_RETRANSMISSIONS = auto()
    TCP_GAPS = auto()
    TCP_EVICTED = auto()
    FAULT_CONFLICT = auto()
    FAULT_UNCHECKED = auto()
    FAULT_OUT_OF_STEP = auto()
    FAULT_URGENT = auto()
    FAULT_FRAGMENTS = auto()
    FAULT_NESTING = auto()
    FAULT_CROWDED = auto()
    WINDOWS_FOLDED_PACKETS = auto()
    WINDOWS_DROPPED_PACKETS = auto()
    WINDOWS_DROPPED_OPERATIONS = auto()


# A fault is something below the application that may hide a command. It is also a MALFORMED
# operation, whose function is this plus its counter.
FAULT_FUNCTIONS = 0xFF00

FIRST_OF_APPS = len(Count)
NAMES = [count.name.lower() for count in Count]
NAMES += [f"{app}_{what}" for app in _DECODED for what in _OF_APP]


def new_counters() -> Array:
    return np.zeros(len(NAMES), np.int64)


def nested(counters: Array) -> dict[str, Any]:
    report: dict[str, Any] = {}
    for count, full_name in enumerate(NAMES):
        group, _, name = full_name.partition("_")
        holder = report.setdefault(group, {}) if name else report
        holder[name or group] = int(counters[count])
    return report
