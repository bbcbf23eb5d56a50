"""The experts' fitting and kernels against slow, obvious versions, and the threshold search."""

import numpy as np
import pytest

from stillwell.detectors.strain import JUMP, LONG, SHORT, SPANS, UNREST, weigh
from stillwell.features.cells import WINDOW
from stillwell.features.history import BLUR, N_VIEWS, NOW
from stillwell.features.layout import TRAITS
from stillwell.features.predictor import Errors, predict
from stillwell.training.calibration import FLOORS, MOMENTS, Evidence, tail_quantile, trade_off
from stillwell.training.experts import Brief, assemble
from stillwell.training.lines import fit_line
from stillwell.training.trees import Sample, grow


def test_a_line_takes_the_inputs_that_matter_with_their_least_squares_weights():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(2000, 8)) + random.normal(size=(2000, 1))
    target = 3 + inputs[:, [5, 2]] @ (2, -1) + 0.1 * random.normal(size=2000)
    line = fit_line(np.column_stack([inputs, target]), np.arange(2000), np.full(9, 1e-6))
    slow = np.linalg.lstsq(np.column_stack([inputs[:, line.chosen], np.ones(2000)]), target)[0]
    assert sorted(line.chosen) == [2, 5]
    np.testing.assert_allclose([*line.weights, line.intercept], slow, rtol=1e-6)
    assert line.spread == pytest.approx(0.1, rel=0.1)


def test_two_random_walks_are_not_taken_for_relatives():
    walks = np.random.default_rng(0).normal(size=(40, 1000, 2)).cumsum(axis=1)
    taken = [len(fit_line(pair, np.arange(1000), np.full(2, 1e-6)).chosen) for pair in walks]
    assert not any(taken)


@pytest.fixture(scope="module")
def expert():
    """Signal 0 is three times signal 2 while signal 1 is on, and zero otherwise."""
    random = np.random.default_rng(0)
    pump, speed = np.arange(4000) // 50 % 2, random.uniform(10, 20, 4000)
    flow = 3 * pump * speed + 0.1 * random.normal(size=4000)
    columns = np.array([N_VIEWS + NOW, 2 * N_VIEWS + NOW])
    tree = grow(Sample(np.column_stack([pump, speed]), flow, columns, np.full(2, 1e-3), 1e-3), 3)
    traits = np.zeros(3, TRAITS)
    traits["kind"] = 2
    return assemble([(Brief(0, False, columns), tree)], traits)


@pytest.mark.parametrize(
    ("flow", "pump", "speed", "blur", "z"),
    [
        (45, 1, 15, 0, 0),
        (0, 0, 15, 0, 0),
        (47, 1, 15, 0, 20),
        (47, 1, 15, 0.5, 5),  # rounding could explain most of it
        (60, 1, 21, 0, 0),  # so could a speed never seen
        (2, 0, np.nan, 0, 20),  # this regime does not need the speed
        (45, 1, np.nan, 0, np.nan),
        (45, np.nan, 15, 0, np.nan),
    ],
)
def test_an_expert_knows_regimes_and_its_own_limits(expert, flow, pump, speed, blur, z):
    views = np.zeros((4, N_VIEWS, 1), np.float32)
    views[:3, NOW, 0], views[2, BLUR] = (flow, pump, speed), blur
    found = predict(expert, np.zeros(1, np.int64), views.reshape(-1, 1)).z[0, 0]
    assert found == pytest.approx(z, abs=1, nan_ok=True)


def weighed(z, limit):
    z = z[None].astype(np.float32)
    errors = Errors(z, np.ones_like(z), z, abs(z), np.ones_like(z), np.zeros_like(z))
    return weigh(errors, np.zeros(z.shape[1], WINDOW), np.full((1, 5), limit), np.zeros((1, 5)))[0]


def test_errors_are_averaged_as_the_slow_way_would():
    z = np.random.default_rng(0).standard_cauchy(300)
    found, tempered = weighed(z, np.inf), 3 * np.arcsinh(z / 3)
    np.testing.assert_allclose(found[JUMP], abs(tempered), atol=2e-3)
    for span, pulls in (
        (UNREST, abs(tempered)),
        (SHORT, tempered.clip(-4, 4)),
        (LONG, tempered.clip(-4, 4)),
    ):
        kernel = (1 - 1 / SPANS[span]) ** np.arange(300) / SPANS[span]
        np.testing.assert_allclose(found[span], abs(np.convolve(pulls, kernel)[:300]), atol=2e-3)


def test_an_alarm_ends_with_its_cause():
    is_alarm = (weighed(np.repeat([50.0, 0], 100), 1.0) > 0.9).any(axis=0)
    assert np.flatnonzero(is_alarm).tolist() == list(range(100))


@pytest.mark.parametrize("allowed", [0.1, 50])
def test_the_tail_is_extrapolated_or_read_off(allowed):
    peaks = np.sort(np.random.default_rng(0).exponential(size=2000))[::-1]
    assert tail_quantile(peaks, allowed) == pytest.approx(np.log(2000 / allowed), rel=0.25)


def test_the_search_spends_the_budget_where_attacks_are_caught():
    random, names = np.random.default_rng(0), list(FLOORS)
    useful, idle = names.index("local.sequence"), names.index("global.state")
    clean, attacks = np.zeros((len(names), 50_000)), np.zeros((2000, len(names), MOMENTS))
    clean[[useful, idle]] = 10 * random.exponential(size=(2, 50_000))
    # So many that every portion of the budget catches one more: the search looks one portion ahead.
    attacks[:, useful] = random.uniform(40, 100, (2000, 1))
    evidence = Evidence(clean, attacks, np.ones(2000), clean[:, :0])
    strict, loose = trade_off(evidence, [0.01, 10], window_s=3600)
    assert loose.thresholds["local.sequence"] < loose.thresholds["global.state"] - 5
    assert loose.missed_share < strict.missed_share
    flagged = (clean > np.array(list(loose.thresholds.values()))[:, None]).any(axis=0)
    assert 0.006 < flagged.mean() <= 0.01
