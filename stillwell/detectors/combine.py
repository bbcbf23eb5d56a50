"""The OR (the second paper's Eq. 3): scores over their thresholds become flags."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.tables import Index, fields
from stillwell.detectors.classifier import Classifier
from stillwell.detectors.contract import Detector, Reason, Scores, Subject
from stillwell.detectors.crf import Global
from stillwell.detectors.gru import Local
from stillwell.detectors.kinds import KINDS, Scope
from stillwell.detectors.rules import Rules
from stillwell.detectors.surrogate import SurrogateDetector
from stillwell.features.extractor import Features

DETECTORS: dict[str, type[Detector]] = {
    detector.name: detector for detector in (Rules, Classifier, SurrogateDetector, Local, Global)
}
NOTABLE = 2  # the last severity that counts as found, or as false

# A measure's worst flags of one kind in one window: for one target, and in all.
MAX_FOR_TARGET, MAX_OF_KIND, MAX_COMMANDS = 8, 32, 4096
_MOST = np.array([MAX_COMMANDS if kind.scope is Scope.POINT else MAX_OF_KIND for kind in KINDS])


class Flag(NamedTuple):
    window: int
    subject: Subject
    detector: str
    scores: Scores
    item: int

    def reason(self) -> Reason:
        return self.scores.reason(self.item)

    def related(self) -> Iterable[int]:
        return self.scores.related(self.item)


class Votes(NamedTuple):
    flags: list[Flag]  # by window; within one, the gravest and most specific first
    by_detector: dict[str, Array]  # whether each flagged each window


def vote(
    features: Features, detectors: Sequence[Detector], thresholds: Mapping[str, float]
) -> Votes:
    votes = Votes([], {})
    for detector in detectors:
        flags = [
            flag
            for scores in detector.score(features)
            for flag in _flags(detector.name, scores, thresholds.get(scores.measure, 0.0))
        ]
        voted = votes.by_detector[detector.name] = np.zeros(len(features.windows), bool)
        voted[[flag.window for flag in flags if flag.subject.severity <= NOTABLE]] = True
        votes.flags.extend(flags)
    votes.flags.sort(key=lambda flag: (flag.window, flag.subject.severity, flag.subject.kind))
    return votes


def _flags(detector: str, scores: Scores, threshold: float) -> Iterator[Flag]:
    items = np.flatnonzero(scores.score > threshold)
    if not len(items):
        return
    items = items[np.argsort(-np.round(scores.score[items], 3), kind="stable")]
    window, found = scores.window[items], scores.subjects(items)
    keep = Index(window, *fields(found, "kind severity actor target unit space address")).first
    for columns, most in (("kind severity target", MAX_FOR_TARGET), ("kind severity", None)):
        rank = _rank(Index(window[keep], *fields(found[keep], columns)).numbers)
        keep = keep[rank < (most or _MOST[found["kind"][keep]])]
    rows = zip(window[keep].tolist(), found[keep].tolist(), items[keep].tolist(), strict=True)
    for number, subject, item in rows:
        yield Flag(number, Subject(*subject), detector, scores, item)


def _rank(groups: Array) -> Array:
    """How many earlier entries each has in its group."""
    order = np.argsort(groups, kind="stable")
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return rank
