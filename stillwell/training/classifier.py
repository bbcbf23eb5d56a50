"""The classifiers: the first paper's three with its Table 1's settings, and our smaller one."""

import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
import xgboost
from onnxmltools import convert_xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn.ensemble import BaggingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier
from torch import nn

from stillwell.core.batches import Array
from stillwell.core.errors import StillwellError
from stillwell.surrogates.columns import checked
from stillwell.surrogates.tensors import Affine, Encoding, Forest, Tree
from stillwell.training.graphs import from_sklearn, wrapped

PUBLISHED = ("xgboost", "mlp", "bagging")
PATIENCE = 10  # rounds or epochs with no gain on the validation rows
VALIDATION_SHARE = 0.1
MIN_ROWS = 20


class Fitted(NamedTuple):
    """One classifier in three forms. Each gives `[row, class]` probabilities."""

    graph: bytes  # ONNX, for the sensor
    tensors: nn.Module  # for evolution
    predict: Callable[[Array], Array]  # by the library that fitted it


class _Lesson(NamedTuple):
    rows: Array
    labels: Array  # numbered without gaps
    weights: Array
    seed: int


class _Core(NamedTuple):
    graph: onnx.ModelProto
    layers: list[nn.Module]
    predict: Callable[[Array], Array]


def fit_classifier(
    kind: str,
    rows: Array,
    labels: Array,
    sizes: Sequence[int],
    weights: Array | None = None,
    classes: int = 0,
    seed: int = 42,
) -> Fitted:
    """`labels` count from 0. One of the `classes` that no row has gets probability 0."""
    if kind not in _KINDS:
        raise StillwellError(f"there is no classifier `{kind}`; choose from {', '.join(_KINDS)}")
    rows, counts = checked(rows, sizes)
    present, numbers = np.unique(labels, return_inverse=True)
    if len(labels) != len(rows) or present.dtype.kind not in "iu" or present.min(initial=0) < 0:
        raise StillwellError("expected a label for each row: a whole number, from 0")
    if len(present) < 2 or len(rows) < MIN_ROWS:
        raise StillwellError(f"a classifier needs at least two classes and {MIN_ROWS} rows")
    encoding = None if kind == "compact" else Encoding(rows, counts)

    def encoded(rows: Array) -> Array:
        tensor = torch.tensor(rows, dtype=torch.float32)
        return (encoding(tensor) if encoding else tensor).numpy()

    weights = np.ones(len(rows)) if weights is None else weights / weights.mean()
    core = _KINDS[kind](_Lesson(encoded(rows), numbers, weights, seed))
    places = np.eye(max(classes, present[-1] + 1), dtype=np.float32)[present]
    layers = [encoding or nn.Identity(), *core.layers, Affine(places, np.zeros(places.shape[1]))]
    return Fitted(
        wrapped(core.graph, len(counts), encoding, places),
        nn.Sequential(*layers),
        lambda rows: core.predict(encoded(rows)) @ places,
    )


def _compact(lesson: _Lesson) -> _Core:
    """Categories stay numbers: those of the sensor's rows are few, and mostly in order."""
    settings = {"max_depth": 6, "eta": 0.3, "min_child_weight": 0.1}
    data = xgboost.DMatrix(lesson.rows, lesson.labels, weight=lesson.weights)
    return _boosted(xgboost.train(settings | _task(lesson), data, 40))


def _xgboost(lesson: _Lesson) -> _Core:
    settings = {"max_depth": 10, "eta": 0.01}
    order = np.random.default_rng(lesson.seed).permutation(len(lesson.rows))
    validation, training = (
        xgboost.DMatrix(lesson.rows[part], lesson.labels[part], weight=lesson.weights[part])
        for part in np.split(order, [int(VALIDATION_SHARE * len(order))])
    )
    booster = xgboost.train(
        settings | _task(lesson),
        training,
        3000,
        evals=[(validation, "validation")],
        early_stopping_rounds=PATIENCE,
        verbose_eval=False,
    )
    return _boosted(booster[: booster.best_iteration + 1])


def _task(lesson: _Lesson) -> dict[str, Any]:
    """Either objective stops early on its log-loss. onnxmltools misreads a softmax of two."""
    classes = int(lesson.labels.max()) + 1
    many = {"objective": "multi:softprob", "num_class": classes}
    return (many if classes > 2 else {"objective": "binary:logistic"}) | {
        "base_score": 0.5,
        "tree_method": "hist",
        "nthread": torch.get_num_threads(),
        "seed": lesson.seed,
    }


def _boosted(booster: xgboost.Booster) -> _Core:
    inputs = [("encoded", FloatTensorType([None, booster.num_features()]))]
    trees = list(_boosted_trees(booster))

    def predict(rows: Array) -> Array:
        found = booster.predict(xgboost.DMatrix(rows))
        return found if found.ndim == 2 else np.stack([1 - found, found], axis=1)

    layers = [Forest(trees), *_softmax(trees[0].values.shape[1])]
    return _Core(convert_xgboost(booster, "classifier", inputs), layers, predict)


def _softmax(outputs: int) -> list[nn.Module]:
    """Two classes share one output: the log-odds of the second."""
    return [nn.ZeroPad1d((int(outputs == 1), 0)), nn.Softmax(1)]


def _boosted_trees(booster: xgboost.Booster) -> Iterator[Tree]:
    model = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]
    one_hot = np.eye(max(model["tree_info"]) + 1, dtype=np.float32)
    for tree, label in zip(model["trees"], model["tree_info"], strict=True):
        # A leaf keeps its value where a branch has its condition, and a tie goes right.
        conditions = np.array(tree["split_conditions"], np.float32)
        yield Tree(
            np.array(tree["left_children"]),
            np.array(tree["right_children"]),
            np.array(tree["split_indices"]),
            np.nextafter(conditions, np.float32(-np.inf)),
            conditions[:, None] * one_hot[label],
        )


def _mlp(lesson: _Lesson) -> _Core:
    mlp = MLPClassifier(
        (100, 50),
        alpha=0.001,
        max_iter=100,
        early_stopping=True,
        validation_fraction=VALIDATION_SHARE,
        n_iter_no_change=PATIENCE,
        random_state=lesson.seed,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        mlp.fit(lesson.rows, lesson.labels, lesson.weights)
    layers: list[nn.Module] = []
    for weights, bias in zip(mlp.coefs_, mlp.intercepts_, strict=True):
        layers += [Affine(weights, bias), nn.ReLU()]
    return _Core(from_sklearn(mlp), layers[:-1] + _softmax(mlp.n_outputs_), mlp.predict_proba)


def _bagging(lesson: _Lesson) -> _Core:
    bag = BaggingClassifier(
        DecisionTreeClassifier(), 10, max_samples=0.8, max_features=1.0, random_state=lesson.seed
    ).fit(lesson.rows, lesson.labels, lesson.weights)
    trees = []
    for estimator, columns in zip(bag.estimators_, bag.estimators_features_, strict=True):
        tree, near = estimator.tree_, estimator.tree_.threshold.astype(np.float32)
        below = np.where(near > tree.threshold, np.nextafter(near, np.float32(-np.inf)), near)
        column, shares = columns[tree.feature.clip(0)], tree.value[:, 0] / len(bag)
        trees.append(Tree(tree.children_left, tree.children_right, column, below, shares))
    return _Core(from_sklearn(bag), [Forest(trees)], bag.predict_proba)


_KINDS = {"compact": _compact, "xgboost": _xgboost, "mlp": _mlp, "bagging": _bagging}
