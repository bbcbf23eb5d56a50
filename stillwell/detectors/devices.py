"""What `local` and `global` share: scores for devices, and evidence summed over recent windows."""

from collections.abc import Callable, Iterable

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.jit import kernel
from stillwell.core.state import Stateful
from stillwell.core.terms import NO_UNIT
from stillwell.detectors import phrases
from stillwell.detectors.contract import Reason, Scores
from stillwell.detectors.subjects import of_devices
from stillwell.features import vectors
from stillwell.features.extractor import Features
from stillwell.features.symbols import N_TRAFFIC

MAX_EVIDENCE = 6.0  # nats from one window: a short capture cannot vouch for rarer than 1 in 400
ALLOWANCE = 1.0  # nats a window that count for nothing
RETENTION = 0.97
_LOWEST_SCORE = 0.1  # no threshold is this low


class Trail(Stateful):
    """A leaky CUSUM of each device's evidence. One odd window is everyday life; a run is not."""

    STATE = ("_total",)

    def __init__(self, devices: int) -> None:
        self._total = np.zeros(devices)

    def add(self, features: Features, evidence: Array) -> Array:
        """The totals, or zero in a window that adds nothing to its own."""
        totals = np.array(evidence, np.float64, order="C")
        _accumulate(features.windows.windows, features.is_telling, totals, self._total)
        return totals


@kernel
def _accumulate(windows: Array, is_telling: Array, evidence: Array, total: Array) -> None:
    for window in range(len(evidence)):
        for device in range(len(total)):
            gain = 0.0
            if windows[window].fresh:
                total[device] = 0
            if is_telling[window, device]:
                gain = min(evidence[window, device], MAX_EVIDENCE) - ALLOWANCE
                total[device] = max(RETENTION * total[device] + gain, 0.0)
            evidence[window, device] = total[device] if gain > 0 else 0.0


def score_devices(
    measure: str,
    kind: int,
    features: Features,
    score: Array,
    reason: Callable[[int, int], Reason],
    partners: Callable[[int], Iterable[int]] = lambda _: (),
) -> Scores:
    """`score` is `[window, device]`; `reason` takes a window and a device."""
    devices, talks = features.extractor.layout.devices, features.extractor.known.conversations
    window, device = np.nonzero(score > _LOWEST_SCORE)

    def related(item: int) -> list[int]:
        key, extractor = devices[device[item]], features.extractor
        hosts = devices["server"][list(partners(device[item]))].tolist()
        if key["unit"] == NO_UNIT:  # a client's traffic changes with that of what it polls
            hosts += talks["server"][talks["client"] == key["server"]].tolist()
        return (
            hosts
            + extractor.homes["server"][
                np.flatnonzero(extractor.layout.traits["owner"] == device[item])
            ].tolist()
        )

    return Scores(
        measure,
        window,
        score[window, device],
        lambda items: of_devices(features, kind, window[items], devices[device[items]]),
        lambda item: reason(window[item], device[item]),
        related,
    )


def contrast(features: Features, window: int, device: int, cluster: int) -> Reason:
    """The column in which a device's vector differs most from a cluster's centre."""
    assert features.extractor.coding
    scaling, codebook = features.extractor.coding
    centre = codebook.centres[device, cluster]
    vector = scaling.vectors(features.traffic[window, None], features.values[window, None])
    column = int(np.nanargmax(np.abs(vector[0, device] - centre)))
    if column < N_TRAFFIC:
        name = list(vectors.COLUMNS)[column]
        usual = max(np.expm1(centre[column] / vectors.WEIGHTS[column]), 0)
        seen = features.traffic[window, device, column]
        return Reason(f"{seen:,.0f} {name}", f"about {usual:,.0f} {name}")
    slot = (device, column - N_TRAFFIC)
    extractor, signal = features.extractor, scaling.signal[slot]
    usual = scaling.low[slot] + scaling.span[slot] * centre[column] / scaling.weight[slot]
    key = extractor.signals[signal]
    name = extractor.names[signal] or phrases.points(
        extractor.known.book, key["space"], key["address"]
    )
    return Reason(
        f"{name} at {phrases.reading(extractor, signal, features.values[window, signal])}",
        f"about {phrases.estimate(extractor, signal, usual, scaling.span[slot] / 20)}",
        phrases.signal(extractor, signal),
    )
