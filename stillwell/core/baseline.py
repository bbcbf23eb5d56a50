"""`baseline.yaml`: what is normal at a plant, in a form that its operators can read and edit."""

import textwrap
from collections.abc import Iterable
from typing import Any

import yaml
from pydantic import Field

from stillwell.core.decisions import Decision, Mute, standing
from stillwell.core.documents import Items, Strict
from stillwell.core.entries import (
    Address,
    Conversation,
    Host,
    Operation,
    Seconds,
    Signal,
    Tolerance,
)
from stillwell.core.grants import SECTIONS, identity, widened

MAX_ENTRIES, MAX_PAIRS = 200_000, 4096


class Baseline(Strict):
    quiet_after_s: Seconds | None = None
    hosts: Items[Host] = Field(max_length=MAX_ENTRIES)
    conversations: Items[Conversation] = Field(max_length=MAX_ENTRIES)
    operations: Items[Operation] = Field(default_factory=list)
    signals: Items[Signal] = Field(default_factory=list, max_length=MAX_ENTRIES)
    tolerances: Items[Tolerance] = Field(default_factory=list)
    redundant: Items[tuple[Address, Address]] = Field(default_factory=list, max_length=MAX_PAIRS)
    decisions: Items[Decision] = Field(default_factory=list)

    @property
    def mutes(self) -> list[Mute]:
        return [decision.mute for decision in standing(self.decisions) if decision.mute]

    def decided(self) -> "Baseline":
        """With what its standing decisions grant. Granted operations come after all the others."""
        decisions = standing(self.decisions)
        lists: dict[str, list[Any]] = {name: list(getattr(self, name)) for name in SECTIONS}
        for section, entries in lists.items():
            granted = [entry for decision in decisions for entry in getattr(decision, section)]
            if section == "operations":
                entries += granted
            elif granted:
                _widen(section, entries, granted)
        redundant = self.redundant + [decision.pair for decision in decisions if decision.pair]
        return self.model_copy(update=lists | {"redundant": redundant})

    def to_yaml(self) -> str:
        """One entry a line, so that a change is a one-line diff."""
        lines = [
            "# What is normal at this plant. Edit it freely: a running sensor reads it again.\n"
        ]
        for name in type(self).model_fields:
            value, comment = getattr(self, name), _COMMENTS.get(name, "")
            if value or (comment and isinstance(value, list)):
                lines += ["\n", *(f"# {line}\n" for line in comment.splitlines())]
                if isinstance(value, list) and value:
                    lines += [f"{name}:\n", textwrap.indent(as_items(value), "  ")]
                else:
                    lines.append(f"{name}: {value}\n")
        return "".join(lines)


def _widen(section: str, entries: list[Any], granted: list[Any]) -> None:
    """A signal with no entry has no range, so there is none to widen."""
    places = {identity(section, entry.model_dump()): at for at, entry in enumerate(entries)}
    for entry in granted:
        key, given = identity(section, entry.model_dump()), entry.model_dump(exclude_unset=True)
        if key in places:
            old = entries[places[key]]
            entries[places[key]] = old.model_copy(update=widened(old.model_dump(), given))
        elif section != "signals":
            places[key] = len(entries)
            entries.append(entry)


def as_items(entries: Iterable[Any]) -> str:
    """The lines of a YAML list. A decision takes several, and anything else one."""
    return "".join(f"- {_item(entry)}\n" for entry in entries)


def _item(entry: Any) -> str:
    if not isinstance(entry, Decision):
        return one_line(
            entry.model_dump(exclude_defaults=True) if isinstance(entry, Strict) else entry
        )
    lines = []
    for name, value in entry.model_dump(mode="json", exclude_unset=True).items():
        if value and name in SECTIONS:
            lines += [f"{name}:", *(f"  - {one_line(granted)}" for granted in value)]
        elif value:
            lines.append(one_line({name: value})[1:-1])
    return "\n  ".join(lines)


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def represent_data(self, data: Any) -> Any:
        if isinstance(data, str) and not data.isprintable():  # or a line break would stay one
            return self.represent_scalar("tag:yaml.org,2002:str", data, '"')
        return super().represent_data(data)


def one_line(value: Any) -> str:
    options: dict[str, Any] = {
        "default_flow_style": True,
        "sort_keys": False,
        "allow_unicode": True,
    }
    return yaml.dump(value, Dumper=_Dumper, width=1 << 20, **options).strip()


_COMMENTS = {
    "quiet_after_s": "With no packet at all for this long, the mirror is reported dead.",
    "hosts": "Each host, and the MAC addresses that it may use.",
    "conversations": (
        "Who talks to whom. `port: high` is any port from 1024 up. A polled server that has not\n"
        "answered for `silent_after_s` is reported. `malformed: true` tolerates bad messages, "
        "and `faults: true` retransmissions or fragments that may hide one."
    ),
    "operations": (
        "Who reads and writes what. `settled: false` marks writes that were too few to learn all\n"
        "their addresses from: a write to another address that the client polls is only recorded."
    ),
    "signals": "Each signal's name, and the values that it may hold or be given, margin included.",
    "redundant": "Pairs of hosts, such as [192.0.2.1, 192.0.2.2], that stand in for each other.",
    "decisions": "What `accept`, `mute`, `pair` and `undo` have added to all the above, and why.",
}
