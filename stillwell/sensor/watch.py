"""What a running sensor does whatever its source: outputs, heartbeat, health and signals."""

import os
import signal
import socket
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from stillwell.alerts.eve import TIME_FORMAT
from stillwell.alerts.outputs import Document, Outlet, Output
from stillwell.core.batches import Array, Loss
from stillwell.core.counters import Count, new_counters
from stillwell.core.errors import StillwellError
from stillwell.detectors import kinds
from stillwell.detectors.kinds import KINDS
from stillwell.detectors.phrases import counted
from stillwell.sensor.keeper import Keeper
from stillwell.sensor.settings import Settings
from stillwell.sensor.troubles import Troubles

CLOSING_S = 10  # that each output is given to finish
STORE_BACKLOG = 5000  # changes, of which some hold a pcap
STATES_BACKLOG = 3600  # messages, about one a second
_PATIENT_LAGS = 3  # times `max_lag_s` for which a lag must last: catching up is no trouble


class Duty(ABC):
    """A source, and whatever judges it."""

    lag_s, is_done = 0.0, False

    @abstractmethod
    def step(self) -> None:
        """Do what is due, and wait a fraction of a second if nothing is."""

    @abstractmethod
    def reload(self) -> None: ...

    @abstractmethod
    def finish(self) -> None: ...


class Signals:
    def __init__(self) -> None:
        self.is_stopping = self.wants_reload = False
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "is_stopping", True))
        if hasattr(signal, "SIGHUP"):
            signal.signal(signal.SIGHUP, lambda *_: setattr(self, "wants_reload", True))


class Watch:
    """`states` takes the device states that an edge sensor sends to the centre."""

    def __init__(
        self,
        settings: Settings,
        outputs: Sequence[Output],
        states: Output | None,
        say: Callable[[str], None],
        store: Output | None = None,
    ) -> None:
        self.settings, self.say = settings, say
        self._for_alerts = [Outlet(output) for output in outputs]
        self.states = Outlet(states, STATES_BACKLOG) if states else None
        self.outlets = self._for_alerts + ([self.states] if self.states else [])
        self._store = Outlet(store, STORE_BACKLOG) if store else None  # no offset waits for it
        self.tended = self.outlets + ([self._store] if self._store else [])
        self.troubles = Troubles(settings.incident_quiet_s, self._announce)
        self.counters = defaultdict[str, Array](new_counters)  # by sensor
        self.alerts, self.skipped = Counter[tuple[str, int]](), 0  # by sensor and severity
        self.judged_until_s: dict[str, int] = {}
        self.lag_s, self.is_learning = 0.0, False
        self._started = self._last_beat = self._last_timely = time.monotonic()

    def emit(self, records: list[Document]) -> None:
        self.alerts.update((r["host"], r["alert"]["severity"]) for r in records if "alert" in r)
        for outlet in self._for_alerts if records else ():
            outlet.put(records)

    def keeper(self, sensor: str, has_packets: bool) -> Keeper | None:
        def troubles() -> list[str]:
            names = (sensor, self.settings.sensor)
            return [
                KINDS[kind].signature for kind, host, _ in self.troubles.current() if host in names
            ]

        keeps_packets = has_packets and self.settings.evidence_mb > 0
        return Keeper(sensor, self._store.put, keeps_packets, troubles) if self._store else None

    def trouble(self, kind: int, observed: str, expected: str, about: str = "") -> None:
        self.troubles.report(kind, self.settings.sensor, observed, expected, about)

    def dropped(self, sensor: str, loss: Loss) -> None:
        observed = f"{counted(loss.packets, 'packet')} dropped before the sensor could read them"
        expected = "none; raise `buffer_mb`, or narrow the capture's `filter`"
        self.troubles.report(kinds.DROPS, sensor, observed, expected)

    def kept_model(self, sensor: str, cause: str) -> None:
        observed = f"kept the model that was running, because {cause}"
        self.troubles.report(kinds.NO_MODEL, sensor, observed, "a model that loads")

    def run(self, duty: Duty, signals: Signals) -> None:
        _tell_systemd("READY=1")
        while not signals.is_stopping and not duty.is_done:
            duty.step()
            self.lag_s = duty.lag_s
            self._keep_house()
            if signals.wants_reload:
                signals.wants_reload = False
                for outlet in self.outlets:
                    outlet.reopen()
                duty.reload()
        duty.finish()

    @contextmanager
    def busy(self) -> Iterator[None]:
        """The heartbeat goes on through one long job, which SIGTERM ends at once."""
        is_over, handler = threading.Event(), signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))

        def keep_house() -> None:
            while not is_over.wait(1):
                self._keep_house()

        thread = threading.Thread(target=keep_house)
        thread.start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()
            signal.signal(signal.SIGTERM, handler)

    def close(self) -> None:
        lost = {outlet: outlet.close(CLOSING_S) for outlet in self.tended}
        for outlet in (outlet for outlet in lost if lost[outlet] and outlet is not self.states):
            cause = outlet.problem or "it was too slow"
            raise StillwellError(f"{outlet.name} missed {counted(lost[outlet], 'record')}: {cause}")

    def _announce(self, record: Document) -> None:
        alert = record["alert"]
        self.say(f"warning: {alert['signature']}: {alert['metadata']['observed'][0]}")
        self.emit([record])
        if self._store:
            now_s, name = int(time.time()), alert["metadata"]["incident"][0]
            times = {
                "opened_s": now_s,
                "last_s": now_s,
                "open_until_s": now_s + self.settings.incident_quiet_s,
            }
            self._store.put(
                [{"sensor": record["host"], "incident": name, "record": record} | times]
            )

    def _keep_house(self) -> None:
        now, settings = time.monotonic(), self.settings
        _tell_systemd("WATCHDOG=1")
        for outlet in self.tended:
            if problem := outlet.problem or (outlet.is_stuck and "it takes nothing"):
                waiting = f"{counted(len(outlet.backlog), 'record')} waiting"
                observed = f"{outlet.name} is failing, with {waiting}: {problem}"
                self.trouble(kinds.OUTPUT_FAILING, observed, "a working output", outlet.name)
        if self.lag_s <= settings.max_lag_s:
            self._last_timely = now
        elif now - self._last_timely > _PATIENT_LAGS * settings.max_lag_s:
            expected = f"at most {settings.max_lag_s:g} s; give it a faster core, or less traffic"
            self.trouble(kinds.LAG, f"the sensor is {self.lag_s:,.0f} s behind", expected)
        if settings.heartbeat_s and now - self._last_beat >= settings.heartbeat_s:
            self._last_beat, beat = now, self._heartbeat(now)
            for outlet in (outlet for outlet in self._for_alerts if not outlet.problem):
                outlet.put([beat])

    def _heartbeat(self, now: float) -> Document:
        """Suricata's `stats` record, with the fields that mean the same here."""
        total = sum(self.counters.values(), new_counters()).tolist()
        packets, dropped = total[Count.PACKETS], total[Count.CAPTURE_DROPPED]
        return {
            "timestamp": datetime.now(UTC).strftime(TIME_FORMAT),
            "event_type": "stats",
            "host": self.settings.sensor,
            "stats": {
                "uptime": int(now - self._started),
                "capture": {"kernel_packets": packets + dropped, "kernel_drops": dropped},
                "decoder": {"pkts": packets, "invalid": total[Count.CAPTURE_UNDECODABLE]},
                "detect": {"alert": self.alerts.total()},
            },
        }


def _tell_systemd(news: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.sendto(news.encode(), socket.MSG_DONTWAIT, address.replace("@", "\0", 1))
