"""Health alerts about the running process. These follow the wall clock, not packet time."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from stillwell.alerts.eve import eve_record
from stillwell.alerts.incidents import Alert
from stillwell.alerts.mutes import Mutes
from stillwell.alerts.outputs import Document
from stillwell.core.addresses import AddressBook
from stillwell.detectors.contract import Reason, Subject, subjects
from stillwell.sensor.health import Health


class Troubles:
    """A trouble alerts once, and is over when it has not been reported for `quiet_s`."""

    def __init__(self, quiet_s: int, emit: Callable[[Document], None]) -> None:
        self._quiet_s, self._emit, self._book = quiet_s, emit, AddressBook()
        self.mutes = defaultdict[str, Mutes](Mutes)  # by sensor
        self._muted = set[tuple[int, str, str]]()  # these alert if they outlast their mutes
        self._last_seen: dict[tuple[int, str, str], float] = {}

    def report(self, kind: int, host: str, observed: str, expected: str, about: str = "") -> None:
        now_ns = time.time_ns()
        subject = Subject(*subjects(kind, np.array([now_ns]))[0].tolist())
        key = (kind, host, about)
        is_due = self.note(kind, host, about) or key in self._muted
        if self.mutes[host].hide(subject):
            self._muted.add(key)
        elif is_due:
            self._muted.discard(key)
            name = hashlib.sha256(repr((kind, host, about, now_ns)).encode()).hexdigest()[:8]
            alert = Alert(name, subject, (Health.name,), Reason(observed, expected))
            self._emit(eve_record(alert, self._book) | {"host": host})

    def note(self, kind: int, host: str, about: str = "") -> bool:
        """Hold a trouble open, with no alert. Returns whether it is new."""
        is_new = (kind, host, about) not in self.current()
        self._last_seen[kind, host, about] = time.monotonic()
        return is_new

    def current(self) -> list[tuple[int, str, str]]:
        oldest = time.monotonic() - self._quiet_s
        return [key for key, at in list(self._last_seen.items()) if at >= oldest]
