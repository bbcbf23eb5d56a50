"""Which flags an operator has muted, and until when."""

from collections.abc import Sequence
from contextlib import suppress

from stillwell.core.addresses import host_id, name_id
from stillwell.core.decisions import Mute
from stillwell.core.terms import SECOND_NS
from stillwell.detectors.contract import Subject
from stillwell.detectors.kinds import KINDS, Scope


def device_id(device: str) -> int:
    with suppress(ValueError):
        return host_id(device)
    return name_id(device)


class Mutes:
    def __init__(self, mutes: Sequence[Mute] = ()) -> None:
        self._mutes = [
            (
                m.since.timestamp(),
                m.until.timestamp(),
                m.signature_id,
                m.device and device_id(m.device),
            )
            for m in mutes
        ]

    def hide(self, subject: Subject) -> bool:
        """A device under maintenance may chatter, but its commands to others still page someone."""
        kind, now_s = KINDS[subject.kind], subject.ts_ns / SECOND_NS
        is_actor = kind.scope not in (Scope.DEVICE, Scope.PROCESS) and subject.severity > 1
        return any(
            since_s <= now_s < until_s
            and signature_id in (None, kind.signature_id)
            and (not device or device == subject.target or (is_actor and device == subject.actor))
            for since_s, until_s, signature_id, device in self._mutes
        )
