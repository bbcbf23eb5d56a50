"""Set points and commands that no longer read as they were last written."""

from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array, record
from stillwell.core.jit import kernel
from stillwell.core.model import Model
from stillwell.core.state import Stateful
from stillwell.detectors import kinds, phrases
from stillwell.detectors.contract import Reason, Scores
from stillwell.detectors.subjects import score_signals
from stillwell.features.extractor import Course, Features

# Readings. A new value is then taken to stand, or one lost packet would alarm for good.
MAX_DISPUTE = 300
MAX_LAG = 3  # readings before a write shows
_ORDER = record(f8="value", i8="disputes is_written")


class Commanded(NamedTuple):
    signals: Array  # those that read back what was written
    is_only_written: Array  # and that nothing but a write ever changed


class Orders(Stateful):
    """Follows, for some signals, the value that each should hold."""

    STATE = ("_orders",)

    def __init__(self, commanded: Commanded) -> None:
        self._commanded, self._orders = commanded, np.zeros(len(commanded.signals), _ORDER)
        self._orders["value"] = np.nan

    def of(self, course: Course) -> Array:
        """`[window, signal]`: that value, and for how many readings it has read otherwise."""
        signals, readings = self._commanded.signals, course.readings
        out = np.zeros((len(course.windows), len(signals)), _ORDER)
        read, written = (
            np.take(part, signals, axis=1) for part in (readings.last, readings.written)
        )
        # A write may have gone unseen while a signal was not being read.
        is_lost = np.isnan(np.take(course.values, signals, axis=1)) & np.isnan(written)
        is_lost |= (course.windows.windows["fresh"] == 1)[:, None]
        _follow(is_lost, read, written, self._commanded.is_only_written, self._orders, out)
        return out


@kernel
def _follow(
    is_lost: Array, read: Array, written: Array, is_only_written: Array, orders: Array, out: Array
) -> None:
    for window in range(len(read)):
        for column in range(len(orders)):
            order, value = orders[column], read[window, column]
            if is_lost[window, column] or order.disputes >= MAX_DISPUTE:
                order.value, order.disputes, order.is_written = np.nan, 0, False
            if not np.isnan(written[window, column]):
                if written[window, column] != order.value:
                    order.disputes = 0
                order.value, order.is_written = written[window, column], True
            if np.isnan(value):
                continue
            if np.isnan(order.value) and is_only_written[column]:
                order.value = value
            order.disputes = order.disputes + 1 if abs(value - order.value) > 0 else 0
            out[window, column] = order
            if value == order.value and not is_only_written[column]:
                order.value = np.nan  # obeyed; from here on the device may change it too


class Readback(Stateful):
    STATE = ("_orders",)

    def __init__(self, model: Model) -> None:
        self._signals = model.part(Commanded).signals
        self._orders = Orders(model.part(Commanded))

    def score(self, features: Features) -> Scores:
        extractor, orders = features.extractor, self._orders.of(features)
        window, column = np.nonzero(orders["disputes"])
        signal, orders = self._signals[column], orders[window, column]

        def reason(item: int) -> Reason:
            name = phrases.signal(extractor, signal[item])
            seen, ordered = (
                phrases.reading(extractor, signal[item], value)
                for value in (
                    features.readings.last[window[item], signal[item]],
                    orders["value"][item],
                )
            )
            why = (
                "the value last written"
                if orders["is_written"][item]
                else "since only writes change it"
            )
            return Reason(f"{name} read {seen}", f"{ordered}, {why}", name)

        return score_signals(
            "local.readback", kinds.READBACK, features, window, signal, orders["disputes"], reason
        )
