"""The `classifier` detector: boosted trees over merged rows, which name the kind of attack."""

from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.model import Model
from stillwell.core.terms import REQUEST, WRITE
from stillwell.detectors import kinds, phrases
from stillwell.detectors.contract import Detector, Reason, Scores
from stillwell.detectors.runtime import check_output, load_graph
from stillwell.detectors.subjects import of_rows
from stillwell.features.extractor import Extractor, Features, Feed
from stillwell.features.rows import COLUMNS, NORMAL

# The kind of flag for each class. A flagged row that is no attack class is just odd.
_KINDS = np.array(
    [
        kinds.ODD_PACKETS,
        kinds.LIKE_SCAN,
        kinds.LIKE_FLOOD,
        kinds.LIKE_MITM,
        kinds.LIKE_READ,
        kinds.LIKE_WRITE,
        kinds.LIKE_LABELLED,
    ]
)


class Classes(NamedTuple):
    names: Array  # `CLASSES`, then any others that the user's labels added


def load_classifier(graph: bytes) -> Callable[[Array], Array]:
    """A function from rows to `[row, class]` probabilities."""
    run = load_graph(graph, "probabilities")
    return lambda rows: run(rows=rows.astype(np.float32))[0].reshape(len(rows), -1)


class RowDetector(Detector):
    """A detector of packets, which a model learned from a table alone does not have."""

    @classmethod
    def applies(cls, model: Model, feed: Feed) -> bool:
        return feed.has_packets and "classifier" in model.graphs

    def __init__(self, model: Model, extractor: Extractor) -> None:
        super().__init__(model, extractor)
        self.classes = model.part(Classes).names.tolist()


class Classifier(RowDetector):
    """Knows only the kinds of attack that it was shown, and never sees the process."""

    name = "classifier"
    floors: ClassVar = {"classifier": 1.0}

    def __init__(self, model: Model, extractor: Extractor) -> None:
        super().__init__(model, extractor)
        self._classify = load_classifier(model.graphs["classifier"])
        check_output(self._classify(np.zeros((2, len(COLUMNS)))), 2, len(self.classes))

    def score(self, features: Features) -> Iterator[Scores]:
        if len(features.rows.distinct):
            probabilities = self._classify(features.rows.distinct)
            yield score_classes("classifier", features, np.log(probabilities + 1e-12), self.classes)


def score_classes(
    measure: str, features: Features, evidence: Array, classes: Sequence[str]
) -> Scores:
    """Score each row as -log P(normal), from `[distinct row, class]` log-evidence."""
    attacks = evidence[:, NORMAL + 1 :]
    label = attacks.argmax(1) + NORMAL + 1
    odds = np.logaddexp.reduce(attacks, axis=1) - evidence[:, NORMAL]

    def expected(row: int) -> str:
        return f"normal traffic, but this resembles `{classes[label[row]]}`"

    return score_rows(measure, features, np.logaddexp(0, odds), label, expected)


def score_rows(
    measure: str, features: Features, score: Array, label: Array, expected: Callable[[int], str]
) -> Scores:
    """Spread the score and class of each distinct row over the cells that share it."""
    rows, (keys, cells) = features.rows, features.windows.rows

    def subjects(items: Array) -> Array:
        kind = _KINDS[np.minimum(label[rows.row[items]], len(_KINDS) - 1)]
        # Only a packet that does write is worth paging someone for.
        is_write = keys["action"][cells["key"][rows.cell[items]]] >= WRITE
        kind[(kind == kinds.LIKE_WRITE) & ~is_write] = kinds.LIKE_READ
        return of_rows(features, kind, rows.cell[items])

    def reason(item: int) -> Reason:
        return Reason(_observed(features, rows.cell[item]), expected(rows.row[item]))

    return Scores(measure, cells["window"][rows.cell], score[rows.row], subjects, reason)


def _observed(features: Features, cell_number: int) -> str:
    """The operation that a row carried, if any; otherwise its conversation."""
    cell, accesses = features.windows.rows.cells[cell_number], features.windows.accesses
    row, standing = features.windows.rows.keys[cell["key"]], features.standing
    matches = accesses.cells_of(
        (accesses.keys["client"] == standing.client[cell["key"]])
        & (accesses.keys["server"] == standing.server[cell["key"]])
        & (accesses.keys["action"] == row["action"])
        & (accesses.keys["outcome"] == REQUEST)
    )
    matches = matches[accesses.cells["window"][matches] == cell["window"]]
    if len(matches) and (row["action"] >= WRITE or standing.is_new_function[cell["key"]]):
        return phrases.access(features, matches[0])
    return phrases.conversation(features, cell_number)
