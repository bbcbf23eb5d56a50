"""An example detector: river's Gaussian scorer, on each signal's step from reading to reading."""

from collections import defaultdict

from river.anomaly import GaussianScorer

from stillwell.api import Finding, SignalDetector

WARM_UP, MIN_VALUES, LIMIT = 60, 20, 1 - 1e-12


class Steps(SignalDetector):
    name = "steps"

    def __init__(self, *arguments) -> None:
        super().__init__(*arguments)
        self.scorers = defaultdict(lambda: GaussianScorer(grace_period=WARM_UP))
        self.last: dict[str, float] = {}
        self.values: dict[str, set[float]] = defaultdict(set)

    def judge(self, signal: str, time: int, value: float) -> Finding | None:
        step, self.last[signal] = value - self.last.get(signal, value), value
        if len(self.values[signal]) < MIN_VALUES:  # a pump's state has no bell curve
            self.values[signal].add(value)
            return None
        scorer = self.scorers[signal]
        if scorer.score_one(None, step) > LIMIT:  # and an attack is not learned
            return Finding(abs(step), f"a step of about {scorer.gaussian.sigma:.2g}, not {step:g}")
        scorer.learn_one(None, step)
        return None
