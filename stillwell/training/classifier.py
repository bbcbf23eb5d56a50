"""Fitting the classifier, exporting it to ONNX, and evolving its surrogate."""

import numpy as np
import xgboost
from onnxmltools import convert_xgboost
from onnxmltools.convert.common.data_types import FloatTensorType

from stillwell.core.batches import Array
from stillwell.core.model import Model
from stillwell.core.tables import Index
from stillwell.detectors.classifier import Classes, load_classifier
from stillwell.features.rows import COLUMNS, NORMAL, Rows
from stillwell.surrogates.eda import evolve
from stillwell.training.examples import Examples

_ROUNDS = 40
_TREES = {"max_depth": 6, "eta": 0.3, "tree_method": "hist", "min_child_weight": 0.1, "nthread": 1}


def fit_row_models(model: Model, clean: Rows, examples: Examples, seed: int) -> None:
    classes = len(model.part(Classes).names)
    rows = np.concatenate([clean.distinct, examples.rows])
    label = np.concatenate([np.full(len(clean.distinct), NORMAL), examples.label])
    times = np.concatenate([np.bincount(clean.row), np.ones(len(examples.rows))])
    index = Index(label, *rows.T)
    # Polling would drown all else if rows counted as often as they occur.
    rows, label, weights = rows[index.first], label[index.first], np.log1p(index.sum(times))
    model.graphs["classifier"] = export(fit_trees(rows, label, weights, classes, seed))
    classify = load_classifier(model.graphs["classifier"])
    model.put(evolve(rows, weights, list(COLUMNS.values()), classify, seed))


def fit_trees(
    rows: Array, label: Array, weights: Array, classes: int, seed: int
) -> xgboost.Booster:
    """Normal rows weigh as much as all the attacks together."""
    share = weights / np.bincount(label, weights)[label]
    share[label == NORMAL] *= classes - 1
    data = xgboost.DMatrix(rows, label, weight=share / share.mean())
    task = {"objective": "multi:softprob", "num_class": classes, "base_score": 0.5}
    return xgboost.train(_TREES | task | {"seed": seed}, data, _ROUNDS)


def export(trees: xgboost.Booster) -> bytes:
    inputs = [("rows", FloatTensorType([None, len(COLUMNS)]))]
    return convert_xgboost(trees, "classifier", inputs).SerializeToString()
