"""Rules about the range of values that are read and written."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stillwell.core.batches import Record
from stillwell.core.grants import Grant
from stillwell.core.terms import WRITE
from stillwell.detectors import kinds, phrases
from stillwell.detectors.contract import Reason, Scores, certain
from stillwell.detectors.grants import wider_range
from stillwell.detectors.subjects import of_accesses, score_signals
from stillwell.features.extractor import Features


def _range(signal: Record) -> str:
    return f"a value from {phrases.number(signal['low'])} to {phrases.number(signal['high'])}"


def check_readings(features: Features) -> Iterator[Scores]:
    extractor, readings = features.extractor, features.readings
    is_high = readings.high > extractor.signals["high"]
    window, signal = np.nonzero(is_high | (readings.low < extractor.signals["low"]))

    at = (window, signal)
    seen = np.where(is_high[at], readings.high[at], readings.low[at])

    def reason(item: int) -> Reason:
        key, name = extractor.signals[signal[item]], phrases.signal(extractor, signal[item])
        return Reason(f"{name} read {phrases.value(key['space'], seen[item])}", _range(key), name)

    scores = score_signals(
        "rules.range", kinds.WILD_VALUE, features, window, signal, np.ones(len(window)), reason
    )
    yield replace(scores, grants=lambda item: [wider_range(extractor, signal[item], seen[item])])


def check_writes(features: Features) -> Iterator[Scores]:
    extractor, accesses = features.extractor, features.windows.accesses
    writes = extractor.reader.samples(features.windows, accesses.keys["action"] == WRITE)
    signals = extractor.signals[writes["signal"]]
    is_high = writes["high"] > signals["high"]
    found = np.flatnonzero(is_high | (writes["low"] < signals["low"]))
    if not len(found):
        return
    flags = of_accesses(features, kinds.WILD_WRITE, writes["cell"][found])
    flags["address"], signal = signals["address"][found], writes["signal"][found]
    seen = np.where(is_high, writes["high"], writes["low"])[found]

    def reason(item: int) -> Reason:
        write, key = writes[found[item]], signals[found[item]]
        amount = phrases.value(key["space"], seen[item])
        client, name = (
            extractor.known.book.text(flags["actor"][item]),
            phrases.signal(extractor, write["signal"]),
        )
        return Reason(f"{client} set {name} to {amount}", _range(key), name)

    def granted(item: int) -> list[Grant]:
        return [wider_range(extractor, signal[item], seen[item])]

    window = accesses.cells["window"][writes["cell"][found]]
    yield replace(certain("rules", window, flags, reason, granted), signal=signal)
