"""Rules about who reads and writes what."""

from collections.abc import Iterable, Iterator

import numpy as np

from stillwell.core.batches import Array, Record
from stillwell.core.counters import FAULT_FUNCTIONS, Count
from stillwell.core.grants import Grant
from stillwell.core.tables import Index, fields, pick
from stillwell.core.terms import (
    CONTROL,
    MALFORMED,
    NO_ACTION,
    NO_ADDRESS,
    PROGRAM,
    READ,
    REQUEST,
    UNPAIRED,
    UPLOAD,
    WRITE,
)
from stillwell.detectors import grants, kinds, phrases
from stillwell.detectors.contract import Reason, Scores, certain
from stillwell.detectors.subjects import of_accesses
from stillwell.features.extractor import Features
from stillwell.features.known import CONVERSATION_KEY, FAULTS, MESSAGES, Known
from stillwell.ingest.apps import app_numbered

MAX_READS = 256  # of one window, that accepting one of them covers

# What was observed between a pair of hosts, and what was expected.
_FAULTS = {
    Count.FAULT_CONFLICT: (
        "a retransmission between {} has other bytes than the first copy, and may hide a command",
        "the same bytes in each copy",
    ),
    Count.FAULT_UNCHECKED: (
        "a retransmission between {} is too old to compare with the first copy",
        "a retransmission of recent bytes",
    ),
    Count.FAULT_OUT_OF_STEP: (
        "parts of a request between {} could not be joined, and may hide a command",
        "parts that make whole requests",
    ),
    Count.FAULT_URGENT: (
        "a request between {} has urgent data, which devices read in different ways",
        "no urgent data",
    ),
    Count.FAULT_FRAGMENTS: (
        "IP fragments between {} contradict each other or are too long, and may hide a command",
        "fragments that make one datagram",
    ),
    Count.FAULT_NESTING: (
        "a packet between {} has too many tags, tunnels or headers to be read",
        "a few of them",
    ),
    Count.FAULT_CROWDED: (
        "a table of the sensor was full at a packet between {}, so a command may go unseen",
        "room for every open connection and unfinished request",
    ),
}


def check_operations(features: Features) -> Iterator[Scores]:
    known, accesses = features.extractor.known, features.windows.accesses
    keys = accesses.keys
    # The response to a write shows that it happened, even if the request was not captured.
    # If it names no address, it is news only from a client that never sends such writes.
    is_echo = (keys["outcome"] == UNPAIRED) & (keys["action"] == WRITE)
    is_echo &= (keys["address"] != NO_ADDRESS) | ~known.function_index.has(
        *fields(keys, "client server port action function")
    )
    is_act = is_echo | ((keys["outcome"] == REQUEST) & (keys["action"] != NO_ACTION))
    talk = known.conversation(*fields(keys, CONVERSATION_KEY))
    sort = np.where(keys["function"] >= FAULT_FUNCTIONS, FAULTS, MESSAGES)
    is_forgiven = pick(known.conversations["malformed"], talk, 0) & sort != 0
    is_bad = (keys["outcome"] == MALFORMED) & ~is_forgiven
    found = accesses.cells_of((is_act & ~known.permits(keys)) | is_bad)
    if not len(found):
        return
    keys = keys[accesses.cells["key"][found]]
    flags = of_accesses(features, _kinds(keys, known), found)
    flags["severity"][_is_routine_write(keys, known)] = 3

    def reason(item: int) -> Reason:
        key = keys[item]
        if key["outcome"] == MALFORMED:
            pair = f"{known.book.text(key['client'])} and {known.book.text(key['server'])}"
            if key["function"] >= FAULT_FUNCTIONS:
                observed, expected = _FAULTS[Count(key["function"] - FAULT_FUNCTIONS)]
                return Reason(observed.format(pair), expected)
            app = app_numbered(key["app"]).title
            return Reason(f"bytes between {pair} are not valid {app}", f"well-formed {app}")
        return Reason(phrases.access(features, found[item]), _expected(key, known))

    window = accesses.cells["window"][found]

    def granted(item: int) -> Iterable[Grant]:
        key = keys[item]
        if key["outcome"] == MALFORMED:
            talk = (key["client"], key["server"], key["protocol"], key["port"])
            sort = "faults" if key["function"] >= FAULT_FUNCTIONS else "malformed"
            return [grants.conversation(known, *talk, **{sort: True})]
        if key["action"] != READ:
            return grants.of_accesses(known, keys[item, None])
        # Only a few of a poll's reads are flagged, and they stand for all.
        beside = keys[slice(*np.searchsorted(window, [window[item], window[item] + 1]))]
        is_alike = [beside[name] == key[name] for name in ("client", "server", "port", "action")]
        return grants.of_accesses(known, beside[np.all(is_alike, axis=0)][:MAX_READS])

    yield certain("rules", window, flags, reason, granted)


def _kinds(keys: Array, known: Known) -> Array:
    is_write, is_read = keys["action"] == WRITE, keys["action"] == READ
    return np.select(
        [
            keys["outcome"] == MALFORMED,
            is_write & (known.operation(keys, "client action") < 0),
            is_write,
            keys["action"] == CONTROL,
            keys["action"] == PROGRAM,
            keys["action"] == UPLOAD,
            is_read & (known.operation(keys, "client server port") < 0),
            is_read,
        ],
        [
            kinds.BAD_MESSAGE,
            kinds.ROGUE_WRITE,
            kinds.NEW_WRITE,
            kinds.NEW_CONTROL,
            kinds.NEW_PROGRAM,
            kinds.NEW_UPLOAD,
            kinds.ROGUE_READ,
            kinds.NEW_READ,
        ],
        kinds.NEW_FUNCTION,
    )


def _is_routine_write(keys: Array, known: Known) -> Array:
    """A familiar kind of write to an address that its client polls, from a list still growing."""
    is_unsettled = pick(known.operations["settled"] == 0, known.operation(keys), False)
    as_reads = keys.copy()
    as_reads["action"] = READ
    is_polled = known.permits(as_reads, "client server port unit action space")
    return (keys["action"] == WRITE) & is_unsettled & is_polled


def _expected(key: Record, known: Known) -> str:
    verb = {READ: "reads", WRITE: "writes to"}.get(key["action"])
    if verb is None:
        return f"{known.book.text(key['client'])} never sends this function to this device"
    same = "server port unit action"
    peers = np.flatnonzero(Index(*fields(key[None], same)).has(*fields(known.operations, same)))
    entries = [known.baseline.operations[peer] for peer in peers]
    own = [entry for entry in entries if entry.client == known.book.text(key["client"])]
    if own:
        habits = phrases.listing(
            f"{entry.space} {entry.addresses} (function {entry.function})".strip() for entry in own
        )
        return f"{own[0].client} only {verb} {habits} of this device"
    clients = phrases.listing(entry.client for entry in entries)
    return f"only {clients} {verb} this device" if clients else f"no host {verb} this device"
