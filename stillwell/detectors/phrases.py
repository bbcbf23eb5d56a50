"""The words of an alert: hosts, devices, operations and packets as an operator would say them."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from stillwell.core.addresses import AddressBook
from stillwell.core.batches import Record
from stillwell.core.spaces import NAME, NO_SPACE, form_of, is_bit, strides
from stillwell.core.terms import (
    ARP,
    CONTROL,
    DAY_S,
    NO_ADDRESS,
    NO_UNIT,
    PROGRAM,
    READ,
    STATE,
    TCP,
    UDP,
    UPLOAD,
    WRITE,
    protocol_name,
)
from stillwell.features.cells import LAST
from stillwell.features.extractor import Extractor, Features
from stillwell.ingest.apps import app_numbered

_MOST_LISTED = 4
_COMMANDS = {
    WRITE: "a write",
    CONTROL: "a restart or mode change",
    PROGRAM: "a change of program or file",
    UPLOAD: "a request for a program or file",
}


def listing(items: Iterable[Any], name: Callable[[Any], str] = str) -> str:
    """
    >>> listing("aab"), listing("abcdefg")
    ('a and b', 'a, b, c, d and 3 more')
    """
    distinct = list(dict.fromkeys(items))
    names = list(map(name, distinct[: _MOST_LISTED + 1]))
    if len(distinct) > len(names):
        names[-1] = f"{len(distinct) - _MOST_LISTED} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if round(count) == 1 else 's'}"


def number(value: float) -> str:
    return np.format_float_positional(
        value + 0.0, 10 if abs(value) >= 1e4 else 7, fractional=False, trim="-"
    )


def rounded(value: float, spread: float, sign: str = "") -> str:
    """To the digits that mean something, given how far off it may be.

    >>> rounded(2.71828, 0.03), rounded(1234.5, 40, "+")
    ('2.72', '+1234')
    """
    return f"{value:{sign}z.{int(np.clip(-np.floor(np.log10(spread)), 0, 9))}f}"


def duration(seconds: float) -> str:
    for unit, size in (("day", DAY_S), ("hour", 3600), ("minute", 60)):
        if seconds >= 5 * size or (seconds >= size and seconds % size == 0):
            return counted(seconds / size, unit)
    return counted(seconds, "second")


def service(protocol: int, port: int) -> str:
    name = protocol_name(protocol).upper()
    return f"{name} port {port}" if protocol in (TCP, UDP) and port > 0 else name


def device(book: AddressBook, key: Record) -> str:
    return book.text(key["server"]) + (f" unit {key['unit']}" if key["unit"] != NO_UNIT else "")


def points(book: AddressBook, space: int, address: int, count: int = 1) -> str:
    name, last = book.space(space), address + count - int(strides(np.array(space)))
    if form_of(space) == NAME:
        if address == 0 and last <= 0:
            return name
        name += " element"
    return f"{name}s {address}-{last}" if last > address else f"{name} {address}"


def signal(extractor: Extractor, number: int) -> str:
    """Such as "Tank 7 (holding register 1 of 192.0.2.20 unit 1)"."""
    key, name = extractor.signals[number], extractor.names[number]
    if key["space"] == NO_SPACE:
        return name
    book = extractor.known.book
    place = f"{points(book, key['space'], key['address'])} of {device(book, key)}"
    return f"{name} ({place})" if name else place


def short_signal(extractor: Extractor, number: int) -> str:
    if number == len(extractor.layout.signals):
        return "the time of day"
    return extractor.names[number] or signal(extractor, number)


def reading(extractor: Extractor, signal: int, amount: float) -> str:
    return value(extractor.signals["space"][signal], amount)


def estimate(extractor: Extractor, signal: int, amount: float, spread: float) -> str:
    """A state is given to the nearest of its steps."""
    traits = extractor.layout.traits[signal]
    if traits["kind"] != STATE:
        return rounded(amount, spread)
    steps = round(
        (np.clip(amount, traits["lowest"], traits["highest"]) - traits["lowest"])
        / traits["resolution"]
    )
    return reading(extractor, signal, traits["lowest"] + steps * traits["resolution"])


def value(space: int, amount: float) -> str:
    return ("on" if amount > 0.5 else "off") if is_bit(space) else number(amount)


def access(features: Features, cell_number: int) -> str:
    """Such as "192.0.2.9 set coil 2 of 192.0.2.20 unit 1 to on"."""
    book, (keys, cells) = features.extractor.known.book, features.windows.accesses
    cell = cells[cell_number]
    key = keys[cell["key"]]
    client, target = book.text(key["client"]), device(book, key)
    app = app_numbered(key["app"])
    deed = app.deeds.get(key["function"])
    how = f"{app.title} {deed}" if deed else f"{app.title} function {key['function']}"
    has_place = bool(key["address"] != NO_ADDRESS)
    place = points(book, key["space"], key["address"], key["count"]) if has_place else ""
    if not has_place or key["action"] not in (READ, WRITE):
        what = _COMMANDS.get(key["action"], "a request")
        return f"{client} sent {what} ({how}{f': {place}' * has_place}) to {target}"
    target, how = f"{place} of {target}", f" ({how})" * bool(deed)
    if key["action"] == READ:
        return f"{client} read {target}"
    if not key["n_values"]:
        return f"{client} changed {target}{how}"
    amounts = features.windows.values[cell["values"] :][: key["n_values"], LAST].astype(float)
    shown = ", ".join(value(key["space"], amount) for amount in amounts[: 2 * _MOST_LISTED])
    shown += ", ..." * (len(amounts) > 2 * _MOST_LISTED)
    return f"{client} set {target} to {shown}{how}"


def conversation(features: Features, cell_number: int) -> str:
    """The conversation of a row cell, within its window."""
    book, standing, sums = features.extractor.known.book, features.standing, features.sums
    key = features.windows.rows.cells["key"][cell_number]
    row = features.windows.rows.keys[key]
    client, server = book.text(standing.client[key]), book.text(standing.server[key])
    if row["protocol"] == ARP and row["to_server"]:
        return f"{client} asked for {server} by ARP"
    if row["protocol"] == ARP:
        return f"{server} sent {client} an ARP reply"
    packets = counted(sums.packets[sums.cells.numbers[cell_number]], "packet")
    return (
        f"{client} talked to {server} on {service(row['protocol'], row['port'])} ({packets} in 1 s)"
    )
