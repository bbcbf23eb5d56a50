"""Each device's traffic in each window, built from the sums of its conversations."""

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.tables import Index, fields, pick
from stillwell.core.terms import MALFORMED, NO_UNIT, READ, REFUSED, REQUEST, SYN, TCP, WRITE
from stillwell.features.conversations import ACCEPTED, NEW, Standing, Sums
from stillwell.features.known import CONVERSATION_KEY, DEVICE_KEY, Known
from stillwell.features.windows import Windows

# Each column, and its weight on a log scale. A fixed scale, unlike a learned variance, does not
# make a column that never moved in a short capture infinitely sensitive.
COLUMNS = {
    "packets sent": 1.0,
    "packets received": 1.0,
    "bytes": 0.5,
    "connection attempts": 0.5,
    "conversations": 1.0,
    "packets in new conversations": 2.0,
    "reads": 1.0,
    "writes": 1.0,
    "errors": 1.0,
}
WEIGHTS = np.array(list(COLUMNS.values()), np.float32)


class Vectors:
    """Counts as `[window, device, column]`. Units behind one gateway share its packet counts."""

    def __init__(self, devices: Array, known: Known, is_accepted: Array) -> None:
        self._known, self._is_accepted = known, is_accepted
        self._hosts = Index(devices["server"])
        self._devices = Index(*fields(devices, DEVICE_KEY))

    def of(self, windows: Windows, standing: Standing, sums: Sums) -> Array:
        is_granted = self._known.is_granted(windows.accesses.keys)
        by_host = self._traffic(windows, standing, sums, _ungranted(windows, standing, is_granted))
        by_device = self._operations(windows, is_granted)
        counts = [column[:, self._hosts.numbers] for column in by_host] + by_device
        return np.stack(counts, axis=-1, dtype=np.float32)

    def _traffic(
        self, windows: Windows, standing: Standing, sums: Sums, count: Array
    ) -> list[Array]:
        keys, cells = windows.rows
        key = cells["key"]
        # Upkeep comes and goes at random, and the row detectors watch it.
        is_counted = ~standing.is_upkeep & (standing.standing != ACCEPTED)
        grid = _Grid(len(windows), len(self._hosts))
        client, server = (
            grid.place(sums.window, np.where(is_counted, self._hosts.group_of(end), -1)[sums.key])
            for end in (standing.client, standing.server)
        )

        def either_end(amount: Array | None) -> Array:
            return grid.total(client, amount) + grid.total(server, amount)

        asked = sums.cells.sum(count * keys["to_server"][key])
        answered = sums.cells.sum(count) - asked
        is_attempt = (keys["protocol"] == TCP) & (keys["flags"] & SYN != 0) & keys["to_server"]
        return [
            grid.total(client, asked) + grid.total(server, answered),
            grid.total(client, answered) + grid.total(server, asked),
            either_end(sums.cells.sum(count * keys["size"][key])),
            either_end(sums.cells.sum(count * is_attempt[key])),
            either_end(None),
            either_end(sums.packets * (standing.standing == NEW)[sums.key]),
        ]

    def _operations(self, windows: Windows, is_granted: Array) -> list[Array]:
        keys, cells = windows.accesses
        conversation = self._known.conversation(*fields(keys, CONVERSATION_KEY))
        is_counted = ~pick(self._is_accepted, conversation, False) & ~is_granted
        grid = _Grid(len(windows), len(self._devices))
        places = [
            grid.place(cells["window"], np.where(is_counted, device, -1)[cells["key"]])
            for device in (
                self._devices.find(*fields(keys, DEVICE_KEY)),
                self._devices.find(keys["client"], 0, NO_UNIT),
            )
        ]
        is_request = keys["outcome"] == REQUEST
        kinds = [
            is_request & (keys["action"] == READ),
            is_request & (keys["action"] >= WRITE),
            (keys["outcome"] == REFUSED) | (keys["outcome"] == MALFORMED),
        ]
        amounts = [cells["count"] * kind[cells["key"]] for kind in kinds]
        return [grid.total(places[0], amount) + grid.total(places[1], amount) for amount in amounts]


def _ungranted(windows: Windows, standing: Standing, is_granted: Array) -> Array:
    """Each row cell's packets, less the share of its messages that a decision has accepted."""
    (keys, cells), (access_keys, accesses) = windows.rows, windows.accesses
    if not is_granted.any():
        return cells["count"].astype(float)
    alike = Index(
        accesses["window"], *fields(access_keys[accesses["key"]], "client server port function")
    )
    share = alike.sum(accesses["count"] * is_granted[accesses["key"]]) / alike.sum(
        accesses["count"]
    )
    of_key = (standing.client, standing.server, keys["port"], keys["function"])
    group = alike.group_of(cells["window"], *(column[cells["key"]] for column in of_key))
    return cells["count"] * (1 - pick(share, group, 0))


class _Grid:
    """Sums into a table of windows by owners, leaving out whatever has a MISSING owner."""

    def __init__(self, windows: int, owners: int) -> None:
        self._shape = (windows, owners + 1)

    def place(self, window: Array, owner: Array) -> Array:
        return window * self._shape[1] + owner + 1

    def total(self, places: Array, amounts: Array | None) -> Array:
        sums = np.bincount(places, amounts, self._shape[0] * self._shape[1])
        return sums.reshape(self._shape)[:, 1:]


def scale(counts: Array) -> Array:
    return np.log1p(counts) * WEIGHTS
