"""Whether the mirror shows both directions of the polling.

TCP sends no new message until the last is acknowledged. So when new ones keep coming and nothing
goes the other way, the other way is hidden from us, and no device is at fault.
"""

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.state import Stateful
from stillwell.core.terms import NO_ACTION, TCP
from stillwell.features.known import Known
from stillwell.features.windows import Windows


class Directions(Stateful):
    STATE = ("_carried",)

    def __init__(self, known: Known) -> None:
        self._ports = np.unique(known.conversations["port"][known.conversations["app"] > 0])
        self._carried = np.zeros(2, np.int64)

    def one_way(self, windows: Windows, is_restart: Array) -> Array:
        """For a window with messages one way only, how many such there have been; else 0."""
        keys, cells = windows.rows
        is_polling = (keys["protocol"] == TCP) & np.isin(keys["port"], self._ports)
        # For each window and direction, counts of other packets, bare ones, and messages.
        sort = 3 * keys["to_server"] + is_polling * (1 + (keys["action"] != NO_ACTION))
        counts = np.bincount(6 * cells["window"] + sort[cells["key"]], minlength=6 * len(windows))
        _, bare, messages = counts.reshape(-1, 2, 3).transpose(2, 0, 1)
        is_answered = (bare + messages > 0)[:, ::-1] | is_restart[:, None]
        is_lopsided = (messages > 0) & ~is_answered
        total = self._carried + np.cumsum(is_lopsided, axis=0)
        run = total - np.maximum.accumulate(total * is_answered)
        self._carried[:] = run[-1]
        return (run * is_lopsided).max(axis=1)
