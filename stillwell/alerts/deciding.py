"""Making a decision: one entry added to `baseline.yaml`, whole or not at all."""

import getpass
import json
import os
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from stillwell.alerts.mutes import device_id
from stillwell.alerts.outputs import Document
from stillwell.core.addresses import FAMILY, MAC, NAMED, host_id
from stillwell.core.baseline import Baseline, as_items
from stillwell.core.decisions import Decision, standing
from stillwell.core.disk import locked, replace_file
from stillwell.core.documents import first_problem, parse_yaml
from stillwell.core.editing import read_text, with_entries
from stillwell.core.errors import StillwellError
from stillwell.core.grants import SECTIONS
from stillwell.core.model import BASELINE, Model
from stillwell.detectors.kinds import KINDS, Scope
from stillwell.detectors.soundness import load_model
from stillwell.features.layout import Layout

_ROAMING = {kind.signature_id for kind in KINDS if kind.scope is Scope.ACTOR}
MAX_MUTE = timedelta(days=366)


class Case(NamedTuple):
    """An incident, from the store or from its EVE record."""

    record: Document
    grants: Sequence[str]

    def told(self, name: str) -> str:
        return self.record["alert"]["metadata"].get(name, [""])[0]

    @property
    def device(self) -> str:
        return self.record.get("dest_ip") or self.told("device")

    @property
    def muted_on(self) -> str:
        """Its device; or the host at work, where that roams from one device to the next."""
        alert = self.record["alert"]
        is_roaming = alert["signature_id"] in _ROAMING and alert["severity"] > 1
        return (is_roaming and self.record.get("src_ip")) or self.device

    @property
    def is_placed(self) -> bool:
        """Whether its record says where to mute it. The sensor's own health is of no device."""
        return bool(self.muted_on) or "health" in self.record["alert"]["metadata"]["detectors"]

    @property
    def facts(self) -> Document:
        about = f"{self.record['alert']['signature']}: {self.told('observed')}"
        return {"incident": self.told("incident"), "about": about[:500]}


class Decider:
    def __init__(self, folder: Path, by: str | None, why: str, is_trial: bool = False) -> None:
        self._folder, self._is_trial = folder, is_trial
        self._who = {"by": by or os.environ.get("SUDO_USER") or getpass.getuser(), "why": why}

    def accept(self, case: Case) -> Decision:
        if not case.grants:
            raise StillwellError(
                f"incident {case.told('incident')} has nothing narrow to accept: it is a scan, a "
                "crowd, the sensor's own health or from an older release; it can be muted"
            )
        lists: dict[str, list[Any]] = {}
        for line in case.grants:
            section, _, entry = line.partition(": ")
            try:
                lists.setdefault(SECTIONS[SECTIONS.index(section)], []).append(json.loads(entry))
            except (ValueError, RecursionError):
                raise StillwellError(f"`{line[:60]}` is no entry of a baseline") from None

        def fields(model: Model) -> Document:
            for earlier in standing(model.baseline.decisions):
                if _are_within(lists, earlier):
                    raise StillwellError(f"decision {earlier.number} has accepted that already")
            return case.facts | lists

        return self._decide("accept", fields)

    def mute(self, until: datetime, case: Case | None, device: str, is_of_kind: bool) -> Decision:
        """It starts with its incident, if it has one, or else now."""
        now = _now()
        since = min(datetime.fromisoformat(case.record["timestamp"]), now) if case else now
        if not since < until <= now + MAX_MUTE:
            raise StillwellError(
                f"a mute must end after {since:%Y-%m-%d %H:%M} UTC, and within a year"
            )
        mute: Document = {"since": since.replace(microsecond=0), "until": until}
        if case and is_of_kind:
            mute |= {name: case.record["alert"][name] for name in ("signature_id", "severity")}

        def fields(model: Model) -> Document:
            groups = map(device_id, model.part(Layout).groups.tolist())
            if device and device_id(device) & FAMILY == NAMED and device_id(device) not in groups:
                raise StillwellError(
                    f"`{device}` is no address, and no group of the model's signals"
                )
            hosts = model.baseline.decided().hosts if device else []
            owners = [h.address for h in hosts if device_id(device) in map(host_id, h.macs)]
            if len(owners) > 1:
                raise StillwellError(f"{device} serves several hosts; name one by its address")
            where = {"device": (owners or [device])[0]} if device else {}
            return (case.facts if case else {}) | {"mute": mute | where}

        return self._decide("mute", fields)

    def pair(self, first: str, second: str) -> Decision:
        """The second may be a MAC address, for two boxes that share one IP address."""

        def fields(model: Model) -> Document:
            try:
                ids = [host_id(first), host_id(second)]
            except ValueError as error:
                raise StillwellError(str(error)) from None
            baseline = model.baseline.decided()
            if ids[0] == ids[1] or ids[0] not in (host_id(host.address) for host in baseline.hosts):
                raise StillwellError("name a host of the baseline first, and then its partner")
            if ids[1] & FAMILY == MAC:
                return {"hosts": [{"address": first, "macs": [second]}]}
            for pair in (pair for pair in baseline.redundant if set(map(host_id, pair)) & set(ids)):
                raise StillwellError(f"{pair[0]} and {pair[1]} are a pair already")
            return {"pair": [first, second]}

        return self._decide("pair", fields)

    def undo(self, which: str | None) -> Decision:
        """A decision by its number or its incident, or else the latest."""

        def fields(model: Model) -> Document:
            for one in reversed(standing(model.baseline.decisions)):
                if which is None or which.lower() in (str(one.number), one.incident):
                    about = f"{one.action} {one.about or ''}".strip()
                    return {"undoes": one.number, "incident": one.incident, "about": about}
            named = f" `{which}`" * (which is not None)
            raise StillwellError(f"there is no decision{named} in force; see `stillwell decisions`")

        return self._decide("undo", fields)

    def _decide(self, action: str, fields: Callable[[Model], Document]) -> Decision:
        path = self._folder / BASELINE
        Model.check_exists(self._folder)
        with locked(self._folder):
            model = load_model(self._folder)
            number = max((one.number for one in model.baseline.decisions), default=0) + 1
            head = {"number": number, "action": action, "at": _now()} | self._who
            try:
                decision = Decision.model_validate(head | fields(model))
            except ValidationError as error:
                raise StillwellError(first_problem(error)) from None
            content = with_entries(read_text(path), "decisions", as_items([decision])).encode()
            expected = model.baseline.model_copy(
                update={"decisions": [*model.baseline.decisions, decision]}
            )
            if parse_yaml(content, Baseline, path) != expected:
                raise StillwellError(
                    f"cannot add to {path} as it is laid out; put one entry on a line"
                )
            if not self._is_trial:
                replace_file(path, content)
        return decision


def _are_within(lists: dict[str, list[Any]], earlier: Decision) -> bool:
    granted = list(earlier.grants())
    return all((name, entry) in granted for name, entries in lists.items() for entry in entries)


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)
