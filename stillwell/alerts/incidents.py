"""Flags grouped into incidents, so that one attack is one thing to deal with."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter

from stillwell.alerts.mutes import Mutes
from stillwell.core.addresses import MANY, NOBODY
from stillwell.core.batches import Array
from stillwell.core.decisions import standing
from stillwell.core.grants import Grant, gather
from stillwell.core.state import Stateful
from stillwell.core.tables import MISSING
from stillwell.detectors import kinds
from stillwell.detectors.combine import Flag
from stillwell.detectors.contract import Reason, Subject
from stillwell.detectors.grants import TOO_BROAD
from stillwell.detectors.kinds import KINDS, Scope
from stillwell.features.extractor import Extractor

DEFAULT_QUIET_S, MIN_QUIET_WINDOWS = 60, 5
MAX_ALIKE = 3  # open incidents that differ in one part of the key, before the rest share one
MAX_OPEN = 1024
MAX_HOSTS = 1024
MAX_GRANTS = 64
_MAX_REMEMBERED = 1024
_UNRATED = 4  # the severity of an incident before its first flag
_ANY = -2  # in a key: whichever unit or address


class Key(NamedTuple):
    kind: int
    actor: int
    target: int
    unit: int = _ANY
    space: int = _ANY
    address: int = _ANY


@dataclass
class Incident:
    id: str
    key: Key
    severity: int
    last_second: int
    hosts: set[int]
    detectors: list[str]
    opened_second: int
    grants: dict[str, Grant] = field(default_factory=dict)  # all that would make it normal
    granted: dict[object, float] = field(default_factory=dict)  # the top score of each such flag
    muted: Subject | None = None  # a flag that was kept quiet, if none has alerted since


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
        self._extractor, self._open = extractor, dict[Key, Incident]()
        self.mutes = Mutes(extractor.known.baseline.mutes if extractor else ())
        decisions = standing(extractor.known.baseline.decisions) if extractor else []
        self._accepted = {one.incident for one in decisions if one.action == "accept"}
        self.touched: dict[str, Incident] = {}  # by the last `add`

    def add(self, flags: Sequence[Flag], seconds: Array) -> Iterator[Alert]:
        """`flags` come in window order, and `seconds` says when each window starts."""
        self.touched = {}
        for window, group in groupby(flags, lambda flag: flag.window):
            now = int(seconds[window])
            self._open = {
                key: incident
                for key, incident in self._open.items()
                if abs(now - incident.last_second) <= self.quiet_s
            }
            news: dict[str, tuple[Incident, Flag]] = {}
            for flag in group:
                incident = self._incident_for(flag, now)
                if self._is_news(incident, flag):
                    news[incident.id] = (incident, flag)
                incident.last_second, self.touched[incident.id] = now, incident
                if flag.detector not in incident.detectors:
                    incident.detectors.append(flag.detector)
                self._note_grants(incident, flag)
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
            is_its_own = _key(subject) == incident.key and subject.severity <= incident.severity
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
        is_same = subject.target == muted.target or _is_echo(incident, subject)
        return is_same and self.mutes.hide(muted._replace(ts_ns=subject.ts_ns))

    def _note_grants(self, incident: Incident, flag: Flag) -> None:
        """Once a rule is granted, the models no longer see its packets, and need no grant."""
        grants = incident.grants
        if (
            self._extractor
            and not _is_echo(incident, flag.subject)
            and TOO_BROAD[0] not in grants
            and _is_novel(incident, flag)
        ):
            found = list(flag.grants(self._extractor))
            if TOO_BROAD not in found:
                gather(found, grants)
            if TOO_BROAD in found or len(grants) > MAX_GRANTS:
                incident.grants = {TOO_BROAD[0]: TOO_BROAD}

    def _incident_for(self, flag: Flag, now: int) -> Incident:
        key = _key(flag.subject)
        incident = self._open.get(key) or self._explanation(flag, key)
        if incident is None:
            key = self._widen(key)
            name = repr((KINDS[key.kind].signature_id, *key[1:], now)).encode()
            fresh = Incident(
                hashlib.sha256(name).hexdigest()[:8], key, _UNRATED, now, set(), [], now
            )
            incident = self._open.setdefault(key, fresh)
        if incident.key.kind == key.kind and len(incident.hosts) < MAX_HOSTS:
            incident.hosts |= _hosts(flag.subject)
        return incident

    def _explanation(self, flag: Flag, key: Key) -> Incident | None:
        kind = KINDS[key.kind]
        hosts = _hosts(flag.subject).union(flag.related())
        for incident in self._open.values():
            outranks = incident.key.kind <= key.kind or kind.is_model
            is_as_grave = incident.severity <= flag.subject.severity
            if outranks and is_as_grave and _explains(incident, flag.subject, hosts):
                is_hidden = self.mutes.hide(flag.subject) or self._is_covered(
                    incident, flag.subject
                )
                if is_hidden or not incident.muted:
                    return incident
        return None

    def _widen(self, key: Key) -> Key:
        """A key that stops one sweep or flood from opening incident after incident."""
        if len(self._open) >= MAX_OPEN:
            return Key(key.kind, MANY, MANY)
        alike = [other for other in self._open if other.kind == key.kind]
        if sum(other[:4] == key[:4] for other in alike) >= MAX_ALIKE:
            return key._replace(space=_ANY, address=_ANY)
        if len({other.actor for other in alike if other.target == key.target}) >= MAX_ALIKE:
            return Key(key.kind, MANY, key.target)
        is_command = KINDS[key.kind].scope is Scope.POINT
        if not is_command and sum(other.actor == key.actor for other in alike) >= MAX_ALIKE:
            return Key(key.kind, key.actor, MANY)
        return key

    def snapshot(self) -> dict[str, Array]:
        text = json.dumps(
            [vars(incident) | {"granted": {}} for incident in self._open.values()], default=sorted
        )
        return {"open": np.array(text)}

    def restore(self, state: Mapping[str, Array]) -> None:
        """An incident that has been accepted is over, so that `undo` raises it anew."""
        saved = _saved_incidents().validate_python(json.loads(str(state["open"])))
        self._open = {one.key: one for one in saved if one.id not in self._accepted}


@cache
def _saved_incidents() -> TypeAdapter[list[Incident]]:
    return TypeAdapter(list[Incident])


def _is_echo(incident: Incident, subject: Subject) -> bool:
    """A model's flag on the traffic that a rule has reported."""
    kind = KINDS[subject.kind]
    return (
        kind.is_model and kind.scope is not Scope.PROCESS and not KINDS[incident.key.kind].is_model
    )


