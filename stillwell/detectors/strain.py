"""Prediction errors weighed over several spans of time: a jump, a lasting bias, a frozen value."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.jit import helper, kernel
from stillwell.core.model import Model
from stillwell.core.state import Stateful
from stillwell.core.terms import STATE
from stillwell.detectors import kinds, phrases
from stillwell.detectors.contract import Reason, Scores
from stillwell.detectors.subjects import score_signals
from stillwell.features.extractor import Extractor, Features
from stillwell.features.history import AGE, MAX_AGE, N_VIEWS, NOW, STEP
from stillwell.features.predictor import Errors, Predictors, predict

# The statistics kept for each expert: its error; the recent size of its errors; their average over
# a short and a long span, in which noise cancels; and the surprise, in nats, at its stillness.
N_STATISTICS = 5
JUMP, UNREST, SHORT, LONG, STILL = range(N_STATISTICS)
SPANS = (1, 5, 16, 64, 1)  # in readings
MAX_PULL = 4.0  # of one reading on an average: a bias is many errors, not one large one
LINGER = 1  # readings that an alarm outlasts its cause by
_RESERVE = 0.5  # of its limit, that an average keeps while a quicker one is past its own
_LOWEST_SCORE = 0.5

# The measure that each statistic counts toward: of an expert on values, then of one on steps.
MEASURES = np.array(
    [
        ["global.jump", "global.unrest", "global.drift", "global.drift", ""],
        ["local.jump", "local.unrest", "local.drift", "local.drift", "local.frozen"],
    ]
)
_KINDS = {
    "local.jump": kinds.ODD_VALUE,
    "local.unrest": kinds.ODD_VALUE,
    "local.drift": kinds.DRIFT,
    "local.frozen": kinds.FROZEN,
    **dict.fromkeys(MEASURES[0], kinds.ODD_RELATION),
}


class Units(NamedTuple):
    usual: Array  # [expert, statistic]: about the most that clean data showed; it scores 1


class Strain(Stateful):
    """Watches either the experts on steps, or those on values."""

    STATE = ("_totals",)

    def __init__(self, model: Model, extractor: Extractor, is_step: bool) -> None:
        self.predictors = model.part(Predictors)
        self.chosen = on_duty(self.predictors, extractor.is_absent, is_step)
        self._measures, self._units = MEASURES[int(is_step)], model.part(Units).usual[self.chosen]
        self._limits = _limits(self._units, self._measures, model.thresholds)
        self._totals = np.zeros((len(self.chosen), N_STATISTICS))
        self._inputs = cache(lambda row: self.predictors.inputs(int(self.chosen[row])))

    def errors(self, features: Features) -> Errors:
        return predict(self.predictors, self.chosen, features.views)

    def score(self, features: Features, errors: Errors) -> Iterator[Scores]:
        weighed = weigh(errors, features.windows.windows, self._limits, self._totals)
        found = np.flatnonzero(
            weighed > (_LOWEST_SCORE * self._units[..., None]).astype(np.float32)
        )
        at = np.array(np.unravel_index(found, weighed.shape))
        score = weighed.ravel()[found] / self._units[at[0], at[1]]
        for measure in dict.fromkeys(filter(None, self._measures)):
            is_mine = (self._measures == measure)[at[1]]
            yield self._scores(measure, features, errors, at[:, is_mine], score[is_mine])

    def _scores(
        self, measure: str, features: Features, errors: Errors, at: Array, score: Array
    ) -> Scores:
        row, statistic, window = at
        return score_signals(
            measure,
            _KINDS[measure],
            features,
            window,
            self.predictors.experts["signal"][self.chosen[row]],
            score,
            lambda item: self.reason(features, errors, row[item], window[item], statistic[item]),
            lambda item: self._inputs(row[item]),
        )

    def reason(
        self, features: Features, errors: Errors, row: int, window: int, statistic: int = JUMP
    ) -> Reason:
        extractor, expert = features.extractor, self.predictors.experts[self.chosen[row]]
        signal, spread = expert["signal"], errors.spread[row, window]
        views = features.views[signal * N_VIEWS :, window]
        now = features.readings.last[window, signal]
        now = views[NOW] if np.isnan(now) else now
        expected = now - errors.residual[row, window]
        seen = np.array([now, *(part[window, signal] for part in features.readings[:2])])
        seen = seen[np.nanargmax(abs(seen - expected))] if statistic == JUMP else now
        name, amount = phrases.signal(extractor, signal), phrases.reading(extractor, signal, seen)
        others = (one for one in self._inputs(row) if one != signal)
        grounds = phrases.listing(
            ["its past"] * expert["is_step"]
            + [phrases.short_signal(extractor, one) for one in others]
        )
        observed, usual = (
            f"{name} read {amount}",
            phrases.estimate(extractor, signal, expected, spread),
        )
        if statistic == STILL:
            readings = f"{views[AGE] + 1:.0f}" if views[AGE] < MAX_AGE else "many"
            return Reason(
                f"{observed} for {readings} readings on end", "a value that keeps moving", name
            )
        if extractor.layout.traits["kind"][signal] == STATE:
            return Reason(observed, f"{usual}, given {grounds}", name)
        if expert["is_step"] and statistic in (SHORT, LONG):
            changes = (views[STEP], views[STEP] - errors.residual[row, window])
            change, usual_change = (phrases.rounded(one, spread, "+") for one in changes)
            observed += f", a change of {change}, the latest in a run that errs one way"
            return Reason(observed, f"{usual}, a change of {usual_change}, from {grounds}", name)
        return Reason(
            observed,
            f"{usual}, give or take {phrases.rounded(3 * spread, spread)}, from {grounds}",
            name,
        )


def on_duty(predictors: Predictors, is_absent: Array, is_step: bool) -> Array:
    """The experts that have all their signals. Spares join for a signal whose others do not."""
    experts = predictors.experts
    is_wanted, is_able = experts["is_step"] == is_step, ~is_absent[experts["signal"]]
    if is_absent.any():
        is_gone = np.append(is_absent, False)
        is_able &= [not is_gone[predictors.inputs(expert)].any() for expert in range(len(experts))]
    is_spare = experts["is_spare"] == 1
    is_short = np.isin(experts["signal"], experts["signal"][is_wanted & ~is_spare & ~is_able])
    return np.flatnonzero(is_wanted & is_able & (~is_spare | is_short))


def _limits(units: Array, measures: Array, thresholds: Mapping[str, float]) -> Array:
    """Averages stop just past their alarm level, so an alarm ends soon after its cause does."""
    alarms = [thresholds.get(measure, np.inf) for measure in measures]
    return units * alarms * (1 - 1 / np.maximum(SPANS, 2)) ** -LINGER


def weigh(errors: Errors, windows: Array, limits: Array, totals: Array) -> Array:
    """`[expert, statistic, window]`. `totals` carries the averages from one batch to the next."""
    weighed = np.zeros((*totals.shape, len(windows)), np.float32)
    _weigh(errors, windows, limits, totals, weighed)
    return weighed


@helper
def tempered(z: float) -> float:
    """Much the same up to 3, then logarithmic, so that one wild reading cannot fill an average."""
    return z * (1 - z * z / 54) if abs(z) < 1 else 3 * np.arcsinh(z / 3)


@kernel
def _weigh(errors: Errors, windows: Array, limits: Array, all_totals: Array, out: Array) -> None:
    for row in range(len(all_totals)):
        totals = all_totals[row]
        for window in range(len(windows)):
            if windows[window].fresh:
                totals[:] = 0
            z = errors.z[row, window]
            if np.isnan(z):
                continue
            error = tempered(z)
            size = (
                abs(error)
                if errors.size[row, window] == abs(z)
                else tempered(errors.size[row, window])
            )
            out[row, JUMP, window] = size * errors.is_jump[row, window]
            share = 1.0
            for span in range(UNREST, LONG + 1):
                pull = size if span == UNREST else min(max(error, -MAX_PULL), MAX_PULL)
                mean = totals[span] + (pull - totals[span]) / SPANS[span]
                out[row, span, window] = abs(mean)
                limit = share * limits[row, span]
                totals[span] = min(max(mean, -limit), limit)
                if abs(mean) > limits[row, span]:
                    share = _RESERVE
            chance = errors.stillness[row, window]
            totals[STILL] = totals[STILL] - np.log(chance) if chance else 0
            out[row, STILL, window] = totals[STILL]
