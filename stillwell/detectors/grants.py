"""For each kind of flag, the narrowest entries that would make it normal."""

import math
from collections.abc import Iterator

import numpy as np

from stillwell.core.addresses import FAMILY, MANY, NAMED, NOBODY, is_group_mac, mac_text
from stillwell.core.batches import Array, Record
from stillwell.core.entries import format_spans
from stillwell.core.grants import Entry, Grant
from stillwell.core.tables import fields
from stillwell.core.terms import ACTIONS, APPS, NO_ADDRESS, NO_UNIT, protocol_name
from stillwell.detectors.contract import Subject
from stillwell.detectors.kinds import KINDS
from stillwell.features.extractor import Extractor, Features
from stillwell.features.known import CONVERSATION_KEY, Known

SCORE_MARGIN, RATE_MARGIN, VALUE_MARGIN = 1.25, 1.5, 0.02
TOO_BROAD: Grant = ("refused", {})


def conversation(
    known: Known, client: int, server: int, protocol: int, port: int, **more: object
) -> Grant:
    if MANY in (client, server):
        return TOO_BROAD
    row = known.conversation(*(np.array([one]) for one in (client, server, protocol, port)))[0]
    entry = {
        "client": known.book.text(client),
        "server": known.book.text(server),
        "protocol": protocol_name(protocol),
        "port": known.baseline.conversations[row].port if row >= 0 else int(port),
    }
    return "conversations", entry | more


def host(known: Known, address: int, mac: int) -> Grant:
    macs = [mac_text(mac)] if mac and not is_group_mac(np.array(mac)) else []
    return (
        TOO_BROAD
        if address == MANY
        else ("hosts", {"address": known.book.text(address), "macs": macs})
    )


def of_sum(features: Features, entry: int) -> Iterator[Grant]:
    """One conversation in one window: its rate, and any new host that spoke in it."""
    known, standing, sums = features.extractor.known, features.standing, features.sums
    keys, cells = features.windows.rows
    key, more = sums.key[entry], {}
    if sums.packets[entry] > sums.max_packets[entry]:
        more["max_packets_per_s"] = math.ceil(RATE_MARGIN * sums.packets[entry])
    ends = (standing.client[key], standing.server[key])
    yield conversation(known, *ends, keys["protocol"][key], keys["port"][key], **more)
    first, last = np.searchsorted(cells["window"], [sums.window[entry], sums.window[entry] + 1])
    own = cells["key"][first:last][sums.cells.numbers[first:last] == entry]
    strangers = keys[own[~standing.is_sender_known[own]]]
    for address, mac in set(strangers[["src", "src_mac"]].tolist()):
        yield host(known, address, mac)


def of_accesses(known: Known, keys: Array) -> Iterator[Grant]:
    """With their conversation, if that is new too."""
    for key in keys:
        last = key["address"] + max(key["count"], 1) - 1
        spans = [] if key["address"] == NO_ADDRESS else [(int(key["address"]), int(last))]
        entry: Entry = {name: known.book.text(key[name]) for name in ("client", "server")}
        entry |= {"port": int(key["port"]), "unit": int(key["unit"])}
        entry |= {"action": ACTIONS[key["action"]], "function": int(key["function"])}
        where = {"space": known.book.space(key["space"]), "addresses": format_spans(spans)}
        yield "operations", entry | {name: text for name, text in where.items() if text}
    talk = fields(keys[:1], CONVERSATION_KEY)
    if known.conversation(*talk)[0] < 0:
        yield conversation(known, *(int(one[0]) for one in talk), app=APPS[keys["app"][0]])


def point(extractor: Extractor, signal: int) -> Entry:
    key: Record = extractor.signals[signal]
    if key["server"] == NOBODY:
        return {"name": extractor.names[signal]}
    return {
        "server": extractor.known.book.text(key["server"]),
        **{name: int(key[name]) for name in ("port", "unit")},
        "space": extractor.known.book.space(key["space"]),
        "address": int(key["address"]),
    }


def wider_range(extractor: Extractor, signal: int, value: float) -> Grant:
    """A little further than the value, since a reading is never quite the same again."""
    low, high = (float(extractor.signals[end][signal]) for end in ("low", "high"))
    margin = VALUE_MARGIN * (high - low) if np.isfinite(high - low) else 0
    end, bound = ("high", value + margin) if value > high else ("low", value - margin)
    return "signals", point(extractor, signal) | {end: float(bound)}


def tolerance(
    extractor: Extractor, measure: str, subject: Subject, signal: int, score: float
) -> Grant:
    """For a model's flag: that measure may go a little higher, for that subject alone."""
    text, entry = extractor.known.book.text, dict[str, object](measure=measure)
    if signal >= 0:
        entry |= point(extractor, signal)
    elif subject.target & FAMILY == NAMED:
        entry["device"] = text(subject.target)
    elif MANY in (subject.actor, subject.target) or subject.target == NOBODY:
        return TOO_BROAD
    else:
        entry |= {"server": text(subject.target), "port": subject.port}
        entry |= {"unit": subject.unit} if subject.unit != NO_UNIT else {}
        if KINDS[subject.kind].scope.has_actor:
            entry["client"] = text(subject.actor)
    return "tolerances", entry | {"up_to": math.ceil(100 * SCORE_MARGIN * min(score, 1e300)) / 100}
