"""The classifiers in their three forms, and both kinds of surrogate."""

import copy
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from scipy.stats import norm
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from stillwell.core.errors import StillwellError
from stillwell.detectors.classifier import load_classifier
from stillwell.surrogates import eda
from stillwell.surrogates.columns import CONTINUOUS, checked
from stillwell.surrogates.evolve import evolve_mixture, evolve_published, prepare
from stillwell.surrogates.marginals import Marginals
from stillwell.surrogates.mixture import Mixture
from stillwell.surrogates.published import Independent
from stillwell.surrogates.settings import Evolution
from stillwell.training.classifier import PUBLISHED, fit_classifier

SIZES = [3, CONTINUOUS, 4, CONTINUOUS, 2]
SMALL, CPU = Evolution(population=60, selection=20, seeds=2, generations=1), torch.device("cpu")


def examples(count, seed):
    """Class 1 depends on two columns at once, and class 2 lies in a heavy tail."""
    random = np.random.default_rng(seed)
    kind, other, bit = (random.integers(size, size=count) for size in (3, 4, 2))
    size, noise = random.lognormal(3, 2, count), random.normal(size=count)
    labels = np.select([size > 300, (kind == 0) != (bit == 1)], [2, 1])
    return np.stack([kind, size, other, noise, bit], 1).astype(np.float32), labels


ROWS, LABELS = examples(1500, 0)
HELD_OUT = examples(1000, 1)[0]


@pytest.fixture(scope="module")
def fitted():
    return {kind: fit_classifier(kind, ROWS, LABELS, SIZES) for kind in ("compact", *PUBLISHED)}


@pytest.fixture(scope="module")
def ours(fitted):
    return evolve_mixture(fitted["compact"].tensors, ROWS, SIZES)


def check_parity(classifier, rows):
    exported = load_classifier(classifier.graph)(rows)
    np.testing.assert_allclose(exported, classifier.predict(rows), atol=1e-4)
    np.testing.assert_allclose(exported, classifier.tensors(torch.tensor(rows)), atol=1e-4)
    return exported


@pytest.mark.parametrize("kind", ["compact", *PUBLISHED])
def test_onnx_tensors_and_the_library_agree(fitted, kind):
    """Splits lie on the rows' own values, so those and their neighbours test each threshold."""
    nudge = np.where(np.array(SIZES) == CONTINUOUS, np.float32(np.inf), 0)
    beside = [np.where(nudge, np.nextafter(ROWS, way), ROWS) for way in (nudge, -nudge)]
    check_parity(fitted[kind], np.concatenate([ROWS, HELD_OUT, *beside], dtype=np.float32))
    assert np.mean(fitted[kind].predict(ROWS).argmax(1) == LABELS) > 0.95


@pytest.mark.parametrize("kind", ["compact", *PUBLISHED])
def test_two_classes_keep_their_numbers_among_absent_ones(kind):
    classifier = fit_classifier(kind, ROWS[:300], 2 * ROWS[:300, 4].astype(int), SIZES, classes=4)
    probabilities = check_parity(classifier, HELD_OUT)
    assert probabilities.any(0).tolist() == [True, False, True, False]
    surrogate = evolve_mixture(classifier.tensors, ROWS[:300], SIZES)
    assert np.mean(surrogate.scores(HELD_OUT).argmax(1) == probabilities.argmax(1)) > 0.8


def test_ours_follows_the_classifier_where_the_published_one_cannot(fitted, ours):
    verdicts = fitted["compact"].predict(HELD_OUT).argmax(1)
    published = evolve_published([fitted["compact"].tensors], ROWS, SIZES)
    assert np.mean(ours.scores(HELD_OUT).argmax(1) == verdicts) >= 0.995
    assert np.mean(published.scores(HELD_OUT).argmax(1) == verdicts) < 0.8


def test_evolution_makes_up_for_few_rows(fitted):
    def agreement(generations):
        settings = Evolution(generations=generations)
        surrogate = evolve_mixture(fitted["compact"].tensors, ROWS[:25], SIZES, settings)
        return np.mean(
            surrogate.scores(HELD_OUT).argmax(1) == fitted["compact"].predict(HELD_OUT).argmax(1)
        )

    assert agreement(20) > agreement(0) + 0.03


def test_a_stranger_is_unlikely_and_its_column_is_named(ours):
    strangers = HELD_OUT.copy()
    strangers[:, 3] = 50
    assert np.median(ours.novelty(strangers)) > np.quantile(ours.novelty(HELD_OUT), 0.99)
    label = ours.scores(strangers[:1]).argmax()
    assert ours.unlikely_columns(strangers[0], label)[0] == 3


def test_the_scorer_agrees_with_a_slow_one(ours):
    (sizes, edges), (weights, tables, starts) = ours
    binned = np.where(sizes == CONTINUOUS, (HELD_OUT[..., None] > edges).sum(2), HELD_OUT)
    slow = logsumexp(tables[binned.astype(int) + starts].sum(1) + weights, axis=2)
    np.testing.assert_allclose(ours.scores(HELD_OUT), slow, atol=1e-3)
    np.testing.assert_allclose(np.add.reduceat(np.exp(tables), starts), 1, atol=1e-4)


