"""Rules about the range of values that are read and written."""

from collections.abc import Iterator

import numpy as np

from stillwell.core.batches import Record, ranges
from stillwell.core.tables import fields
from stillwell.core.terms import WRITE
from stillwell.detectors import kinds, phrases
from stillwell.detectors.contract import Reason, Scores, certain
from stillwell.detectors.subjects import of_accesses, of_devices
from stillwell.features.extractor import Features
from stillwell.features.known import SIGNAL_KEY
from stillwell.features.signals import addressed, signed
from stillwell.features.tally import HIGH, LOW


def _range(signal: Record) -> str:
    return f"a value from {phrases.number(signal['low'])} to {phrases.number(signal['high'])}"


def check_readings(features: Features) -> Iterator[Scores]:
    signals, readings = features.extractor.signals, features.readings
    is_high = readings.high > signals["high"]
    window, column = np.nonzero(is_high | (readings.low < signals["low"]))
    if not len(window):
        return
    flags = of_devices(features, kinds.WILD_VALUE, window, signals[column])

    def reason(item: int) -> Reason:
        at, signal = (window[item], column[item]), signals[column[item]]
        seen = phrases.value(signal["space"], (readings.high if is_high[at] else readings.low)[at])
        name = phrases.signal(features.extractor.known.book, signal)
        return Reason(f"{name} read {seen}", _range(signal))

    yield certain("rules", window, flags, reason)


def check_writes(features: Features) -> Iterator[Scores]:
    accesses, book = features.windows.accesses, features.extractor.known.book
    writes = accesses.cells_of((accesses.keys["action"] == WRITE) & (accesses.keys["n_values"] > 0))
    if not len(writes):
        return
    keys = accesses.keys[accesses.cells["key"][writes]]
    column = features.extractor.reader.index.find(*fields(addressed(keys), SIGNAL_KEY))
    extremes = features.windows.values[ranges(accesses.cells["values"][writes], keys["n_values"])]
    cell = np.repeat(writes, keys["n_values"])[column >= 0]
    signals, extremes = features.extractor.signals[column[column >= 0]], extremes[column >= 0]
    extremes = extremes[:, [LOW, HIGH]]
    extremes = np.where(signals["signed"][:, None], signed(extremes), extremes)
    is_wild = (extremes < signals["low"][:, None]) | (extremes > signals["high"][:, None])
    found, side = np.nonzero(is_wild)
    flags = of_accesses(features, kinds.WILD_WRITE, cell[found])
    flags["address"] = signals["address"][found]

    def reason(item: int) -> Reason:
        signal = signals[found[item]]
        amount = phrases.value(signal["space"], extremes[found[item], side[item]])
        client = book.text(flags["actor"][item])
        return Reason(f"{client} set {phrases.signal(book, signal)} to {amount}", _range(signal))

    yield certain("rules", accesses.cells["window"][cell[found]], flags, reason)
