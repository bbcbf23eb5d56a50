"""A sensor's inventory as an operator reads it: who is there, and who talks to whom."""

from collections import Counter, defaultdict
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import netaddr

from stillwell.alerts.outputs import Document
from stillwell.detectors.phrases import listing
from stillwell.sensor.inventory import PASSING

MOST_HOSTS, MOST_LINKS, CROWD = 2000, 1500, 50
_ROLES = {"read": "polls", "write": "writes", "control": "controls", "program": "programs"}
_UPKEEP = ("arp", "llc", "lldp", "igmp", "icmpv6")


@lru_cache(maxsize=1 << 14)
def _vendor_of(prefix: int) -> str:
    if prefix >> 16 & 2:
        return "locally assigned"
    with suppress(netaddr.NotRegisteredError):
        return str(netaddr.OUI(prefix).registration()["org"])
    return ""


def vendors(macs: list[str]) -> list[str]:
    found = (_vendor_of(int(mac[:8].replace(":", ""), 16)) for mac in macs)
    return list(dict.fromkeys(filter(None, found)))


def _passers_by(inventory: Document) -> set[str]:
    """Hosts that barely spoke, if there is a crowd of them, as after a flood."""
    parties = {d["address"] for d in inventory["devices"]}
    parties |= {c for d in inventory["devices"] for named in d["clients"].values() for c in named}
    regulars = {h["address"] for h in inventory["hosts"] if h["packets"] > PASSING} | parties
    ends = {talk[end] for talk in inventory["conversations"] for end in ("client", "server")}
    found = (ends | {host["address"] for host in inventory["hosts"]}) - regulars
    return found if len(found) > CROWD else set()


def hosts(inventory: Document) -> list[Document]:
    """Those with a part in the process first."""
    roles = defaultdict[str, dict[str, None]](dict)
    for device in inventory["devices"]:
        roles[device["address"]][f"{device['app']} server"] = None
        for action, role in _ROLES.items():
            for client in device["clients"][action]:
                roles[client][role] = None
    for talk in (talk for talk in inventory["conversations"] if talk["app"]):
        roles[talk["server"]][f"{talk['app']} server"] = None
    crowd = _passers_by(inventory)
    ranked = [host for host in inventory["hosts"] if host["address"] not in crowd]
    ranked.sort(key=lambda host: host["address"] not in roles)
    if passing := [host["packets"] for host in inventory["hosts"] if host["address"] in crowd]:
        ranked.append(
            {"address": f"{len(passing):,} passing hosts", "macs": [], "packets": sum(passing)}
        )
    return [
        host | {"vendors": vendors(host["macs"][:4]), "roles": list(roles[host["address"]])}
        for host in ranked[:MOST_HOSTS]
    ]


class Link(NamedTuple):
    left: float  # each end's row
    right: int
    kind: str  # writes, reads or other
    title: str


class Map(NamedTuple):
    """Clients on the left, and servers on the right. A host may be both."""

    clients: dict[str, float]
    servers: dict[str, int]
    links: list[Link]
    left_out: int


def network_map(inventory: Document) -> Map:
    kinds, packets = dict[tuple[str, str], str](), Counter[tuple[str, str]]()
    services, crowd = defaultdict[tuple[str, str], dict[str, None]](dict), _passers_by(inventory)
    for device in inventory["devices"]:
        for action in _ROLES:
            kind = "reads" if action == "read" else "writes"
            for pair in ((client, device["address"]) for client in device["clients"][action]):
                kinds[pair] = max(kinds.get(pair, ""), kind)
    for talk in (talk for talk in inventory["conversations"] if talk["protocol"] not in _UPKEEP):
        client, server = (
            "passing hosts" if talk[e] in crowd else talk[e] for e in ("client", "server")
        )
        packets[client, server] += talk["packets"]
        services[client, server][f"{talk['protocol']} {talk['port']} {talk['app']}".strip()] = None
    pairs = sorted(packets, key=lambda pair: (pair not in kinds, -packets[pair]))[:MOST_LINKS]
    clients = list(dict.fromkeys(client for client, _ in pairs))
    by_client = sorted(pairs, key=lambda pair: (clients.index(pair[0]), len(pair[1]), pair[1]))
    servers = {name: row for row, name in enumerate(dict.fromkeys(s for _, s in by_client))}
    spacing = min(max(len(servers) / max(len(clients), 1), 1), 4)
    rows = {name: spacing * (row + 0.5) - 0.5 for row, name in enumerate(clients)}
    links = [
        Link(
            *(rows[pair[0]], servers[pair[1]], kinds.get(pair, "other")),
            f"{pair[0]} to {pair[1]}: {packets[pair]:,} packets on {listing(services[pair])}",
        )
        for pair in pairs
    ]
    return Map(rows, servers, sorted(links, key=lambda link: link.kind), len(packets) - len(pairs))
