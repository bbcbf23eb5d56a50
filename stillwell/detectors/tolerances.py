"""Thresholds that an operator has raised, each for one measure of one signal, device or pair."""

from collections import defaultdict

import numpy as np

from stillwell.core.addresses import NOBODY, host_id, name_id
from stillwell.core.batches import Array
from stillwell.core.entries import Point, Tolerance
from stillwell.core.spaces import NO_SPACE
from stillwell.core.tables import Index, fields, pick
from stillwell.core.terms import NO_ADDRESS, NO_UNIT
from stillwell.detectors.contract import Scores
from stillwell.detectors.kinds import KINDS
from stillwell.features.extractor import Extractor
from stillwell.features.known import SIGNAL_KEY, signal_key

_HAS_CLIENT = np.array([kind.scope.has_actor for kind in KINDS])


class Tolerances:
    def __init__(self, extractor: Extractor) -> None:
        self._signals, by_measure = extractor.signals, defaultdict(list)
        for entry in extractor.known.baseline.tolerances:
            by_measure[entry.measure].append(entry)
        self._limits = {
            measure: (
                Index(*np.array(list(map(_key, entries))).T),
                np.array([e.up_to for e in entries]),
            )
            for measure, entries in by_measure.items()
        }

    def exceeded(self, scores: Scores, items: Array) -> Array:
        """Those of the items that are still to be flagged."""
        if scores.measure not in self._limits or not len(items):
            return items
        index, limits = self._limits[scores.measure]
        key: list[Array | int]
        if scores.signal is not None:
            key = [*fields(self._signals[scores.signal[items]], SIGNAL_KEY), NOBODY]
        else:
            found = scores.subjects(items)
            client = found["actor"] * _HAS_CLIENT[found["kind"]]
            key = [*fields(found, "target port unit"), NO_SPACE, NO_ADDRESS, client]
        return items[scores.score[items] > pick(limits, index.find(*key), -np.inf)]


def _key(entry: Tolerance) -> tuple[int, ...]:
    if entry.name or entry.space:
        point = entry.model_dump(include=set(Point.model_fields), exclude_unset=True)
        return *signal_key(Point(**point)), NOBODY
    target = host_id(entry.server) if entry.server else name_id(entry.device)
    unit, client = NO_UNIT if entry.unit is None else entry.unit, entry.client
    return (
        target,
        entry.port * bool(entry.server),
        unit,
        NO_SPACE,
        NO_ADDRESS,
        host_id(client) if client else NOBODY,
    )
