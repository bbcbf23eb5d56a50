"""Rows, accesses, devices and signals as the subjects of flags."""

from collections.abc import Callable, Iterable

import numpy as np

from stillwell.core.addresses import MANY, NOBODY
from stillwell.core.batches import Array
from stillwell.core.tables import Index, fields, pick
from stillwell.core.terms import SECOND_NS
from stillwell.detectors.contract import Reason, Scores, subjects
from stillwell.features.extractor import Features

CROWD = 8  # this many new clients of one server in a window are a flood, not individuals


def of_rows(features: Features, kind: Array | int, cell_numbers: Array) -> Array:
    keys, cells = features.windows.rows
    standing, cells = features.standing, cells[cell_numbers]
    key = cells["key"]
    is_crowd = features.sums.fan_in[features.sums.cells.numbers[cell_numbers]] >= CROWD
    return subjects(
        kind,
        cells["ts_ns"],
        actor=np.where(is_crowd & ~standing.is_client_known[key], MANY, standing.client[key]),
        target=standing.server[key],
        protocol=keys["protocol"][key],
        client_port=cells["client_port"],
        port=keys["port"][key],
    )


def of_accesses(features: Features, kind: Array | int, cell_numbers: Array) -> Array:
    cells = features.windows.accesses.cells[cell_numbers]
    keys = features.windows.accesses.keys[cells["key"]]
    return subjects(
        kind,
        cells["ts_ns"],
        actor=keys["client"],
        target=keys["server"],
        client_port=cells["client_port"],
        **{name: keys[name] for name in ("protocol", "port", "app", "unit", "space", "address")},
    )


def of_devices(features: Features, kind: int, window: Array, devices: Array) -> Array:
    """`devices` has a server, a port and a unit. Its usual client stands in as the actor."""
    talks = features.extractor.known.conversations
    talks = talks[talks["app"] > 0]
    talk = Index(*fields(talks, "server port")).find(*fields(devices, "server port"))
    return subjects(
        kind,
        features.windows.windows["second"][window] * SECOND_NS,
        actor=pick(talks["client"], talk, NOBODY),
        target=devices["server"],
        protocol=pick(talks["protocol"], talk, 0),
        port=devices["port"],
        app=pick(talks["app"], talk, 0),
        unit=devices["unit"],
    )


def score_signals(
    measure: str,
    kind: int,
    features: Features,
    window: Array,
    signal: Array,
    score: Array,
    reason: Callable[[int], Reason],
    inputs: Callable[[int], Iterable[int]] = lambda _: (),
) -> Scores:
    """`inputs` gives the other signals that an item's score rests on."""
    homes = features.extractor.homes

    def related(item: int) -> list[int]:
        return [int(homes["server"][one]) for one in inputs(item) if one < len(homes)]

    def subjects(items: Array) -> Array:
        return of_devices(features, kind, window[items], homes[signal[items]])

    return Scores(measure, window, score, subjects, reason, related, signal)
