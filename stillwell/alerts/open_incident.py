"""One open incident: which flags belong to it, and what would make them normal."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from stillwell.core.addresses import MANY, NOBODY
from stillwell.core.grants import Grant, gather
from stillwell.detectors import kinds
from stillwell.detectors.combine import Flag
from stillwell.detectors.contract import Subject
from stillwell.detectors.grants import TOO_BROAD
from stillwell.detectors.kinds import KINDS, Scope
from stillwell.features.extractor import Extractor

MAX_GRANTS = 64
RELAYING = (kinds.SPOOF, kinds.LIKE_MITM)
_MAX_REMEMBERED = 1024
_NO_HOSTS = {NOBODY, MANY}
ANY = -2  # in a key: whichever unit or address


class Key(NamedTuple):
    kind: int
    actor: int
    target: int
    unit: int = ANY
    space: int = ANY
    address: int = ANY

    @classmethod
    def of(cls, subject: Subject) -> "Key":
        kind, actor, target = subject.kind, subject.actor, subject.target
        match KINDS[kind].scope:
            case Scope.POINT:
                return cls(kind, actor, target, subject.unit, subject.space, subject.address)
            case Scope.PAIR:
                return cls(kind, actor, target)
            case Scope.ACTOR:
                return cls(kind, actor, MANY)
            case _:
                return cls(kind, NOBODY, target, subject.unit)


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

    def note_grants(self, flag: Flag, extractor: Extractor) -> None:
        """Once a rule is granted, the models no longer see its packets, and need no grant."""
        if (
            self.is_echoed_by(flag.subject)
            or TOO_BROAD[0] in self.grants
            or not self._is_novel(flag)
        ):
            return
        found = list(flag.grants(extractor))
        if TOO_BROAD not in found:
            gather(found, self.grants)
        if TOO_BROAD in found or len(self.grants) > MAX_GRANTS:
            self.grants = {TOO_BROAD[0]: TOO_BROAD}

    def is_echoed_by(self, subject: Subject) -> bool:
        """A model's flag on the traffic that a rule has reported."""
        kind = KINDS[subject.kind]
        return (
            kind.is_model and kind.scope is not Scope.PROCESS and not KINDS[self.key.kind].is_model
        )

    def _is_novel(self, flag: Flag) -> bool:
        """Most flags repeat the last window's, and would be granted the same again."""
        _, *who, _, port, app, unit, space, address = flag.subject  # but for time and client port
        key = (flag.scores.measure, flag.signal, *who, port, app, unit, space, address)
        score = flag.scores.score[flag.item]
        if score <= self.granted.get(key, -np.inf) and flag.subject.kind not in kinds.OF_AMOUNT:
            return False
        if len(self.granted) > _MAX_REMEMBERED:
            self.granted.clear()
        self.granted[key] = score
        return True

    def explains(self, subject: Subject, hosts: set[int]) -> bool:
        """Whether a flag, which involves `hosts`, tells nothing that this incident does not."""
        kind, key = KINDS[subject.kind], self.key
        is_nearby = not hosts.isdisjoint(self.hosts)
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
            same_point = (key.unit, key.space, key.address) == Key.of(subject)[3:] or kind.is_model
            return KINDS[key.kind].scope is Scope.POINT and same_pair and same_point
        if same_pair or (same_actor and kind.scope is Scope.ACTOR):
            return True
        is_reply = (key.actor, key.target) == (subject.target, subject.actor)
        is_relayed = key.kind in RELAYING and is_nearby
        return (kind.is_model or subject.kind == kinds.UPKEEP) and (is_reply or is_relayed)


def hosts_of(subject: Subject) -> set[int]:
    if not KINDS[subject.kind].scope.has_actor:
        return {subject.target}
    return {subject.actor, subject.target} - _NO_HOSTS
