"""The OR of the four models on NSL-KDD, with its four groups of features as devices.

python benchmarks/second_paper.py [--roc CSV]

All is fitted on the first four fifths of KDDTrain+.txt, and thresholds on the normal rows of the
rest. As in `learn`, most false positives are shared evenly among the measures, and the rest so as
to find most attacks: here, of kinds left out of training in turn. KDDTest+.txt is read last.
"""

import argparse
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import polars as pl
import torch
from harness import Report
from row_sets import Labelled, Task, kdd_task, read_kdd
from sklearn.metrics import precision_recall_fscore_support, roc_auc_score, roc_curve

from stillwell.core.batches import Array
from stillwell.detectors import chain
from stillwell.detectors.classifier import load_classifier
from stillwell.detectors.gru import HIDDEN
from stillwell.detectors.runtime import load_graph
from stillwell.features.symbols import RARE, Symbols
from stillwell.surrogates.evolve import evolve_mixture
from stillwell.surrogates.tensors import Encoding
from stillwell.training import crf, gru
from stillwell.training.calibration import FREE_SHARE
from stillwell.training.contradictions import SWAPPED_SHARE
from stillwell.training.symbols import fit_codebook

MEASURES = ("classifier", "surrogate.class", "surrogate.novelty", "local (GRU)", "global (CRF)")
GROUPS = (0, 9, 22, 31, 41)  # basic, content, traffic and host features
RATES, FOLDS, PORTIONS = (0.05, 0.02, 0.01), 4, 10


class RowModels:
    def __init__(self, task: Task) -> None:
        fitted = task.fit("compact")
        self._classify = load_classifier(fitted.graph)
        self._surrogate = evolve_mixture(fitted.tensors, task.train.rows, task.sizes)

    def scores(self, rows: Array) -> list[Array]:
        likelihoods = self._surrogate.scores(rows)
        evidence = (np.log(self._classify(rows) + 1e-12), likelihoods)
        odds = [np.logaddexp.reduce(one[:, 1:], axis=1) - one[:, 0] for one in evidence]
        return [*odds, -likelihoods.max(1)]


class DeviceModels:
    """Rows follow each other at random, so a GRU can learn no more than how usual a symbol is."""

    def __init__(self, task: Task) -> None:
        random, normal = np.random.default_rng(0), task.train.rows[task.train.labels == 0]
        self._sizes = np.array(task.sizes)
        self._encoding = Encoding(self._logged(normal), self._sizes)
        self._codebook = fit_codebook(self._vectors(normal), random)
        symbols = self._symbols(normal).nearest
        self._run = load_graph(gru.export(gru.fit_grus(symbols, 0)), "log_probabilities")
        is_swapped = random.random(symbols.shape) < SWAPPED_SHARE
        shown = np.where(is_swapped, random.permutation(symbols), symbols)
        swapped = crf.Cases(shown, self._no_tension(shown), shown != symbols)
        self._crf = crf.fit_weights(crf.fit_structure(symbols, 1), [swapped])

    def scores(self, rows: Array) -> list[Array]:
        symbols = self._symbols(rows)
        previous = np.pad(symbols.symbol[:-1], ((1, 0), (0, 0)), constant_values=RARE).T.copy()
        (odds,) = self._run(previous=previous, hidden=np.zeros((4, 1, HIDDEN), np.float32))
        surprise = -np.take_along_axis(odds, symbols.symbol.T[..., None], -1)[..., 0]
        potentials = self._crf.potentials(symbols.nearest, self._no_tension(symbols.nearest))
        return [surprise.max(0), chain.marginal_odds(*potentials).max(0)]

    def _logged(self, rows: Array) -> Array:
        return np.where(self._sizes > 0, rows, np.log1p(rows))

    def _vectors(self, rows: Array) -> Array:
        encoded = np.tanh(self._encoding(torch.tensor(self._logged(rows))).numpy())
        bounds = np.searchsorted(self._encoding.source.numpy(), GROUPS)
        vectors = np.zeros((len(rows), len(GROUPS) - 1, np.diff(bounds).max()), np.float32)
        for device, (first, last) in enumerate(pairwise(bounds)):
            vectors[:, device, : last - first] = encoded[:, first:last]
        return vectors

    def _symbols(self, rows: Array) -> Symbols:
        return Symbols.of(self._vectors(rows), self._codebook)

    def _no_tension(self, symbols: Array) -> Array:
        return np.zeros((2, *symbols.T.shape))


