"""What `local` and `global` share: scores for devices, and evidence summed over recent windows."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stillwell.core.batches import Array
from stillwell.core.state import Stateful
from stillwell.core.terms import NO_UNIT
from stillwell.detectors.contract import Reason, Scores
from stillwell.detectors.subjects import of_devices
from stillwell.features.extractor import Features

TRAIL = 8  # windows with traffic
MAX_EVIDENCE = 6.0  # nats from one window: a short capture cannot vouch for rarer than 1 in 400


class Trail(Stateful):
    """Each device's evidence over its last `TRAIL` windows. One odd window is everyday life."""

    STATE = ("_recent",)

    def __init__(self, devices: int) -> None:
        self._recent = np.zeros((TRAIL - 1, devices), np.float32)

    def add(self, evidence: Array) -> Array:
        if not len(evidence):
            return evidence
        joined = np.concatenate([self._recent, np.minimum(evidence, MAX_EVIDENCE)], dtype=np.float32)
        self._recent[:] = joined[1 - TRAIL :]
        return sliding_window_view(joined, TRAIL, axis=0).sum(axis=-1, dtype=np.float64)


def score_devices(
    measure: str,
    kind: int,
    features: Features,
    windows: Array,
    score: Array,
    reason: Callable[[int, int], Reason],
    partners: Callable[[int], Iterable[int]] = lambda _: (),
) -> Scores:
    """`score` is `[windows, device]`; `reason` takes a window and a device."""
    devices, talks = features.extractor.layout.devices, features.extractor.known.conversations
    count = len(devices)

    def related(item: int) -> list[int]:
        device = devices[item % count]
        hosts = devices["server"][list(partners(item % count))].tolist()
        if device["unit"] == NO_UNIT:  # a client's traffic changes with that of what it polls
            hosts += talks["server"][talks["client"] == device["server"]].tolist()
        return hosts

    return Scores(
        measure,
        np.repeat(windows, count),
        score.ravel(),
        lambda items: of_devices(features, kind, windows[items // count], devices[items % count]),
        lambda item: reason(windows[item // count], item % count),
        related,
    )
