"""Labelled rows for the classifiers and their surrogates: NSL-KDD, and the simulated plant's."""

from typing import NamedTuple

import numpy as np
import polars as pl
from harness import DATA

from stillwell.core.batches import Array
from stillwell.features.rows import CLASSES
from stillwell.ingest.decoder import Decoder
from stillwell.lab.plant import START_S, Plant
from stillwell.sensor.settings import Settings
from stillwell.surrogates.columns import CONTINUOUS
from stillwell.training import row_models
from stillwell.training.classifier import Fitted, fit_classifier
from stillwell.training.examples import Examples, make_examples
from stillwell.training.fitting import Study
from stillwell.training.recording import record

FAMILIES = ("normal", "dos", "probe", "r2l", "u2r")
_FEATURES, _SYMBOLIC, _FLAGS = 41, (1, 2, 3), (6, 11, 13, 20, 21)


class Labelled(NamedTuple):
    rows: Array
    labels: Array
    weights: Array

    def take(self, which: Array | slice) -> "Labelled":
        return Labelled(*(part[which] for part in self))


class Task(NamedTuple):
    name: str
    classes: tuple[str, ...]
    sizes: list[int]
    mixture_sizes: list[int]
    train: Labelled
    test: Labelled

    def fit(self, kind: str) -> Fitted:
        rows, labels, weights = self.train
        return fit_classifier(kind, rows, labels, self.sizes, weights, len(self.classes))


def read_kdd(name: str) -> tuple[Labelled, Array, list[int]]:
    """Rows, each one's kind of attack, and the columns' sizes. A new kind is of family `dos`."""
    folder = DATA / "nsl-kdd"
    if not folder.is_dir():
        raise SystemExit(f"{folder} does not exist; set STILLWELL_DATA")
    train, table = (
        pl.read_csv(folder / file, has_header=False, infer_schema=False)
        for file in ("KDDTrain+.txt", name)
    )
    sizes, columns = [2 if at in _FLAGS else CONTINUOUS for at in range(_FEATURES)], []
    for at in range(_FEATURES):
        column = table[:, at]
        if at in _SYMBOLIC:  # the last category is for what the training file lacks
            seen = train[:, at].unique().sort().to_list()
            column = column.replace_strict(seen, range(len(seen)), default=len(seen))
            sizes[at] = len(seen) + 1
        columns.append(column.cast(pl.Float32).to_numpy())
    family = dict(line.split(",") for line in (folder / "Attack_Types.csv").read_text().split())
    kinds = table[:, _FEATURES].to_numpy().astype(str)
    labels = np.array([FAMILIES.index(family.get(kind, "dos")) for kind in kinds])
    return Labelled(np.stack(columns, 1), labels, np.ones(len(labels))), kinds, sizes


def kdd_task() -> Task:
    """The file has no times, so its last fifth is held out."""
    everything, _, sizes = read_kdd("KDDTrain+.txt")
    split = len(everything.rows) * 4 // 5
    return Task(
        "NSL-KDD",
        FAMILIES,
        sizes,
        sizes,
        everything.take(slice(split)),
        everything.take(slice(split, None)),
    )


def plant_task(seed: int = 40) -> Task:
    """What `learn` fits on 30 minutes, and the distinct rows of a later run with new attacks."""
    clean, later = (
        record(Plant(seed + day, 120, START_S + 86_400 * day).run(1800), Decoder())
        for day in range(2)
    )
    study, parts = Study(clean, Settings()), []
    for recording, seeds in ((clean, [seed]), (later, range(seed + 1, seed + 4))):
        examples = [
            make_examples(recording.excerpts, study.known, study.layout, one)[0] for one in seeds
        ]
        joined = Examples(*map(np.concatenate, zip(*examples, strict=True)))
        rows = study.extractor().extract(recording.views[0]).rows
        parts.append(Labelled(*row_models.RowSet.of([rows.counted()], joined)))
    return Task("Simulated plant", CLASSES, row_models.SIZES, row_models.CATEGORIES, *parts)
