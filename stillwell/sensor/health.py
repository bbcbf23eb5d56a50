"""The sensor's reports of its own blindness."""

from collections.abc import Callable, Iterator

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.model import Model
from stillwell.core.terms import SECOND_NS
from stillwell.detectors import kinds
from stillwell.detectors.contract import Detector, Reason, Scores, certain, subjects
from stillwell.detectors.grants import TOO_BROAD
from stillwell.detectors.phrases import counted
from stillwell.features.extractor import Extractor, Features

ONE_WAY_WINDOWS = 5


class Health(Detector):
    """Always on, and no part of the OR."""

    name = "health"

    def __init__(self, model: Model, extractor: Extractor) -> None:
        super().__init__(model, extractor)
        self.plugin_errors: dict[str, str] = {}  # in this batch, or ""

    def score(self, features: Features) -> Iterator[Scores]:
        def alarm(kind: int, is_raised: Array, reason: Callable[[int], Reason]) -> Scores:
            window = np.flatnonzero(is_raised)
            flags = subjects(kind, features.windows.windows["second"][window] * SECOND_NS)
            return certain(
                "health", window, flags, lambda item: reason(window[item]), lambda _: [TOO_BROAD]
            )

        yield alarm(
            kinds.NO_TRAFFIC,
            features.is_blind,
            lambda window: Reason(
                f"no packet at all for {features.idle[window]} s",
                f"traffic within {self.known.baseline.quiet_after_s} s; check the mirror port",
            ),
        )
        dropped = features.windows.windows["dropped"]
        yield alarm(
            kinds.DROPS,
            dropped > 0,
            lambda window: Reason(
                f"{counted(dropped[window], 'operation')} in 1 s found no room, and went unjudged",
                "far fewer distinct operations; so many may be meant to hide a command",
            ),
        )
        failures = [f"{name} raised {error}" for name, error in self.plugin_errors.items() if error]
        self.plugin_errors.update(dict.fromkeys(self.plugin_errors, ""))
        yield alarm(
            kinds.PLUGIN_FAILED,
            np.full(len(features.windows), bool(failures)),
            lambda _: Reason("; ".join(failures)[:500], "scores; the other detectors carry on"),
        )
        yield alarm(
            kinds.ONE_WAY,
            features.one_way >= ONE_WAY_WINDOWS,
            lambda _: Reason(
                "polling goes on, but no packet in the other direction is seen",
                "both directions; mirror what the port sends as well as what it receives",
            ),
        )
