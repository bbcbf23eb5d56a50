"""What operators have decided. The list only grows, so it is also the log."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from stillwell.core.documents import Items, Strict
from stillwell.core.entries import Address, Conversation, Host, Name, Operation, Signal, Tolerance
from stillwell.core.grants import SECTIONS, Grant

Text = Annotated[str, Field(max_length=2000)]
Time = Annotated[
    datetime, AfterValidator(lambda time: time if time.tzinfo else time.replace(tzinfo=UTC))
]


class Mute(Strict):
    """Its times are those of the packets, so a replay hides what the live sensor hid."""

    since: Time
    until: Time
    signature_id: int | None = None
    severity: int = Field(default=1, ge=1, le=3)  # the gravest that it hides
    device: Name = ""  # an address, or the name of a group of signals

    @model_validator(mode="after")
    def _is_bounded(self) -> Self:
        if not self.signature_id and not self.device:
            raise ValueError("expected a `signature_id`, a `device`, or both")
        return self


class Decision(Strict):
    number: int = Field(ge=1)
    action: Literal["accept", "mute", "pair", "undo"]
    by: Text
    at: Time
    why: Text = ""
    incident: Text = ""
    about: Text = ""
    undoes: int | None = None
    mute: Mute | None = None
    pair: tuple[Address, Address] | None = None
    hosts: Items[Host] = Field(default_factory=list)
    conversations: Items[Conversation] = Field(default_factory=list)
    operations: Items[Operation] = Field(default_factory=list)
    signals: Items[Signal] = Field(default_factory=list)
    tolerances: Items[Tolerance] = Field(default_factory=list)

    @property
    def summary(self) -> str:
        if mute := self.mute:
            what = f"signature {mute.signature_id}" if mute.signature_id else "everything"
            until = f"until {mute.until.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
            return f"mute {what}{f' on {mute.device}' * bool(mute.device)} {until}"
        if self.action == "pair":
            ends = self.pair or [end for host in self.hosts for end in (host.address, *host.macs)]
            return f"pair {' and '.join(ends)}"
        return f"undo decision {self.undoes}" if self.undoes else f"accept incident {self.incident}"

    def grants(self) -> Iterator[Grant]:
        for section in SECTIONS:
            yield from ((section, e.model_dump(exclude_unset=True)) for e in getattr(self, section))


def standing(decisions: Sequence[Decision]) -> list[Decision]:
    undone = {decision.undoes for decision in decisions}
    return [one for one in decisions if one.action != "undo" and one.number not in undone]


def in_force(decisions: Sequence[Decision]) -> list[Decision]:
    """Those that stand, less the mutes that have ended."""
    now = datetime.now(UTC)
    return [one for one in standing(decisions) if not one.mute or one.mute.until > now]


def with_fates(decisions: Sequence[Decision]) -> list[tuple[Decision, str]]:
    """Each is "in force", "expired" or "undone"; an undo is none of those."""
    fates = {one.number: "expired" for one in standing(decisions)}
    fates |= {one.number: "in force" for one in in_force(decisions)}
    return [(one, fates.get(one.number, "undone" * (one.action != "undo"))) for one in decisions]
