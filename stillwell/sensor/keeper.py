"""What one sensor keeps for its operator: incidents, their packets and plots, and its inventory."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stillwell.alerts import evidence, plots
from stillwell.alerts.eve import as_lines
from stillwell.alerts.evidence import Tape
from stillwell.alerts.incidents import Alert
from stillwell.alerts.outputs import Document
from stillwell.alerts.plots import Past
from stillwell.core.addresses import FAMILY, NAMED
from stillwell.core.batches import Array
from stillwell.core.counters import nested, new_counters
from stillwell.core.terms import SECOND_NS
from stillwell.sensor.inventory import Inventory
from stillwell.sensor.judge import Judge, Verdicts

HEALTH_S, INVENTORY_S = 2, 20  # between writes of each


class _Wish(NamedTuple):
    """Something for an incident that has to wait for what comes after it."""

    key: Document
    alert: Alert
    key_ns: int

    @property
    def second(self) -> int:
        return self.alert.subject.ts_ns // SECOND_NS


class Keeper:
    """`put` takes changes for the store. `troubles` lists the open health alerts of a live one."""

    def __init__(
        self,
        name: str,
        put: Callable[[list[Document]], None],
        keeps_packets: bool,
        troubles: Callable[[], list[str]] | None = None,
    ) -> None:
        self._name, self._put, self._troubles = name, put, troubles
        self.tape = Tape() if keeps_packets else None
        self._inventory: Inventory | None = None
        self._pcaps, self._plots = list[_Wish](), list[_Wish]()
        self._now_s, self._due = 0, dict.fromkeys(("health", "inventory"), 0.0)

    def attend(self, judge: Judge, counters: Array | None = None) -> None:
        """Call it first, and again when the model has been swapped."""
        if self._plots:
            self._put(self._draw(self._plots))
        self._past, self._plots, self._judge = Past(judge.extractor), [], judge
        self._counters = new_counters() if counters is None else counters
        self._inventory = self._inventory or Inventory(self._counters, judge.known.book)
        self._inventory.counters, self._inventory.book = self._counters, judge.known.book

    def keep(self, verdicts: Verdicts) -> None:
        assert self._inventory
        self._past.add(verdicts.features)
        self._inventory.add(verdicts.windows)
        self._now_s, changes, fresh = int(verdicts.seconds[-1]), [], []
        for alert, record in verdicts.news:
            key = self._key(alert.incident, verdicts.incidents[alert.incident].opened_second)
            fresh.append(wish := _Wish(key, alert, _key_ns(alert, verdicts)))
            changes.append(
                key | {"record": record, "is_muted": alert.is_muted, "key_ns": wish.key_ns}
            )
        for name, incident in verdicts.incidents.items():
            changes.append(
                self._key(name, incident.opened_second)
                | {"last_s": incident.last_second, "detectors": list(incident.detectors)}
                | {"open_until_s": incident.last_second + self._judge.quiet_s}
                | {"grants": as_lines(list(incident.grants.values()))}
            )
        self._pcaps += [
            one for one in fresh if one.alert.subject.target & FAMILY != NAMED and self.tape
        ]
        span_s = plots.AFTER * self._judge.window_s
        self._plots, ripe = self._split(self._plots + fresh, span_s)
        sketches = self._split(fresh, span_s)[0] if self._troubles else []  # a replay soon has more
        changes += self._draw(ripe + sketches)
        self._pcaps, ripe = self._split(self._pcaps, evidence.AFTER_S)
        self._put(changes + self._cut(ripe) + self._facts())
        self._past.trim()

    def make_room(self) -> None:
        """The tape is about to come round, so what waits for more packets makes do."""
        if self.tape:
            self._put(self._cut(self._pcaps))
            self._pcaps = []
            self.tape.mark()

    def finish(self) -> None:
        self.make_room()
        self._due, self._troubles = dict.fromkeys(self._due, 0.0), None
        self._put(self._draw(self._plots) + self._facts())
        self._plots = []

    def _key(self, incident: str, opened_s: int) -> Document:
        return {"sensor": self._name, "incident": incident, "opened_s": opened_s}

    def _split(self, wishes: list[_Wish], wait_s: int) -> tuple[list[_Wish], list[_Wish]]:
        """Those that must still wait, and those that need not."""
        waiting = [one for one in wishes if 0 <= self._now_s - one.second < wait_s]
        return waiting, [one for one in wishes if not 0 <= self._now_s - one.second < wait_s]

    def _draw(self, wishes: list[_Wish]) -> list[Document]:
        plot = self._past.plot
        return [w.key | {"plot": plot(w.alert.subject, w.alert.signal, w.second)} for w in wishes]

    def _cut(self, wishes: list[_Wish]) -> list[Document]:
        if not (tape := self.tape):
            return []
        pcaps = tape.pcaps([(one.alert.subject, one.key_ns) for one in wishes])
        changes = [one.key | {"evidence": pcap} for one, pcap in zip(wishes, pcaps, strict=True)]
        if self._troubles:  # in a replay, time may step back to what is not judged yet
            tape.forget_before((self._now_s - evidence.BEFORE_S - evidence.AFTER_S) * SECOND_NS)
        return changes

    def _facts(self) -> list[Document]:
        assert self._inventory
        now, facts = time.monotonic(), dict[str, Document]()
        if now >= self._due["health"]:
            self._due["health"] = now + HEALTH_S
            facts["health"] = {
                "now_s": self._now_s,
                "written_s": time.time(),
                "is_running": self._troubles is not None,
                "troubles": self._troubles() if self._troubles else [],
                "detectors": self._judge.detectors,
                "counters": nested(self._counters),
            }
        if now >= self._due["inventory"]:
            age_s = self._inventory.seconds  # a young inventory changes quickly
            self._due["inventory"] = now + min(max(age_s, 1), INVENTORY_S)
            facts["inventory"] = self._inventory.report()
        return [{"sensor": self._name} | facts] if facts else []


def _key_ns(alert: Alert, verdicts: Verdicts) -> int:
    """A flag on a signal has the time of its window. Its packet is the one with that reading."""
    ts_ns = alert.subject.ts_ns
    if alert.signal < 0 or ts_ns % SECOND_NS:
        return ts_ns
    read_s = verdicts.features.readings.second[verdicts.seconds == ts_ns // SECOND_NS, alert.signal]
    return ts_ns if np.isnan(read_s[0]) else int(read_s[0] * SECOND_NS) - 1000  # a float is blunt
