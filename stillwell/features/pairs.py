"""Redundant pairs: a host that does just what its partner may do is taken for that partner."""

from dataclasses import replace

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.tables import fields, pick
from stillwell.core.terms import NO_ACTION, REQUEST
from stillwell.features.conversations import ends
from stillwell.features.known import Known
from stillwell.features.windows import Tally, Windows


def as_partners(windows: Windows, known: Known) -> Windows:
    """Whatever else it does keeps its own address, so an alert names the right host."""
    if not known.baseline.redundant:
        return windows
    rows = Tally(_rows(windows.rows.keys.copy(), known), windows.rows.cells)
    accesses = Tally(_accesses(windows.accesses.keys.copy(), known), windows.accesses.cells)
    return replace(windows, rows=rows, accesses=accesses)


def _rows(keys: Array, known: Known) -> Array:
    def is_permitted(keys: Array) -> Array:
        talk = (*ends(keys), keys["protocol"], keys["port"])
        has_function = known.function_index.has(*talk[:2], *fields(keys, "port action function"))
        return (known.conversation(*talk) >= 0) & (has_function | (keys["action"] == NO_ACTION))

    is_settled = is_permitted(keys)
    for sides in (["src"], ["dst"], ["src", "dst"]):
        swapped = keys.copy()
        for side in sides:
            host, mac = keys[side], keys[f"{side}_mac"]
            swapped[side] = known.partner(host)
            # A host with no MAC on record has none that could be wrong.
            is_unchecked = (swapped[side] != host) & ~known.bound_index.has(host)
            usual = pick(known.bindings["mac"], known.bound_index.find(swapped[side]), 0)
            swapped[f"{side}_mac"] = np.where(is_unchecked, usual, mac)
        is_better = ~is_settled & is_permitted(swapped)
        keys[is_better], is_settled = swapped[is_better], is_settled | is_better
    return keys


def _accesses(keys: Array, known: Known) -> Array:
    # A report may have a function of its own, which no request names.
    is_report = (keys["outcome"] != REQUEST) & ~np.isin(
        keys["function"], known.operations["function"]
    )

    def is_permitted(keys: Array) -> Array:
        is_polled = known.operation(keys, "client server port unit") >= 0
        return np.where(is_report, is_polled, known.permits(keys))

    is_settled = is_permitted(keys)
    for sides in (["client"], ["server"], ["client", "server"]):
        swapped = keys.copy()
        for side in sides:
            swapped[side] = known.partner(keys[side])
        is_better = ~is_settled & is_permitted(swapped)
        keys[is_better], is_settled = swapped[is_better], is_settled | is_better
    return keys
