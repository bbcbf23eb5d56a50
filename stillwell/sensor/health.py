"""The sensor's reports of its own blindness."""

from collections.abc import Callable, Iterator

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.terms import SECOND_NS
from stillwell.detectors import kinds
from stillwell.detectors.contract import Detector, Reason, Scores, certain, subjects
from stillwell.features.extractor import Features

ONE_WAY_WINDOWS = 5


class Health(Detector):
    """Always on, and no part of the OR."""

    name = "health"

    def score(self, features: Features) -> Iterator[Scores]:
        def alarm(kind: int, is_raised: Array, reason: Callable[[int], Reason]) -> Scores:
            window = np.flatnonzero(is_raised)
            flags = subjects(kind, features.windows.windows["second"][window] * SECOND_NS)
            return certain("health", window, flags, lambda item: reason(window[item]))

        yield alarm(
            kinds.NO_TRAFFIC,
            features.is_blind,
            lambda window: Reason(
                f"no packet at all for {features.idle[window]} s",
                f"traffic within {self.known.baseline.quiet_after_s} s; check the mirror port",
            ),
        )
        yield alarm(
            kinds.ONE_WAY,
            features.one_way >= ONE_WAY_WINDOWS,
            lambda _: Reason(
                "polling goes on, but no packet in the other direction is seen",
                "both directions; mirror what the port sends as well as what it receives",
            ),
        )
