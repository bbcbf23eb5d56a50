"""The open incidents, indexed so that a flag is compared with just a few of them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from stillwell.alerts.open_incident import ANY, RELAYING, Incident, Key
from stillwell.core.addresses import MANY
from stillwell.detectors.contract import Subject
from stillwell.detectors.kinds import KINDS, Scope

MAX_ALIKE = 3  # open incidents that differ in one part of the key, before the rest share one
MAX_OPEN = 1024


class Register:
    def __init__(self, incidents: Iterable[Incident] = ()) -> None:
        self.by_key: dict[Key, Incident] = {}
        self._in_order: list[Incident] = []
        # Places in that order.
        self._by_actor, self._by_target = (defaultdict[int, list[int]](list) for _ in range(2))
        self._relaying: list[int] = []
        for incident in incidents:
            self.add(incident)

    def add(self, incident: Incident) -> Incident:
        key, place = incident.key, len(self._in_order)
        self.by_key[key] = incident
        self._in_order.append(incident)
        self._by_actor[key.actor].append(place)
        self._by_target[key.target].append(place)
        self._relaying += [place] * (key.kind in RELAYING)
        return incident

    def still_open(self, second: int, quiet_s: int) -> "Register":
        kept = [one for one in self._in_order if abs(second - one.last_second) <= quiet_s]
        return self if len(kept) == len(self._in_order) else Register(kept)

    def near(self, subject: Subject, hosts: set[int]) -> Sequence[Incident]:
        """All that might explain a flag which involves `hosts`, oldest first."""
        if not KINDS[subject.kind].scope.has_actor:
            return [one for one in self._in_order if not hosts.isdisjoint(one.hosts)]
        places = {*self._by_actor.get(subject.actor, ()), *self._relaying}
        places.update(
            self._by_actor.get(subject.target, ()), self._by_target.get(subject.target, ())
        )
        return [self._in_order[place] for place in sorted(places)]

    def widened(self, key: Key) -> Key:
        """A key that stops one sweep or flood from opening incident after incident."""
        if len(self.by_key) >= MAX_OPEN:
            return Key(key.kind, MANY, MANY)
        same_target = self._keys(self._by_target.get(key.target, ()), key.kind)
        if sum(other[:4] == key[:4] for other in same_target) >= MAX_ALIKE:
            return key._replace(space=ANY, address=ANY)
        if len({other.actor for other in same_target}) >= MAX_ALIKE:
            return Key(key.kind, MANY, key.target)
        is_command = KINDS[key.kind].scope is Scope.POINT
        if (
            not is_command
            and len(self._keys(self._by_actor.get(key.actor, ()), key.kind)) >= MAX_ALIKE
        ):
            return Key(key.kind, key.actor, MANY)
        return key

    def _keys(self, places: Iterable[int], kind: int) -> list[Key]:
        keys = [self._in_order[place].key for place in places]
        return [key for key in keys if key.kind == kind]
