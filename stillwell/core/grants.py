"""What an accepted incident adds to the baseline. Each grant is one entry, and only ever widens."""

from collections.abc import Callable, Iterable
from typing import Any

from stillwell.core.entries import format_spans, parse_spans

Entry = dict[str, Any]
Grant = tuple[str, Entry]  # a list of the baseline, and an entry for it

_POINT = ("server", "port", "unit", "space", "address")
_KEYS = {
    "hosts": ("address",),
    "conversations": ("client", "server", "protocol", "port"),
    "operations": ("client", "server", "port", "unit", "action", "function", "space"),
    "signals": _POINT,
    "tolerances": ("measure", "client", *_POINT, "name", "device"),
}
SECTIONS = tuple(_KEYS)


def _unless_unset(pick: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda old, new: None if old is None else pick(old, new)


_WIDER: dict[str, Callable[[Any, Any], Any]] = {
    "macs": lambda old, new: list(dict.fromkeys([*old, *new])),
    "addresses": lambda old, new: format_spans(parse_spans(old) + parse_spans(new)),
    "low": _unless_unset(min),
    "high": _unless_unset(max),
    "app": lambda old, new: old or new,
    **dict.fromkeys(("max_packets_per_s", "up_to", "malformed", "faults", "may_be_silent"), max),
}


def identity(section: str, entry: Entry) -> str:
    if section == "signals" and not entry.get("server"):
        return f"signals {entry['name'].casefold()}"
    return " ".join([section, *(str(entry.get(name)) for name in _KEYS[section])]).lower()


def widened(old: Entry, new: Entry) -> Entry:
    return (
        new
        | old
        | {
            name: _WIDER[name](old[name], new[name])
            for name in _WIDER
            if name in old and name in new
        }
    )


def gather(grants: Iterable[Grant], into: dict[str, Grant]) -> None:
    for section, entry in grants:
        key = identity(section, entry)
        into[key] = (section, widened(into[key][1], entry) if key in into else entry)
