"""The learned parts, each against a slow or independent version of itself."""

from itertools import product

import numpy as np
import pytest
import torch
import xgboost

from stillwell.detectors import chain
from stillwell.detectors.classifier import load_classifier
from stillwell.detectors.gru import HIDDEN
from stillwell.detectors.runtime import load_graph
from stillwell.features.rows import CLASSES, COLUMNS
from stillwell.surrogates.eda import Evolution, evolve
from stillwell.training import classifier, gru
from stillwell.training.crf import Cases, fit_structure, fit_weights

SIZES = list(COLUMNS.values())


@pytest.mark.parametrize("length", [1, 2, 6])
def test_the_chain_agrees_with_enumeration(length):
    random = np.random.default_rng(length)
    field, edge = random.normal(size=(length, 20)) * 3, random.normal(size=(length - 1, 20)) * 3
    labellings = np.array(list(product((0, 1), repeat=length)))
    differs = labellings[:, 1:] != labellings[:, :-1]
    weights = np.exp(labellings @ field + differs @ edge)
    chances = weights / weights.sum(0)
    log_z, is_one, is_split = chain.expectations(field, edge)
    np.testing.assert_allclose(log_z, np.log(weights.sum(0)))
    np.testing.assert_allclose(is_one, labellings.T @ chances)
    np.testing.assert_allclose(is_split, differs.T @ chances)
    np.testing.assert_allclose(1 / (1 + np.exp(-chain.marginal_odds(field, edge))), is_one)
    np.testing.assert_equal(chain.viterbi(field, edge), labellings[weights.argmax(0)].T == 1)


def test_the_crf_blames_the_device_that_disagrees():
    random = np.random.default_rng(0)
    symbols = np.repeat(random.integers(3, size=(600, 1)), 5, axis=1)
    symbols[:, 4] = random.integers(3, size=600)  # unrelated to the rest
    is_swapped = random.random(symbols.shape) < 0.06
    shown = np.where(is_swapped, random.permutation(symbols), symbols)
    cases = Cases(shown, np.zeros((2, 5, 600)), shown != symbols)
    crf = fit_weights(fit_structure(symbols, 1), [cases])
    windows = np.array([[1, 1, 1, 1, 0], [1, 1, 2, 1, 1]])
    blamed = chain.viterbi(*crf.potentials(windows, np.zeros((2, 5, 2))))
    assert [crf.order[window].tolist() for window in blamed.T] == [[], [2]]


def test_each_gru_learns_its_own_device_and_exports_faithfully():
    symbols = np.stack([np.tile([0, 0, 0, 1], 150), np.tile([2, 3, 0], 200)], axis=1)
    grus = gru.fit_grus(symbols, seed=0)
    previous, hidden = symbols[:-1].T.copy(), np.zeros((2, 1, HIDDEN), np.float32)
    odds, last = load_graph(gru.export(grus), "log_probabilities", "next_hidden")(
        previous=previous, hidden=hidden
    )
    with torch.no_grad():
        logits, torch_last = grus(torch.tensor(previous)[..., None], torch.tensor(hidden))
    np.testing.assert_allclose(odds, logits[:, :, 0].log_softmax(-1), atol=1e-3)
    np.testing.assert_allclose(last, torch_last, atol=1e-3)
    np.testing.assert_equal(odds.argmax(-1)[:, 10:], symbols[11:].T)


@pytest.fixture(scope="module")
def labelled():
    random = np.random.default_rng(0)
    prototypes = random.integers(SIZES, size=(3 * len(CLASSES), len(SIZES)))
    chosen, noise = (
        random.integers(len(prototypes), size=3000),
        random.integers(SIZES, size=(3000, len(SIZES))),
    )
    rows = np.where(random.random(noise.shape) < 0.1, noise, prototypes[chosen])
    trees = classifier.fit_trees(
        rows[:2000], chosen[:2000] % len(CLASSES), np.ones(2000), len(CLASSES), 0
    )
    return rows, trees, load_classifier(classifier.export(trees))


def test_the_exported_classifier_agrees_with_xgboost(labelled):
    rows, trees, classify = labelled
    np.testing.assert_allclose(classify(rows), trees.predict(xgboost.DMatrix(rows)), atol=1e-4)


def test_the_surrogate_follows_the_classifier_and_knows_a_stranger(labelled):
    rows, _, classify = labelled
    surrogate = evolve(rows[:2000], np.ones(2000), SIZES, classify, seed=0)
    likelihoods = surrogate.log_likelihoods(rows[2000:])
    assert np.mean(likelihoods.argmax(1) == classify(rows[2000:]).argmax(1)) > 0.97
    strangers = np.random.default_rng(1).integers(SIZES, size=(200, len(SIZES)))
    assert np.median(surrogate.log_likelihoods(strangers).max(1)) < np.quantile(
        likelihoods.max(1), 0.05
    )


def test_evolution_moves_toward_what_the_classifier_scores_highest():
    rows = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])

    def classify(rows):
        first = np.where(rows[:, 0] == 0, 0.6 + 0.3 * rows[:, 1], 0.1)
        return np.stack([first, 1 - first], axis=1)

    def preference(generations):
        surrogate = evolve(
            rows, np.ones(4), [2, 2], classify, 0, Evolution(generations=generations)
        )
        return np.diff(surrogate.log_likelihoods(rows[:2])[:, 0])[0]

    assert abs(preference(0)) < 0.05
    assert preference(6) > 0.4
