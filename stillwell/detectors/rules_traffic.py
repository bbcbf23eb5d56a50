"""Rules about who talks to whom: new hosts and conversations, spoofing, scans and floods."""

from collections.abc import Iterable, Iterator

import numpy as np

from stillwell.core.addresses import MAC, MANY, mac_text
from stillwell.core.batches import Record
from stillwell.core.grants import Grant
from stillwell.core.terms import ARP
from stillwell.detectors import grants, kinds, phrases
from stillwell.detectors.contract import Reason, Scores, certain
from stillwell.detectors.subjects import CROWD, of_rows
from stillwell.features.conversations import HOUSEKEEPING, NEW
from stillwell.features.extractor import Features

SCAN_FAN_OUT = 8  # new conversations of one client in one window


def check_conversations(features: Features) -> Iterator[Scores]:
    standing, sums = features.standing, features.sums
    is_unlearned = np.isin(standing.standing, (NEW, HOUSEKEEPING))
    is_flood = np.maximum(sums.packets, sums.load) > sums.max_packets
    found = np.flatnonzero(is_unlearned[sums.key] | is_flood)
    if not len(found):
        return
    key = sums.key[found]
    kind = np.select(
        [
            sums.fan_out[found] >= SCAN_FAN_OUT,
            is_flood[found] | (sums.fan_in[found] >= CROWD),
            standing.standing[key] == HOUSEKEEPING,
            ~standing.is_client_known[key] | ~standing.is_sender_known[key],
        ],
        [kinds.SCAN, kinds.FLOOD, kinds.UPKEEP, kinds.NEW_HOST],
        kinds.NEW_CONVERSATION,
    )
    flags = of_rows(features, kind, sums.cells.first[found])
    is_stranger_answering = (kind == kinds.NEW_HOST) & standing.is_client_known[key]
    answering = flags[is_stranger_answering]
    flags["actor"][is_stranger_answering] = answering["target"]
    flags["target"][is_stranger_answering] = answering["actor"]

    def reason(item: int) -> Reason:
        return _conversation_reason(features, flags[item], found[item])

    def granted(item: int) -> Iterable[Grant]:
        is_broad = kind[item] == kinds.SCAN or flags["actor"][item] == MANY
        return [grants.TOO_BROAD] if is_broad else grants.of_sum(features, found[item])

    yield certain("rules", sums.window[found], flags, reason, granted)


def _conversation_reason(features: Features, flag: Record, entry: int) -> Reason:
    known, sums = features.extractor.known, features.sums
    actor, target = known.book.text(flag["actor"]), known.book.text(flag["target"])
    observed = phrases.conversation(features, sums.cells.first[entry])
    talks = known.conversations
    talks = talks[(talks["client"] == flag["actor"]) & (talks["protocol"] != ARP)]
    peers = phrases.listing(
        talks[["server", "protocol", "port"]].tolist(),
        lambda peer: f"{known.book.text(peer[0])} on {phrases.service(*peer[1:])}",
    )
    expected = f"{actor} only talks to {peers}" if peers else f"{actor} starts no conversations"
    if flag["actor"] not in known.hosts:
        expected = f"{actor} is not in the baseline"
    if flag["kind"] == kinds.SCAN:
        tried = f"{sums.fan_out[entry]:,.0f} new addresses or ports"
        observed = f"{actor} tried {tried} in 1 s, starting with {target}"
    elif flag["kind"] == kinds.FLOOD:
        packets = phrases.counted(max(sums.packets[entry], sums.load[entry]), "packet")
        service = phrases.service(flag["protocol"], flag["port"])
        observed = f"{packets} in 1 s between {actor} and {target} on {service}"
        if features.standing.conversation[sums.key[entry]] >= 0:
            expected = f"at most {sums.max_packets[entry]:,.0f} a second"
        else:
            expected = "no such conversation"
    return Reason(observed, expected)


def check_bindings(features: Features) -> Iterator[Scores]:
    known, standing, rows = features.extractor.known, features.standing, features.windows.rows
    found = rows.cells_of(standing.is_spoofed | standing.is_diverted)
    if not len(found):
        return
    cells = rows.cells[found]
    keys, is_spoofed = rows.keys[cells["key"]], standing.is_spoofed[cells["key"]]
    mac = np.where(is_spoofed, keys["src_mac"], keys["dst_mac"])
    flags = of_rows(features, kinds.SPOOF, found)
    flags["actor"] = known.owner_of(mac, MAC | mac)
    flags["target"] = np.where(is_spoofed, keys["src"], keys["dst"])
    flags["client_port"] = flags["port"] = 0  # the actor is no end of that connection

    def reason(item: int) -> Reason:
        flag = flags[item]
        victim, culprit = known.book.text(flag["target"]), mac_text(mac[item])
        if flag["actor"] != MAC | mac[item]:
            culprit = f"{known.book.text(flag['actor'])} ({culprit})"
        act = "claimed by ARP to be" if flag["protocol"] == ARP else "sent packets as"
        macs = known.bindings["mac"][known.bindings["host"] == flag["target"]]
        return Reason(
            f"{culprit} {act if is_spoofed[item] else 'was sent packets meant for'} {victim}",
            f"{victim} is at {phrases.listing(map(mac_text, macs))}",
        )

    def granted(item: int) -> list[Grant]:
        return [grants.host(known, flags["target"][item], mac[item])]

    yield certain("rules", cells["window"], flags, reason, granted)
