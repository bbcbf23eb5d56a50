"""The sensor's reports of its own blindness."""

from collections.abc import Iterator

import numpy as np

from stillwell.core.terms import SECOND_NS
from stillwell.detectors import kinds
from stillwell.detectors.contract import Detector, Reason, Scores, certain, subjects
from stillwell.features.extractor import Features


class Health(Detector):
    """Always on, and no part of the OR."""

    name = "health"

    def score(self, features: Features) -> Iterator[Scores]:
        window = np.flatnonzero(features.is_blind)
        flags = subjects(kinds.NO_TRAFFIC, features.windows.windows["second"][window] * SECOND_NS)

        def reason(item: int) -> Reason:
            return Reason(
                f"no packet at all for {features.idle[window[item]]} s",
                f"traffic within {self.known.baseline.quiet_after_s} s; check the mirror port",
            )

        yield certain("health", window, flags, reason)
