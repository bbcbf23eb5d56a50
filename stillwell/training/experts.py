"""Fitting an expert to its brief, and assembling the experts of a model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.terms import STATE
from stillwell.features.history import BEFORE, BLUR, N_VIEWS, NOW, STEP, SWING
from stillwell.features.predictor import EXPERT, NODE, TERM, Predictors
from stillwell.training.relatives import spread_out
from stillwell.training.temper import MIN_CROSSINGS, Temper
from stillwell.training.trees import MIN_LEAF, Sample, Tree, grow

REACH_MARGIN = 1.5


class Effort(NamedTuple):
    depth: int
    rows: int
    relatives: int
    pool: int
    is_thorough: bool


# By the most lively signals that each is for, so that learning time grows slower than they do.
_EFFORTS = {
    128: Effort(5, 16384, 48, 8, True),
    1024: Effort(3, 4096, 24, 5, False),
    np.inf: Effort(1, 1024, 8, 3, False),
}


class Brief(NamedTuple):
    """An expert's task. Each fold of the recording grows its own tree for it."""

    signal: int
    is_step: bool
    columns: Array
    is_spare: bool = False
    is_straight: bool = False  # one line, with no regimes

    @property
    def target(self) -> int:
        return self.signal * N_VIEWS + (STEP if self.is_step else NOW)

    def windows_in(self, views: Array) -> Array:
        """Those with a sharp reading of its target."""
        own = self.signal * N_VIEWS
        return np.flatnonzero(
            ~np.isnan(views[self.target] + views[own + SWING]) & (views[own + BLUR] == 0)
        )


class Fitter:
    def __init__(self, temper: Temper, lively: int) -> None:
        self.temper = temper
        self.effort = next(effort for most, effort in _EFFORTS.items() if lively <= most)

    def fit(self, brief: Brief, views: Array) -> Tree | None:
        windows = spread_out(brief.windows_in(views), self.effort.rows // (1 + 7 * brief.is_spare))
        columns = brief.columns
        inputs = views[columns[:, None], windows]
        is_gap = np.isnan(inputs) | (
            views[columns[:, None] // N_VIEWS * N_VIEWS + BLUR, windows] > 0
        )
        is_gap[columns // N_VIEWS == self.temper.clock] = False
        # Do without the gappiest inputs, until half of the windows have all the rest.
        by_gaps = np.argsort(is_gap.sum(axis=1), kind="stable")
        lost = np.logical_or.accumulate(is_gap[by_gaps]).sum(axis=1)
        kept = np.sort(by_gaps[lost <= len(windows) // 2])
        is_whole = ~is_gap[kept].any(axis=0)
        if is_whole.sum() < MIN_LEAF:
            return None
        noise = self.temper.noise.ravel()[columns]
        noise[columns == brief.signal * N_VIEWS + BEFORE] += self.temper.level_noise[brief.signal]
        sample = Sample(
            inputs[kept][:, is_whole].T,
            views[brief.target, windows[is_whole]],
            columns[kept],
            noise[kept],
            self.temper.floors[brief.signal, int(brief.is_step)],
        )
        return grow(sample, min(self._depth(brief), self.effort.depth))

    def _depth(self, brief: Brief) -> int:
        """A value's regimes are easily mistaken for a few cycles' coincidences."""
        if brief.is_step:
            return 0 if brief.is_straight else self.effort.depth
        if self.temper.level_noise[
            brief.signal
        ]:  # a level is the sum of its past, whatever the regime
            return 0
        has_clock = self.temper.clock in brief.columns // N_VIEWS
        return int(
            max(np.log2(self.temper.crossings[brief.signal] / (2 * MIN_CROSSINGS)), 3 * has_clock)
        )


def assemble(experts: Sequence[tuple[Brief, Tree | None]], traits: Array) -> Predictors:
    """An expert with no tree keeps its place, and never speaks."""
    mute = Tree(np.array([(-1, 0, 0, 0, 0, 0, np.nan, 1, 1)], NODE), np.zeros(0, TERM), 0)
    rows, nodes, terms = [], [np.zeros(0, NODE)], [np.zeros(0, TERM)]
    n_nodes = n_terms = 0
    for brief, grown in experts:
        tree = grown or mute
        own = traits[brief.signal]
        limits = (
            own["floor"],
            own["ceiling"],
            REACH_MARGIN * own["reach"],
            own["resolution"] / 2 * (own["kind"] == STATE),
        )
        is_informed = not brief.is_spare and (brief.columns // N_VIEWS != brief.signal).any()
        role = (brief.signal, brief.is_step, brief.is_spare, is_informed, brief.is_straight)
        rows.append((*role, n_nodes, len(tree.nodes), *limits))
        nodes.append(tree.nodes.copy())
        nodes[-1]["first_term"] += n_terms
        terms.append(tree.terms)
        n_nodes, n_terms = n_nodes + len(tree.nodes), n_terms + len(tree.terms)
    return Predictors(np.array(rows, EXPERT), np.concatenate(nodes), np.concatenate(terms))
