"""How each row stands against the baseline, and traffic summed by conversation and window."""

from typing import NamedTuple

import numpy as np

from stillwell.core.addresses import FAMILY, MAC, is_group, is_group_mac, is_unassigned
from stillwell.core.batches import Array
from stillwell.core.tables import Index, pick
from stillwell.core.terms import ARP, ICMP, ICMPV6, IGMP, LLC, NO_ACTION, UDP
from stillwell.features.known import Known
from stillwell.features.windows import Tally
from stillwell.ingest.apps import is_pushed

# A conversation's standing. HOUSEKEEPING is a known host's new upkeep traffic. ACCEPTED ones were
# added to the baseline after learning, so the models never see them.
LEARNED, HOUSEKEEPING, NEW, ACCEPTED = range(4)
UNLEARNED_MAX_PACKETS = 1000.0  # a second, for a conversation with no limit of its own

_UPKEEP_PROTOCOLS = (ARP, IGMP, LLC, 0x88CC, 0x8809, 0x9000)  # ..., LLDP, LACP, loop detection
_UPKEEP_PORTS = {
    UDP: (67, 68, 123, 137, 138, 546, 547, 1900, 3702, 5353, 5355),  # addresses, time and names
    ICMP: (3, 11),  # errors
    ICMPV6: (1, 2, 3, 130, 131, 132, 133, 135, 136, 143),  # errors, groups and neighbours
}


def ends(keys: Array) -> tuple[Array, Array]:
    """The client and the server of each row key."""
    forward = keys["to_server"] == 1
    return np.where(forward, keys["src"], keys["dst"]), np.where(forward, keys["dst"], keys["src"])


def is_upkeep(protocol: Array, port: Array) -> Array:
    """Traffic that a healthy host sends now and then, to anyone."""
    upkeep = np.isin(protocol, _UPKEEP_PROTOCOLS)
    for number, ports in _UPKEEP_PORTS.items():
        upkeep |= (protocol == number) & np.isin(port, ports)
    return upkeep


def is_answer(keys: Array) -> Array:
    """Rows with data from the server, or pushed. A bare ACK shows only that a TCP stack lives."""
    return ((keys["to_server"] == 0) | is_pushed(keys["protocol"], keys["port"])) & (
        keys["size"] > 0
    )


def is_to_group(keys: Array) -> Array:
    return is_group_mac(keys["dst_mac"]) | is_group(keys["dst"])


class Standing(NamedTuple):
    """Columns with an entry for each row key."""

    client: Array
    server: Array
    conversation: Array  # its row in the baseline, or MISSING
    standing: Array
    is_upkeep: Array
    is_sender_known: Array
    is_client_known: Array
    is_server_known: Array
    is_spoofed: Array  # a known address, sent from a MAC that is not its own
    is_diverted: Array  # a known address, delivered to a MAC that is not its own
    is_new_function: Array
    is_hidden: Array  # from the models: its conversation or its function was accepted

    @classmethod
    def of(cls, keys: Array, known: Known, is_accepted: Array) -> "Standing":
        client, server = ends(keys)
        src_known, is_spoofed = _recognise(keys["src"], keys["src_mac"], known)
        dst_known, is_diverted = _recognise(keys["dst"], keys["dst_mac"], known)
        dst_known |= is_to_group(keys) & (keys["protocol"] != ARP)
        client_known = np.where(keys["to_server"], src_known, dst_known)
        conversation = known.conversation(client, server, keys["protocol"], keys["port"])
        upkeep = is_upkeep(keys["protocol"], keys["port"])
        standing = np.select(
            [pick(is_accepted, conversation, False), conversation >= 0],
            [ACCEPTED, LEARNED],
            np.where(upkeep & src_known & client_known, HOUSEKEEPING, NEW),
        )
        function = (client, server, keys["port"], keys["action"], keys["function"])
        has_function = known.function_index.has(*function)
        return cls(
            client,
            server,
            conversation,
            standing,
            upkeep,
            src_known,
            client_known,
            np.where(keys["to_server"], dst_known, src_known),
            is_spoofed,
            is_diverted,
            (keys["action"] != NO_ACTION) & (keys["to_server"] == 1) & ~has_function,
            (standing == ACCEPTED) | known.is_granted_function(*function),
        )


def _recognise(host: Array, mac: Array, known: Known) -> tuple[Array, Array]:
    """Whether each host is known, and whether it appears with the wrong MAC."""
    goes_by_mac = is_unassigned(host) | (host & FAMILY == MAC)
    is_known = known.host_index.has(host) | (goes_by_mac & known.mac_index.has(mac))
    is_checkable = known.bound_index.has(host) & (mac != 0) & ~is_group_mac(mac)
    return is_known, is_checkable & ~known.binding_index.has(host, mac)


class Sums(NamedTuple):
    """Columns with an entry for each conversation in each window."""

    cells: Index  # groups the row cells into these entries
    window: Array
    key: Array  # the key of its first row
    packets: Array
    max_packets: Array
    fan_out: Array  # how many unlearned conversations its client has in that window
    fan_in: Array  # how many clients have one with its server
    load: Array  # and how many packets those hold

    @classmethod
    def of(cls, rows: Tally, standing: Standing, known: Known) -> "Sums":
        keys, cells = rows
        same = Index(standing.client, standing.server, keys["protocol"], keys["port"])
        index = Index(cells["window"].astype(np.int64) << 32 | same.numbers[cells["key"]])
        window, key = cells["window"][index.first], cells["key"][index.first]
        packets = index.sum(cells["count"])
        limits = known.conversations["max_packets"]
        limit = pick(limits, standing.conversation, UNLEARNED_MAX_PACKETS)

        # A host that starts up asks after all its usual peers, and that is no scan.
        is_probe = (standing.standing == NEW) | (
            (standing.standing == HOUSEKEEPING) & ~standing.is_server_known
        )
        probes = np.flatnonzero(is_probe[key])
        fan_out, fan_in, load = np.zeros((3, len(key)))
        by_client = Index(window[probes], standing.client[key[probes]])
        by_server = Index(window[probes], standing.server[key[probes]])
        callers = Index(by_server.numbers, by_client.numbers)
        fan_out[probes] = by_client.sum()[by_client.numbers]
        fan_in[probes] = np.bincount(by_server.numbers[callers.first])[by_server.numbers]
        load[probes] = by_server.sum(packets[probes])[by_server.numbers]
        return cls(index, window, key, packets, limit[key], fan_out, fan_in, load)