def _is_novel(incident: Incident, flag: Flag) -> bool:
    """Most flags repeat the last window's, and would be granted the same again."""
    key = (flag.scores.measure, flag.signal, flag.subject._replace(ts_ns=0, client_port=0))
    score = flag.scores.score[flag.item]
    if score <= incident.granted.get(key, -np.inf) and flag.subject.kind not in kinds.OF_AMOUNT:
        return False
    if len(incident.granted) > _MAX_REMEMBERED:
        incident.granted.clear()
    incident.granted[key] = score
    return True


def _key(subject: Subject) -> Key:
    kind, actor, target = subject.kind, subject.actor, subject.target
    match KINDS[kind].scope:
        case Scope.POINT:
            return Key(kind, actor, target, subject.unit, subject.space, subject.address)
        case Scope.PAIR:
            return Key(kind, actor, target)
        case Scope.ACTOR:
            return Key(kind, actor, MANY)
        case _:
            return Key(kind, NOBODY, target, subject.unit)


def _hosts(subject: Subject) -> set[int]:
    if not KINDS[subject.kind].scope.has_actor:
        return {subject.target}
    return {subject.actor, subject.target} - {NOBODY, MANY}


def _explains(incident: Incident, subject: Subject, hosts: set[int]) -> bool:
    """Whether a flag, which involves `hosts`, tells nothing that an open incident does not."""
    kind, key = KINDS[subject.kind], incident.key
    is_nearby = not hosts.isdisjoint(incident.hosts)
    if kind.scope is Scope.DEVICE:
        return is_nearby
    if kind.scope is Scope.PROCESS:
        return is_nearby and (
            key.kind in kinds.ALTERS_PROCESS or KINDS[key.kind].scope is kind.scope
        )
    is_crowd = MANY in (key.actor, subject.actor) and key.target == subject.target
    same_actor = key.actor == subject.actor != NOBODY or is_crowd
    same_pair = same_actor and key.target in (subject.target, MANY)
    if kind.scope is Scope.POINT:
        # A command joins only another report of itself. The models do not see its address.
        same_point = (key.unit, key.space, key.address) == _key(subject)[3:] or kind.is_model
        return KINDS[key.kind].scope is Scope.POINT and same_pair and same_point
    if same_pair or (same_actor and kind.scope is Scope.ACTOR):
        return True
    is_reply = (key.actor, key.target) == (subject.target, subject.actor)
    is_relayed = key.kind in (kinds.SPOOF, kinds.LIKE_MITM) and is_nearby
    return (kind.is_model or subject.kind == kinds.UPKEEP) and (is_reply or is_relayed)
