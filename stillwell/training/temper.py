"""How noisy each signal is, and how often it comes round: what an expert may believe of it."""

import numpy as np

from stillwell.core.batches import Array, Record
from stillwell.core.terms import ANALOGUE, COUNTER, DAY_S, STATE
from stillwell.features.history import AGE, BEFORE, N_VIEWS, NOW, STEP
from stillwell.training.relatives import centred

MIN_CROSSINGS = 8  # of its mean: any two signals that only trend look related
SEASONED_DAYS = 7  # of data, before the time of day or a distant relative is trusted
ACCURACY = 1e-3  # of its reading: no instrument is trusted to be better
OFFSET = 5e-3  # of its span: nor to come to rest at quite the same value every day
RIPPLE = 0.05  # of its usual step: nor to be quite still there
SEASONED = 0.2  # the share of those two that is kept once a week has shown how days differ
SMOOTH, LEVEL_BLUR = 0.1, 0.02  # a level's step, and what its own height tells, against its span
EXACTNESS = 0.03  # of a state's step: its spread where it was never wrong


class Temper:
    """Arrays by signal. The time of day, numbered `clock`, follows the last signal."""

    def __init__(self, views: Array, traits: Array, lively: Array, seconds: int) -> None:
        self.clock, self.is_seasoned = len(traits), seconds >= SEASONED_DAYS * DAY_S
        self.kinds = np.append(traits["kind"], ANALOGUE)
        self.noise = np.ones((self.clock + 1, N_VIEWS))
        self.floors = np.ones((self.clock, 2))  # the least spread of a value, and of a step
        self.level_noise = np.zeros(self.clock + 1)
        self.crossings = np.append(np.zeros(self.clock), np.inf)
        for signal in lively:
            self._survey(signal, views[signal * N_VIEWS :][:N_VIEWS], traits[signal])

    def _survey(self, signal: int, views: Array, traits: Record) -> None:
        values = views[NOW].astype(np.float64)
        values = values[~np.isnan(values)]
        is_state = traits["kind"] == STATE
        self.noise[signal] = traits["resolution"] * (EXACTNESS / 10 if is_state else 12**-0.5)
        self.noise[signal, AGE] = 0.5
        self.floors[signal] = EXACTNESS * traits["resolution"]
        if not is_state:
            error = max(self.noise[signal, NOW], ACCURACY * np.sqrt(np.mean(values**2)))
            self.noise[signal, [NOW, BEFORE]] = error
            steps = centred(views[None, STEP])
            doubt = SEASONED if self.is_seasoned else 1
            self.floors[signal] = (
                max(error, doubt * OFFSET * np.ptp(values)),
                max(traits["resolution"] / 2, doubt * RIPPLE * steps.std()),
            )
            # A level that rested at one height does not spring back to it.
            self.level_noise[signal] = (
                LEVEL_BLUR * np.ptp(values) * (steps.std() < SMOOTH * values.std())
            )
        margin = (values - values.mean()) / (values.std() + 1e-30)
        crossings = np.count_nonzero(np.diff(margin[abs(margin) > (0 if is_state else 0.5)] > 0))
        self.crossings[signal] = crossings * (traits["kind"] != COUNTER)

    def recurs(self, signal: int) -> bool:
        return bool(self.crossings[signal] >= MIN_CROSSINGS)
