"""Rules about the range of values that are read and written."""

from collections.abc import Iterator

import numpy as np

from stillwell.core.batches import Record
from stillwell.core.terms import WRITE
from stillwell.detectors import kinds, phrases
from stillwell.detectors.contract import Reason, Scores, certain
from stillwell.detectors.subjects import of_accesses, score_signals
from stillwell.features.extractor import Features


def _range(signal: Record) -> str:
    return f"a value from {phrases.number(signal['low'])} to {phrases.number(signal['high'])}"


def check_readings(features: Features) -> Iterator[Scores]:
    extractor, readings = features.extractor, features.readings
    is_high = readings.high > extractor.signals["high"]
    window, signal = np.nonzero(is_high | (readings.low < extractor.signals["low"]))

    def reason(item: int) -> Reason:
        at, name = (window[item], signal[item]), phrases.signal(extractor, signal[item])
        key = extractor.signals[signal[item]]
        seen = phrases.value(key["space"], (readings.high if is_high[at] else readings.low)[at])
        return Reason(f"{name} read {seen}", _range(key), name)

    yield score_signals(
        "rules", kinds.WILD_VALUE, features, window, signal, np.ones(len(window)), reason
    )


def check_writes(features: Features) -> Iterator[Scores]:
    extractor, accesses = features.extractor, features.windows.accesses
    writes = extractor.reader.samples(features.windows, accesses.keys["action"] == WRITE)
    signals = extractor.signals[writes["signal"]]
    is_high = writes["high"] > signals["high"]
    found = np.flatnonzero(is_high | (writes["low"] < signals["low"]))
    if not len(found):
        return
    flags = of_accesses(features, kinds.WILD_WRITE, writes["cell"][found])
    flags["address"] = signals["address"][found]

    def reason(item: int) -> Reason:
        write, key = writes[found[item]], signals[found[item]]
        amount = phrases.value(key["space"], write["high" if is_high[found[item]] else "low"])
        client, name = (
            extractor.known.book.text(flags["actor"][item]),
            phrases.signal(extractor, write["signal"]),
        )
        return Reason(f"{client} set {name} to {amount}", _range(key), name)

    yield certain("rules", accesses.cells["window"][writes["cell"][found]], flags, reason)
