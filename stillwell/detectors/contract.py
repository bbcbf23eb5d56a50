"""What a detector is: scores for subjects, each with a reason. Thresholds live elsewhere."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from stillwell.core.batches import Array, record
from stillwell.core.grants import Grant
from stillwell.core.model import Model
from stillwell.core.state import Stateful
from stillwell.core.terms import NO_ADDRESS, NO_UNIT
from stillwell.detectors.kinds import KINDS
from stillwell.features.extractor import Extractor, Features, Feed


class Subject(NamedTuple):
    """Who did what to whom. Of a device's own behaviour, the device is the target."""

    ts_ns: int
    kind: int
    severity: int
    actor: int
    target: int
    protocol: int
    client_port: int
    port: int
    app: int
    unit: int
    space: int
    address: int


SUBJECT = record(i8=" ".join(Subject._fields))
_SEVERITIES = np.array([kind.severity for kind in KINDS])


class Reason(NamedTuple):
    observed: str
    expected: str
    signal: str = ""  # the one that it is about


@dataclass(frozen=True)
class Scores:
    """One measure of many items in a batch of windows. Higher is worse.

    Nearly all items are normal, so the rest is worked out only on request, by item number.
    """

    measure: str
    window: Array
    score: Array
    subjects: Callable[[Array], Array]
    reason: Callable[[int], Reason]
    related: Callable[[int], Iterable[int]] = lambda _: ()  # hosts whose trouble would explain it
    signal: Array | None = None  # of each item, where they are about signals
    grants: Callable[[int], Iterable[Grant]] | None = None  # where a higher threshold would not do


class Detector(Stateful, ABC):
    """Its scores depend on the past alone, and not on how windows are split into batches."""

    name: ClassVar[str]
    # Its measures that `learn` calibrates, each with the lowest threshold that makes sense.
    # Any other measure flags every score above zero.
    floors: ClassVar[dict[str, float]] = {}

    @classmethod
    def applies(cls, model: Model, feed: Feed) -> bool:
        """Whether both the learned data and the input are of the kind that it needs."""
        return True

    def __init__(self, model: Model, extractor: Extractor) -> None:
        self.known, self.layout = extractor.known, extractor.layout

    @abstractmethod
    def score(self, features: Features) -> Iterator[Scores]: ...


def subjects(kind: Array | int, ts_ns: Array, **columns: Array | int) -> Array:
    result = np.zeros(len(ts_ns), SUBJECT)
    result["ts_ns"], result["kind"], result["severity"] = ts_ns, kind, _SEVERITIES[kind]
    result["unit"], result["address"] = NO_UNIT, NO_ADDRESS
    for name, column in columns.items():
        result[name] = column
    return result


def certain(
    measure: str,
    window: Array,
    found: Array,
    reason: Callable[[int], Reason],
    grants: Callable[[int], Iterable[Grant]],
) -> Scores:
    """Scores for subjects that are flagged outright."""
    return Scores(measure, window, np.ones(len(window)), found.__getitem__, reason, grants=grants)
