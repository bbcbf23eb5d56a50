"""The OR (the second paper's Eq. 3): scores over their thresholds become flags."""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.errors import describe
from stillwell.core.grants import Grant
from stillwell.core.plugins import Registry
from stillwell.core.tables import MISSING, Index, fields
from stillwell.detectors.classifier import Classifier
from stillwell.detectors.contract import Detector, Reason, Scores, Subject
from stillwell.detectors.crf import Global
from stillwell.detectors.grants import tolerance
from stillwell.detectors.gru import Local
from stillwell.detectors.kinds import KINDS, Scope
from stillwell.detectors.rules import Rules
from stillwell.detectors.surrogate import SurrogateDetector
from stillwell.detectors.tolerances import Tolerances
from stillwell.features.extractor import Extractor, Features

DETECTORS: dict[str, type[Detector]] = {
    detector.name: detector for detector in (Rules, Classifier, SurrogateDetector, Local, Global)
}
REGISTRY = Registry[Detector]("stillwell.detectors", Detector, DETECTORS)
NOTABLE = 2  # the last severity that counts as found, or as false

# A measure's worst flags of one kind in one window: for one target, and in all.
MAX_FOR_TARGET, MAX_OF_KIND, MAX_COMMANDS = 8, 32, 4096
_MOST = np.array([MAX_COMMANDS if kind.scope is Scope.POINT else MAX_OF_KIND for kind in KINDS])
_LARGE = 1 << 17  # views in a batch that repay a second thread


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

    @property
    def signal(self) -> int:
        return MISSING if self.scores.signal is None else int(self.scores.signal[self.item])

    def grants(self, extractor: Extractor) -> Iterable[Grant]:
        if self.scores.grants:
            return self.scores.grants(self.item)
        score = float(self.scores.score[self.item])
        return [tolerance(extractor, self.scores.measure, self.subject, self.signal, score)]


class Votes(NamedTuple):
    flags: list[Flag]  # by window; within one, the gravest and most specific first
    by_detector: dict[str, Array]  # whether each flagged each window


def vote(
    features: Features,
    detectors: Mapping[str, Detector],
    thresholds: Mapping[str, float],
    tolerances: Tolerances,
    guarded: dict[str, str],
) -> Votes:
    """A plugin is `guarded`: its error is written there, and the others carry on."""

    def flags_of(name: str) -> list[Flag]:
        try:
            return [
                flag
                for scores in detectors[name].score(features)
                for flag in _flags(name, scores, thresholds.get(scores.measure, 0.0), tolerances)
            ]
        except Exception as error:
            if name not in guarded:
                raise
            guarded[name] = describe(error)
            return []

    # `local` takes about as long as all the others, and shares no state with them.
    with ThreadPoolExecutor(1) as beside:
        is_worthwhile = Local.name in detectors and features.views.size >= _LARGE
        local = beside.submit(flags_of, Local.name) if is_worthwhile else None
        found = {name: flags_of(name) for name in detectors if not local or name != Local.name}
    votes = Votes([], {})
    for name in detectors:
        flags = local.result() if local and name == Local.name else found[name]
        voted = votes.by_detector[name] = np.zeros(len(features.windows), bool)
        voted[[flag.window for flag in flags if flag.subject.severity <= NOTABLE]] = True
        votes.flags.extend(flags)
    votes.flags.sort(key=lambda flag: (flag.window, flag.subject.severity, flag.subject.kind))
    return votes


def _flags(
    detector: str, scores: Scores, threshold: float, tolerances: Tolerances
) -> Iterator[Flag]:
    items = tolerances.exceeded(scores, np.flatnonzero(scores.score > threshold))
    if not len(items):
        return
    items = items[np.argsort(-np.round(scores.score[items], 3), kind="stable")]
    window, found = scores.window[items], scores.subjects(items)
    signal = MISSING if scores.signal is None else scores.signal[items]
    keep = Index(
        window, signal, *fields(found, "kind severity actor target port unit space address")
    ).first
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