def rarity(scores: Array, normal: Array) -> Array:
    """`[measure, row]`: the share of normal rows that score as high, counting the row itself."""
    below = [
        np.searchsorted(np.sort(usual), own) for usual, own in zip(normal, scores, strict=True)
    ]
    return 1 - np.array(below) / (normal.shape[1] + 1)


def joint(rarities: Array, shares: Array) -> Array:
    """One score, such that a threshold on it is an OR with those shares of the false positives."""
    return (shares[:, None] / rarities).max(0)


def flagged(rarities: Array, normal: Array, shares: Array, rate: float) -> Array:
    return joint(rarities, shares) > np.quantile(joint(normal, shares), 1 - rate, method="higher")


def choose_shares(task: Task, kinds: Array, devices: DeviceModels) -> dict[float, Array]:
    train_kinds, validation = kinds[: len(task.train.rows)], task.test.rows[task.test.labels == 0]
    attacks, counts = np.unique(train_kinds[task.train.labels > 0], return_counts=True)
    folds = []
    for fold in range(FOLDS):
        is_new = np.isin(train_kinds, attacks[np.argsort(-counts)][fold::FOLDS])
        models = (RowModels(task._replace(train=task.train.take(~is_new))), devices)
        normal, new = (scored(models, rows) for rows in (validation, task.train.rows[is_new]))
        _, kind, sizes = np.unique(train_kinds[is_new], return_inverse=True, return_counts=True)
        # A kind counts by the root of its size: the largest is two thirds of all attacks.
        folds.append((rarity(new, normal), rarity(normal, normal), sizes[kind] ** -0.5))
    options = [
        (1 - FREE_SHARE) / len(MEASURES) + FREE_SHARE * np.array(portions) / PORTIONS
        for portions in product(range(PORTIONS + 1), repeat=len(MEASURES))
        if sum(portions) == PORTIONS
    ]
    return {
        rate: max(
            options, key=lambda shares: sum(flagged(*f[:2], shares, rate) @ f[2] for f in folds)
        )
        for rate in RATES
    }


def scored(models: tuple[RowModels, DeviceModels], rows: Array) -> Array:
    return np.array([scores for model in models for scores in model.scores(rows)])


def show(name: str, test: Labelled, is_flagged: Array, score: Array) -> float:
    is_attack = test.labels > 0
    accuracy = np.mean(is_flagged == is_attack)
    figures = precision_recall_fscore_support(is_attack, is_flagged, average="binary")[:3]
    shares = (accuracy, *figures, is_flagged[~is_attack].mean())
    print(
        f"  {name:<28}", *(f"{x:9.1%}" for x in shares), f"{roc_auc_score(is_attack, score):9.3f}"
    )
    return accuracy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--roc", type=Path, help="write the OR's ROC curve here")
    options, report, task = parser.parse_args(), Report(), kdd_task()
    torch.set_num_threads(1)
    models = RowModels(task), DeviceModels(task)
    chosen = choose_shares(task, read_kdd("KDDTrain+.txt")[1], models[1])
    normal = scored(models, task.test.rows[task.test.labels == 0])
    test = read_kdd("KDDTest+.txt")[0]
    scores = scored(models, test.rows)
    usual, rarities, alone = rarity(normal, normal), rarity(scores, normal), np.eye(len(MEASURES))
    print(f"{'':<30}  accuracy precision    recall        F1  false pos.  ROC AUC")
    show("the classifier's own verdict", test, scores[0] > 0, scores[0])
    for rate, shares in chosen.items():
        print(f"At {rate:.0%} on validation rows, shared as", shares.round(2))
        teams = {
            "OR": shares,
            "OR without GRU and CRF": shares * alone[:3].sum(0),
        }
        accuracy = [
            show(name, test, flagged(rarities, usual, team, rate), joint(rarities, team))
            for name, team in (teams | dict(zip(MEASURES, alone, strict=True))).items()
        ]
        target = "92%" * (rate == RATES[0])
        report.figure(
            "accuracy of the OR", f"{accuracy[0]:.2%}", target, accuracy[0] >= 0.92 or not target
        )
    if options.roc:
        false, true, _ = roc_curve(test.labels > 0, joint(rarities, chosen[RATES[0]]))
        pl.DataFrame({"false_positive_rate": false, "recall": true}).write_csv(options.roc)
    report.finish()


if __name__ == "__main__":
    main()
