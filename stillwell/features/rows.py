"""The classifier's view of a row: small categories, with no address in them.

This follows the first paper's preparation (identical packets within a second merged and counted,
ports as classes) and adds columns that relate the row to the baseline. Sizes and counts are
binned by octave, so polling repeats a few hundred distinct rows, and each is scored once.
"""

from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.tables import Index
from stillwell.core.terms import ACK, ARP, CONTROL, FIN, ICMP, ICMPV6, PSH, RST, SYN, TCP, UDP
from stillwell.features.conversations import Standing, Sums, is_to_group
from stillwell.features.windows import Tally

# Each column, and how many categories it has.
COLUMNS = {
    "protocol": 5,
    "port class": 4,
    "direction": 3,
    "flags": 8,
    "size": 8,
    "action": 5,
    "conversation": 3,
    "client known": 2,
    "server known": 2,
    "sender's MAC": 2,
    "receiver's MAC": 2,
    "function known": 2,
    "count": 12,
    "excess rate": 6,
    "fan-out": 8,
    "fan-in": 8,
}
OCTAVES = ("size", "count", "excess rate", "fan-out", "fan-in")  # these are quantities
CLASSES = ("normal", "scan", "flood", "man in the middle", "rogue read", "rogue write")
NORMAL = 0

_SIZES = np.array(list(COLUMNS.values()))
_PLACE = dict(zip(COLUMNS, (np.cumprod(_SIZES) // _SIZES).tolist(), strict=True))


class Rows(NamedTuple):
    distinct: Array  # [row, column]
    cell: Array  # the row cells that the models see
    row: Array  # and which distinct row each one is

    def counted(self) -> tuple[Array, Array]:
        """The distinct rows, and how many cells have each."""
        return self.distinct, np.bincount(self.row)

    @classmethod
    def of(cls, rows: Tally, standing: Standing, sums: Sums) -> "Rows":
        keys, cells = rows
        of_key = _pack(
            {
                "protocol": _protocol_class(keys["protocol"]),
                "port class": _port_class(keys),
                "direction": np.where(is_to_group(keys), 2, keys["to_server"]),
                "flags": _flag_class(keys),
                "size": _octave(keys["size"] // 8 + (keys["size"] > 0)),
                "action": np.minimum(keys["action"], CONTROL),
                "conversation": standing.standing,
                "client known": standing.is_client_known,
                "server known": standing.is_server_known,
                "sender's MAC": standing.is_spoofed,
                "receiver's MAC": standing.is_diverted,
                "function known": ~standing.is_new_function,
            }
        )
        of_sum = _pack(
            {
                "excess rate": _octave(np.maximum(sums.packets, sums.load) // sums.max_packets),
                "fan-out": _octave(sums.fan_out),
                "fan-in": _octave(sums.fan_in),
            }
        )
        codes = of_key[cells["key"]] + of_sum[sums.cells.numbers]
        codes += _pack({"count": _octave(cells["count"]) - 1})
        cell = rows.cells_of(~standing.is_hidden)
        codes = codes[cell]
        index = Index(codes)
        distinct = codes[index.first, None] // list(_PLACE.values()) % _SIZES
        return cls(distinct.astype(np.uint8), cell, index.numbers)


def _pack(columns: dict[str, Array]) -> Array:
    """Some columns as digits of one number. A value past the last category falls into it."""
    digits = (
        np.minimum(values.astype(np.int64), COLUMNS[name] - 1) * _PLACE[name]
        for name, values in columns.items()
    )
    return np.asarray(sum(digits))


def _octave(values: Array) -> Array:
    """0, 1, 2-3, 4-7, ... become 0, 1, 2, 3, ..."""
    return np.frexp(values)[1]


def _protocol_class(protocol: Array) -> Array:
    is_icmp = (protocol == ICMP) | (protocol == ICMPV6)
    return np.select([protocol == TCP, protocol == UDP, is_icmp, protocol == ARP], [1, 2, 3, 4])


def _port_class(keys: Array) -> Array:
    """None, well known, registered or dynamic."""
    has_port = (keys["protocol"] == TCP) | (keys["protocol"] == UDP)
    return has_port * np.digitize(keys["port"], [0, 1024, 49152])


def _flag_class(keys: Array) -> Array:
    flags = keys["flags"] & (FIN | SYN | RST | PSH | ACK)
    kinds = [
        flags == ACK,
        flags == PSH | ACK,
        flags == SYN,
        flags == SYN | ACK,
        flags & ~PSH == FIN | ACK,
        flags & ~ACK == RST,
    ]
    return (keys["protocol"] == TCP) * np.select(kinds, range(1, 7), 7)
