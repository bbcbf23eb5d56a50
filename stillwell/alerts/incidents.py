"""Flags grouped into incidents, so that one attack is one thing to deal with."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter

from stillwell.alerts.mutes import Mutes
from stillwell.alerts.open_incident import Incident, Key, hosts_of
from stillwell.alerts.register import Register
from stillwell.core.batches import Array
from stillwell.core.decisions import standing
from stillwell.core.grants import Grant
from stillwell.core.state import Stateful
from stillwell.core.tables import MISSING
from stillwell.detectors.combine import Flag
from stillwell.detectors.contract import Reason, Subject
from stillwell.detectors.kinds import KINDS
from stillwell.features.extractor import Extractor

DEFAULT_QUIET_S, MIN_QUIET_WINDOWS = 60, 5
MAX_HOSTS = 1024
_UNRATED = 4  # the severity of an incident before its first flag


class Alert(NamedTuple):
    """An incident as it opens, or as its severity rises."""

    incident: str
    subject: Subject
    detectors: tuple[str, ...]
    reason: Reason
    grants: Sequence[Grant] = ()
    signal: int = MISSING
    is_muted: bool = False


class Incidents(Stateful):
    """Given the `extractor` that the flags came from, it works out their grants too."""

    def __init__(
        self, quiet_s: int = DEFAULT_QUIET_S, window_s: int = 1, extractor: Extractor | None = None
    ) -> None:
        self.quiet_s = max(quiet_s, MIN_QUIET_WINDOWS * window_s)
        self._extractor, self._open = extractor, Register()
        self.mutes = Mutes(extractor.known.baseline.mutes if extractor else ())
        decisions = standing(extractor.known.baseline.decisions) if extractor else []
        self._accepted = {one.incident for one in decisions if one.action == "accept"}
        self.touched: dict[str, Incident] = {}  # by the last `add`

    def add(self, flags: Sequence[Flag], seconds: Array) -> Iterator[Alert]:
        """`flags` come in window order, and `seconds` says when each window starts."""
        self.touched = {}
        for window, group in groupby(flags, lambda flag: flag.window):
            now = int(seconds[window])
            self._open = self._open.still_open(now, self.quiet_s)
            news: dict[str, tuple[Incident, Flag]] = {}
            for flag in group:
                incident = self._incident_for(flag, now)
                if self._is_news(incident, flag):
                    news[incident.id] = (incident, flag)
                incident.last_second, self.touched[incident.id] = now, incident
                if flag.detector not in incident.detectors:
                    incident.detectors.append(flag.detector)
                if self._extractor:
                    incident.note_grants(flag, self._extractor)
            for incident, flag in news.values():
                yield Alert(
                    *(incident.id, flag.subject, tuple(incident.detectors), flag.reason()),
                    *(list(incident.grants.values()), flag.signal, incident.muted is not None),
                )

    def _is_news(self, incident: Incident, flag: Flag) -> bool:
        """A muted incident alerts when its mute ends, or with a flag that it does not cover."""
        subject = flag.subject
        is_muted = self.mutes.hide(subject) or self._is_covered(incident, subject)
        if is_muted and incident.severity != _UNRATED:
            is_its_own = Key.of(subject) == incident.key and subject.severity <= incident.severity
            if is_its_own and self.mutes.hide(subject._replace(target=incident.key.target)):
                incident.muted = incident.muted or subject
            return False
        if subject.severity >= incident.severity and not incident.muted:
            return False
        incident.severity, incident.muted = subject.severity, subject if is_muted else None
        return True

    def _is_covered(self, incident: Incident, subject: Subject) -> bool:
        """Whether a flag only repeats, no more gravely, an incident that is still muted."""
        if not (muted := incident.muted) or subject.severity < incident.severity:
            return False
        is_same = subject.target == muted.target or incident.is_echoed_by(subject)
        return is_same and self.mutes.hide(muted._replace(ts_ns=subject.ts_ns))

    def _incident_for(self, flag: Flag, now: int) -> Incident:
        key = Key.of(flag.subject)
        incident = self._open.by_key.get(key) or self._explanation(flag, key)
        if incident is None:
            key = self._open.widened(key)
            incident = self._open.by_key.get(key) or self._open.add(_opened(key, now))
        if incident.key.kind == key.kind and len(incident.hosts) < MAX_HOSTS:
            incident.hosts |= hosts_of(flag.subject)
        return incident

    def _explanation(self, flag: Flag, key: Key) -> Incident | None:
        kind = KINDS[key.kind]
        hosts = hosts_of(flag.subject).union(flag.related())
        for incident in self._open.near(flag.subject, hosts):
            outranks = incident.key.kind <= key.kind or kind.is_model
            is_as_grave = incident.severity <= flag.subject.severity
            if outranks and is_as_grave and incident.explains(flag.subject, hosts):
                is_hidden = self.mutes.hide(flag.subject) or self._is_covered(
                    incident, flag.subject
                )
                if is_hidden or not incident.muted:
                    return incident
        return None

    def snapshot(self) -> dict[str, Array]:
        text = json.dumps(
            [vars(incident) | {"granted": {}} for incident in self._open.by_key.values()],
            default=sorted,
        )
        return {"open": np.array(text)}

    def restore(self, state: Mapping[str, Array]) -> None:
        """An incident that has been accepted is over, so that `undo` raises it anew."""
        incidents = TypeAdapter(list[Incident]).validate_python(json.loads(str(state["open"])))
        self._open = Register(one for one in incidents if one.id not in self._accepted)


def _opened(key: Key, second: int) -> Incident:
    name = repr((KINDS[key.kind].signature_id, *key[1:], second)).encode()
    return Incident(hashlib.sha256(name).hexdigest()[:8], key, _UNRATED, second, set(), [], second)