def test_the_published_update_is_the_selection_within_its_margins():
    independent = Independent(*checked(ROWS, SIZES), (1, 1), CPU, 0)
    selected = ROWS[:200].copy()
    selected[:, 0] = 2
    independent.update(eda.Individuals(torch.tensor(selected)[None, None], None, None))
    marginals = independent.marginals()
    frequencies = np.exp(marginals.log_frequencies[:, 0, 0])
    np.testing.assert_allclose(frequencies[:3], [1 / 6, 1 / 6, 2 / 3], atol=1e-6)
    np.testing.assert_allclose(
        frequencies[3:7], np.bincount(selected[:, 2].astype(int)) / 200, atol=1e-6
    )
    np.testing.assert_allclose(marginals.means[:, 0, 0], selected[:, [1, 3]].mean(0), rtol=1e-3)
    np.testing.assert_allclose(marginals.deviations[:, 0, 0], selected[:, [1, 3]].std(0), rtol=1e-3)
    drawn = independent.sample(20_000)[0, 0].numpy()
    np.testing.assert_allclose(
        np.bincount(drawn[:, 0].astype(int)) / 20_000, frequencies[:3], atol=0.01
    )


def test_published_surrogates_reach_their_class_and_are_standardised(fitted):
    settings = Evolution(population=200, selection=20, seeds=2, generations=5)
    published = evolve_published(
        [fitted[kind].tensors for kind in PUBLISHED], ROWS, SIZES, settings
    )
    assert published.centre.shape == (3, 6)
    assert published.means[0, 2].min() > 300
    standard = (published.log_likelihoods(ROWS) - published.centre) / published.spread
    np.testing.assert_allclose([standard.mean(0), standard.std(0) - 1], 0, atol=1e-6)


def test_aml_takes_the_best_member_and_apcml_their_mean():
    means, ones = np.array([[[0.0, 9], [1, 1]]]), np.ones((2, 2))
    aml = Marginals(
        np.array([CONTINUOUS]), np.zeros((0, 2, 2)), means, ones[None], 0 * ones, ones, False
    )
    each, row = norm.logpdf(0, means[0]), np.zeros((1, 1))
    np.testing.assert_allclose(aml.scores(row)[0], each.max(1))
    np.testing.assert_allclose(aml._replace(is_averaged=True).scores(row)[0], each.mean(1))


def test_selection_in_chunks_keeps_the_fittest_of_all(fitted, monkeypatch):
    monkeypatch.setattr(eda, "CHUNK_ON_CPU", 6 * 7)
    scored = []

    def classify(rows):
        scored.append(fitted["mlp"].tensors(rows).view(2, 3, -1, 3))
        return scored[-1].flatten(0, 2)

    selected = eda.select(Independent(*checked(ROWS, SIZES), (2, 3), CPU, 0), classify, 100, 10)
    assert max(chunk.shape[2] for chunk in scored) == 7
    best = torch.cat(scored, 2)[:, 1, :, 1].topk(10).values
    assert torch.equal(selected.fitness[:, 1, :, 0], best)


class Strays(TorchDispatchMode):
    """Collects operations that make a tensor anywhere but on the `meta` device."""

    def __init__(self):
        super().__init__()
        self.found = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        tensors = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        # torch keeps single numbers, such as Adam's count of steps, on the host.
        self.found |= {str(operation) for tensor in tensors if tensor.ndim and not tensor.is_meta}
        return result


@pytest.mark.parametrize("kind", PUBLISHED)
@pytest.mark.parametrize("is_ours", [False, True])
def test_a_generation_stays_on_its_device(fitted, kind, is_ours, monkeypatch):
    """A `meta` tensor has no data, so reading one back would fail too."""
    meta, real = torch.device("meta"), prepare(fitted[kind].tensors, ROWS[:100], SIZES, SMALL)
    classifier = copy.deepcopy(fitted[kind].tensors).to(meta)
    monkeypatch.setattr(eda.torch, "Generator", Mock(return_value=torch.Generator()))
    if is_ours:
        distribution = Mixture(*real, SMALL, meta, 0)
    else:
        distribution = Independent(*checked(ROWS, SIZES), (2, 3), meta, 0)
    monkeypatch.undo()
    with Strays() as strays:
        distribution.evolve(classifier, SMALL)
        assert not strays.found
        torch.zeros(2)
    assert strays.found


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [(0, 3, "not a category from 0 to 2"), (2, 0.5, "not a category"), (1, np.nan, "not a number")],
)
def test_a_value_that_does_not_fit_its_column_is_named(ours, column, value, message):
    rows = ROWS.copy()
    rows[7, column] = value
    for refusing in (ours.scores, lambda rows: fit_classifier("mlp", rows, LABELS, SIZES)):
        with pytest.raises(StillwellError, match=f"row 7 column {column}: .*{message}"):
            refusing(rows)
    with pytest.raises(StillwellError, match="expected rows of 5 columns"):
        ours.scores(rows[:, :4])
