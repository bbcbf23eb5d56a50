"""Host addresses as 64-bit ids, so that one integer column holds any of them.

The top bits give the family. Below them is the IPv4 or MAC address itself, or a digest of the
IPv6 address, whose text an `AddressBook` keeps. A group of signals has no address, only a name.
"""

import hashlib
import ipaddress
import re
from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.jit import helper, kernel
from stillwell.core.spaces import SpaceNames, space_id
from stillwell.core.tables import Cache, claim, mix

NOBODY = 0
MANY = 1  # more hosts than are worth naming, as in a flood from random addresses
IPV4, MAC, NAMED, IPV6 = 1 << 60, 2 << 60, 3 << 60, 4 << 60
FAMILY = 7 << 60
_MULTICAST, _LINK_LOCAL = 1 << 59, 1 << 58
BOOK_SIZE = 1 << 16

_MAC_TEXT = re.compile(r"[0-9a-f]{2}([:-][0-9a-f]{2}){5}", re.IGNORECASE)


@helper
def ipv6_id(high: int, low: int) -> int:
    scope = _MULTICAST if (high >> 56) & 0xFF == 0xFF else 0
    if (high >> 54) & 0x3FF == 0xFE80 >> 6 or (high == 0 and low == 0):
        scope = _LINK_LOCAL
    return IPV6 | scope | (mix(mix(0, high), low) & (_LINK_LOCAL - 1))


@kernel
def _ipv6_id(high: int, low: int) -> int:
    return ipv6_id(high, low)


def host_id(text: str) -> int:
    """The id of an IP or MAC address. Raises ValueError for anything else."""
    if _MAC_TEXT.fullmatch(text):
        return MAC | int(re.sub("[:-]", "", text), 16)
    address = ipaddress.ip_address(text)
    if address.version == 4:
        return IPV4 | int(address)
    return _ipv6_id(*np.frombuffer(address.packed, ">i8").tolist())


def name_id(name: str) -> int:
    """The id of a name, whatever its letter case."""
    return NAMED | int.from_bytes(hashlib.sha256(name.casefold().encode()).digest()[:7])


def mac_text(mac: int) -> str:
    return int(mac & ~FAMILY).to_bytes(6).hex(":")


def is_group_mac(mac: Array) -> Array:
    return (mac >> 40) & 1 == 1


def is_group(host: Array) -> Array:
    """Multicast, or the all-ones broadcast. A subnet's broadcast shows only in the MAC."""
    family = host & FAMILY
    return np.select(
        [family == IPV4, family == MAC],
        [host & ~FAMILY >= 0xE0000000, is_group_mac(host)],
        host & _MULTICAST != 0,
    )


def is_unassigned(host: Array) -> Array:
    """An address that a host uses before, or beside, the one that it was given."""
    self_assigned = host >> 16 == (IPV4 | 0xA9FE0000) >> 16
    unassigned: Array = (host == IPV4) | self_assigned | (host & _LINK_LOCAL != 0)
    return unassigned


class Ipv6Seen(NamedTuple):
    """The IPv6 addresses seen most recently, as their high and low words."""

    cache: Cache
    words: Array

    @classmethod
    def empty(cls) -> "Ipv6Seen":
        return cls(Cache.empty(BOOK_SIZE), np.zeros((BOOK_SIZE, 3), np.int64))


@helper
def note_ipv6(seen: Ipv6Seen, high: int, low: int, stamp: int) -> int:
    """The id of an IPv6 address, whose text is kept for later."""
    host = ipv6_id(high, low)
    slot, _ = claim(seen.cache, host, stamp)
    seen.words[slot, 0], seen.words[slot, 1], seen.words[slot, 2] = high, low, host
    return host


class AddressBook:
    """Turns ids back into text. Pinned addresses outlast any flood of strangers."""

    def __init__(self) -> None:
        self.seen, self.spaces = Ipv6Seen.empty(), SpaceNames.empty()
        self._pinned_spaces: dict[int, str] = {}
        self._pinned: dict[int, str] = {}

    def pin(self, text: str) -> int:
        host = host_id(text)
        self._pinned[host] = text
        return host

    def pin_name(self, name: str) -> None:
        self._pinned[name_id(name)] = name

    def pin_space(self, text: str) -> int:
        space = space_id(text)
        if not text.startswith("#"):
            self._pinned_spaces[space] = text
        return space

    def space(self, space: int) -> str:
        return self._pinned_spaces.get(space) or self.spaces.text(space)

    def ip(self, host: int) -> str | None:
        """The IP address behind an id, if it has one that is still known."""
        if host & FAMILY == IPV4:
            return str(ipaddress.IPv4Address(int(host & ~FAMILY)))
        if host & FAMILY != IPV6:
            return None
        if host in self._pinned:
            return self._pinned[host]
        for words in self.seen.words[self.seen.words[:, 2] == host]:
            return str(ipaddress.IPv6Address(words[:2].astype(">i8").tobytes()))
        return None

    def text(self, host: int) -> str:
        if host & FAMILY == MAC:
            return mac_text(host)
        if host & FAMILY == NAMED:
            return self._pinned[host]
        return self.ip(host) or ("many hosts" if host == MANY else "an unnamed host")
