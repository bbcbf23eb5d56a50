"""The baseline, learned from windows of clean traffic."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from stillwell.core.addresses import IPV4, NOBODY, AddressBook, is_group_mac, mac_text
from stillwell.core.baseline import Baseline
from stillwell.core.batches import Array, Record
from stillwell.core.counters import FAULT_FUNCTIONS
from stillwell.core.entries import (
    ANY_HIGH_PORT,
    Conversation,
    Host,
    Operation,
    Signal,
    format_spans,
)
from stillwell.core.errors import StillwellError
from stillwell.core.spaces import form_of
from stillwell.core.tables import Index, fields
from stillwell.core.terms import (
    ACTIONS,
    APPS,
    ARP,
    MALFORMED,
    NO_ACTION,
    NO_ADDRESS,
    REQUEST,
    TCP,
    TYPES,
    WRITE,
    protocol_name,
)
from stillwell.features.conversations import (
    UNLEARNED_MAX_PACKETS,
    ends,
    is_answer,
    is_to_group,
    is_upkeep,
)
from stillwell.features.known import CONVERSATION_KEY, OPERATION_KEY
from stillwell.features.windows import Windows

Names = Callable[[int], str]

MAX_CONVERSATIONS = 50_000
ROVING_PORTS = 8  # a pair that uses this many high ports picks them at random
MIN_POLLS = 8
_AT_ONCE = 1 << 14  # windows
# Of writes, those to an address written just once: Good-Turing's chance of a new one.
UNSETTLED_SHARE = 0.1


def fit_baseline(windows: Windows, signals: Array, names: list[str], book: AddressBook) -> Baseline:
    text, space_text = cache(book.text), cache(book.space)
    conversations = _conversations(windows, text)
    is_polled = any(conversation.silent_after_s for conversation in conversations)
    busy = np.flatnonzero(windows.windows["packets"])
    return Baseline(
        quiet_after_s=_patience(_gaps(busy, len(windows))) if is_polled else None,
        hosts=_hosts(windows.rows.keys, text),
        conversations=conversations,
        operations=_operations(windows, text, space_text),
        signals=[
            _signal(signal, name, text, space_text)
            for signal, name in zip(signals, names, strict=True)
            if name or np.isfinite(signal["high"]) or form_of(signal["space"]) >= 0
        ],
    )


def _signal(signal: Record, name: str, text: Names, space_text: Names) -> Signal:
    facts: dict[str, Any] = {"name": name}
    if signal["server"] != NOBODY:
        facts |= {field: int(signal[field]) for field in ("port", "unit", "address")}
        facts |= {"server": text(signal["server"]), "space": space_text(signal["space"])}
        facts["type"] = TYPES[signal["type"]] if signal["type"] else None
    if np.isfinite(signal["high"]):
        facts |= {"low": float(signal["low"]), "high": float(signal["high"])}
    return Signal(**facts)


def _hosts(keys: Array, text: Names) -> list[Host]:
    received = keys[~is_to_group(keys) & (keys["protocol"] != ARP)]
    host = np.concatenate([keys["src"], received["dst"]])
    mac = np.concatenate([keys["src_mac"], received["dst_mac"]])
    macs: dict[int, list[str]] = defaultdict(list)
    for one, its_mac in np.unique(np.stack([host, mac], 1), axis=0).tolist():
        macs[one] += [mac_text(its_mac)] if its_mac and not is_group_mac(its_mac) else []
    macs.pop(IPV4, None)  # 0.0.0.0 is everyone's
    return [Host(address=text(one), macs=found) for one, found in macs.items()]


def _split(index: Index, values: Array) -> list[Array]:
    """`values`, one array for each group of `index`."""
    return np.split(values[np.argsort(index.numbers, kind="stable")], np.cumsum(index.sum())[:-1])


def _gaps(when: Array, windows: int) -> Array:
    return np.diff(when, prepend=0, append=windows)


def _patience(gaps: Array) -> int:
    return 3 * int(gaps.max()) + 5


def _ports(client: Array, server: Array, keys: Array) -> Array:
    pair = Index(client, server, keys["protocol"])
    services = Index(pair.numbers, keys["port"]).first
    high = np.bincount(pair.numbers[services], keys["port"][services] >= 1024, len(pair))
    is_roving = (high >= ROVING_PORTS)[pair.numbers] & (keys["port"] >= 1024)
    with_operations = Index(pair.numbers[keys["action"] > 0], keys["port"][keys["action"] > 0])
    return np.where(
        is_roving & ~with_operations.has(pair.numbers, keys["port"]), ANY_HIGH_PORT, keys["port"]
    )


def _by_window(cells: Array, talk_of_key: Array, is_answer_key: Array) -> tuple[Array, ...]:
    """Each conversation in each window: its number, the window if answered, and its packets."""
    talk = talk_of_key[cells["key"]]
    index = Index(talk, cells["window"])
    when = np.where(index.sum(is_answer_key[cells["key"]]) > 0, cells["window"][index.first], -1)
    return talk[index.first], when, index.sum(cells["count"])


def _conversations(windows: Windows, text: Names) -> list[Conversation]:
    (keys, cells), accesses = windows.rows, windows.accesses.keys
    if not len(keys):
        return []
    client, server = ends(keys)
    identity = np.stack([client, server, keys["protocol"], _ports(client, server, keys)], axis=1)
    same = Index(*identity.T)
    if len(same) > MAX_CONVERSATIONS:
        raise StillwellError(
            f"the traffic has {len(same):,} conversations and the limit is {MAX_CONVERSATIONS:,}; "
            "it may hold a scan or a flood"
        )
    apps, malformed, faults = {}, set[tuple[int, ...]](), set[tuple[int, ...]]()
    described = accesses[[*CONVERSATION_KEY.split(), "app", "function", "outcome"]]
    for *talk, app, function, outcome in described.tolist():
        if outcome == MALFORMED:
            (faults if function >= FAULT_FUNCTIONS else malformed).add(tuple(talk))
        else:
            apps[tuple(talk)] = APPS[app]

    bounds = np.searchsorted(cells["window"], np.arange(0, len(windows), _AT_ONCE))
    sums = (_by_window(part, same.numbers, is_answer(keys)) for part in np.split(cells, bounds))
    number_of, when, counts = map(np.concatenate, zip(*sums, strict=True))
    by_talk = Index(number_of)
    talks = identity[same.first[number_of[by_talk.first]]]
    upkeep = is_upkeep(talks[:, 2], talks[:, 3])
    packets = _split(by_talk, counts)
    found = {}
    for number, answers in enumerate(_split(by_talk, when)):
        client, server, protocol, port = talk = tuple(talks[number].tolist())
        gaps, peak = _gaps(answers[answers >= 0], len(windows)), packets[number].max()
        is_polled = (
            len(gaps) > MIN_POLLS and gaps.max() <= 3 * np.median(gaps) + 2 and not upkeep[number]
        )
        found[talk] = Conversation(
            client=text(client),
            server=text(server),
            protocol=protocol_name(protocol),
            port="high" if port == ANY_HIGH_PORT else port,
            app=apps.get(talk, ""),
            # Traffic with no rhythm comes in bursts, and the largest is yet to be seen.
            max_packets_per_s=3 * peak + 100
            if is_polled
            else max(10 * peak, UNLEARNED_MAX_PACKETS),
            silent_after_s=_patience(gaps) if is_polled else None,
            malformed=talk in malformed,
            faults=talk in faults,
        )
    # A remote unit that dials its master will dial again, though no handshake may have been seen.
    dialled = np.unique(cells["key"][cells["client_port"] == keys["port"][cells["key"]]])
    dialled = identity[dialled[keys["protocol"][dialled] == TCP]]
    for client, server, _, port in apps.keys() & map(tuple, dialled.tolist()):
        dialling = Conversation(client=text(server), server=text(client), protocol="tcp", port=port)
        found.setdefault((server, client, TCP, port), dialling)
    return [found[talk] for talk in sorted(found)]


def _operations(windows: Windows, text: Names, space_text: Names) -> list[Operation]:
    keys, cells = windows.accesses
    index = Index(*fields(keys, f"{OPERATION_KEY} outcome address count"))
    keys, times = keys[index.first], index.sum(np.bincount(cells["key"], minlength=len(keys)))
    is_act = (keys["outcome"] == REQUEST) & (keys["action"] != NO_ACTION)
    keys, times = keys[is_act], times[is_act]
    habit = Index(*fields(keys, "client action function"))
    is_settled = (habit.sum(times == 1) <= UNSETTLED_SHARE * habit.sum(times))[habit.numbers]
    is_settled |= keys["action"] != WRITE
    spans: dict[tuple[int, ...], list[tuple[int, int]]] = defaultdict(list)
    rows = keys[[*OPERATION_KEY.split(), "address", "count"]].tolist()
    for (*key, address, count), settled in zip(rows, is_settled.tolist(), strict=True):
        spans[*key, settled] += [(address, address + max(count, 1) - 1)] * (address != NO_ADDRESS)
    return [
        Operation(
            client=text(client),
            server=text(server),
            port=port,
            unit=unit,
            action=ACTIONS[action],
            function=function,
            space=space_text(space),
            addresses=format_spans(covered),
            settled=bool(settled),
        )
        for (client, server, port, unit, action, function, space, settled), covered in sorted(
            spans.items()
        )
    ]
