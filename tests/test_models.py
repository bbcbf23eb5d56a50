"""The learned parts, each against a slow or independent version of itself."""

from itertools import product

import numpy as np
import pytest
import torch

from stillwell.detectors import chain
from stillwell.detectors.gru import HIDDEN
from stillwell.detectors.runtime import load_graph
from stillwell.training import gru
from stillwell.training.crf import Cases, fit_structure, fit_weights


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
