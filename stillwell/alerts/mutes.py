"""Which flags an operator has muted, and until when."""

from collections.abc import Sequence
from contextlib import suppress

from stillwell.core.addresses import host_id, name_id
from stillwell.core.decisions import Mute
from stillwell.core.terms import SECOND_NS
from stillwell.detectors.contract import Subject
from stillwell.detectors.kinds import KINDS


def device_id(device: str) -> int:
    with suppress(ValueError):
        return host_id(device)
    return name_id(device)


class Mutes:
    def __init__(self, mutes: Sequence[Mute] = ()) -> None:
        self._mutes = [(mute, mute.device and device_id(mute.device)) for mute in mutes]

    def hide(self, subject: Subject) -> bool:
        return bool(self._mutes) and any(
            _hides(mute, device, subject) for mute, device in self._mutes
        )


def _hides(mute: Mute, device: int | str, subject: Subject) -> bool:
    """A device under maintenance may chatter, but what it does to others still alerts."""
    kind = KINDS[subject.kind]
    is_slight = subject.severity > (1 if mute.signature_id else 2)
    is_actor = kind.scope.has_actor and is_slight
    return (
        mute.signature_id in (None, kind.signature_id)
        and subject.severity >= mute.severity
        and (not device or device == subject.target or (is_actor and device == subject.actor))
        and mute.since.timestamp() <= subject.ts_ns / SECOND_NS < mute.until.timestamp()
    )
