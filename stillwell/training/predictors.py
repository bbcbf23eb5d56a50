"""Choosing which experts each signal gets, and the few signals that each may draw on."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.terms import ANALOGUE, COUNTER, DAY_S, STATE
from stillwell.features.history import AGE, BEFORE, BLUR, N_VIEWS, NOW, PRIOR, STEP, SWING, TREND
from stillwell.features.layout import Layout
from stillwell.features.predictor import EXPERT, NODE, TERM, Predictors, predict
from stillwell.training.lines import select
from stillwell.training.relatives import Kin, centred, spread_out
from stillwell.training.trees import MIN_LEAF, Sample, Tree, grow

MIN_CROSSINGS = 8  # of its mean: any two signals that only trend look related
MIN_TREE_NATS = 0.25  # what regimes must add to a straight balance
MIN_RELATION_NATS = 0.5  # what other signals must tell of a value, for it to be held to them
LAGS, MAX_UNEXPLAINED = (1, 8), 0.3  # readings; and the share of changes over them left unexplained
MIN_SPARE_NATS = 0.05
MAX_SPARES = 1600
SEASONED_DAYS = 7  # of data, before the time of day or a distant relative is trusted
ACCURACY = 1e-3  # of its reading: no instrument is trusted to be better
OFFSET = 5e-3  # of its span: nor to come to rest at quite the same value every day
RIPPLE = 0.05  # of its usual step: nor to be quite still there
SEASONED = 0.2  # the share of those two that is kept once a week has shown how days differ
SMOOTH, LEVEL_BLUR = 0.1, 0.02  # a level's step, and what its own height tells, against its span
REACH_MARGIN = 1.5
EXACTNESS = 0.03  # of a state's step: its spread where it was never wrong

_VIEWS_OF = {
    STATE: (NOW, BEFORE, STEP, AGE),
    COUNTER: (STEP, PRIOR),
    ANALOGUE: (NOW, BEFORE, STEP, TREND),
}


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


class Planner:
    def __init__(self, views: Array, layout: Layout, kin: Kin, seconds: int) -> None:
        self._views, self._layout, self._kin = views, layout, kin
        self._effort = next(e for most, e in _EFFORTS.items() if len(kin.lively) <= most)
        self._clock = len(layout.signals)
        self._kinds = np.append(layout.traits["kind"], ANALOGUE)
        self._is_seasoned = seconds >= SEASONED_DAYS * DAY_S
        self._noise = np.ones((self._clock + 1, N_VIEWS))
        self._floors = np.ones((self._clock, 2))  # the least spread of a value, and of a step
        self._level_noise = np.zeros(self._clock + 1)
        self._crossings = np.append(np.zeros(self._clock), np.inf)
        for signal in kin.lively:
            self._survey(signal)

    def _survey(self, signal: int) -> None:
        values = self._views[signal * N_VIEWS + NOW].astype(np.float64)
        values, traits = values[~np.isnan(values)], self._layout.traits[signal]
        is_state = traits["kind"] == STATE
        self._noise[signal] = traits["resolution"] * (EXACTNESS / 10 if is_state else 12**-0.5)
        self._noise[signal, AGE] = 0.5
        self._floors[signal] = EXACTNESS * traits["resolution"]
        if not is_state:
            error = max(self._noise[signal, NOW], ACCURACY * np.sqrt(np.mean(values**2)))
            self._noise[signal, [NOW, BEFORE]] = error
            steps = centred(self._views[None, signal * N_VIEWS + STEP])
            doubt = SEASONED if self._is_seasoned else 1
            self._floors[signal] = (
                max(error, doubt * OFFSET * np.ptp(values)),
                max(traits["resolution"] / 2, doubt * RIPPLE * steps.std()),
            )
            # A level that rested at one height does not spring back to it.
            self._level_noise[signal] = (
                LEVEL_BLUR * np.ptp(values) * (steps.std() < SMOOTH * values.std())
            )
        margin = (values - values.mean()) / (values.std() + 1e-30)
        crossings = np.count_nonzero(np.diff(margin[abs(margin) > (0 if is_state else 0.5)] > 0))
        self._crossings[signal] = crossings * (traits["kind"] != COUNTER)

    def _recurs(self, signal: int) -> bool:
        return bool(self._crossings[signal] >= MIN_CROSSINGS)

    def plan(self, with_spares: bool) -> list[tuple[Brief, Tree]]:
        experts, kin = list[tuple[Brief, Tree]](), self._kin
        spares = MAX_SPARES // (2 * len(kin.lively)) if with_spares and len(kin.lively) else 0
        for signal, relatives in zip(kin.lively.tolist(), kin.relatives, strict=True):
            relatives = relatives[: self._effort.relatives]
            if self._kinds[signal] != STATE:
                experts += self._step_experts(signal, relatives, spares)
            if self._recurs(signal):
                experts += self._relation_experts(signal, relatives, spares)
        del self._views  # `fit` is given its own
        return experts

    def _step_experts(
        self, signal: int, relatives: Array, spares: int
    ) -> Iterator[tuple[Brief, Tree]]:
        level = [signal * N_VIEWS + BEFORE] * self._recurs(signal)
        past = [*level, signal * N_VIEWS + PRIOR, signal * N_VIEWS + TREND]
        alone = self._fitted(Brief(signal, True, np.array(past)))
        if not alone:
            return
        yield alone
        # A straight balance of flows shows the faintest drift. One that follows the signal's own
        # trend is sharp, but soon takes a leak for granted.
        briefs = [
            Brief(signal, True, np.array(own, np.int64), is_straight=not own) for own in ([], past)
        ]
        briefs += [Brief(signal, True, np.array(level, np.int64))] * self._effort.is_thorough
        to_beat = np.inf
        for brief in briefs:
            expert = self._fitted(self._with_best(brief, relatives))
            if expert and len(expert[0].columns) > len(brief.columns) and expert[1].loss < to_beat:
                to_beat = expert[1].loss - MIN_TREE_NATS if brief.is_straight else to_beat
                yield expert
        yield from self._spares(alone, relatives, spares, MIN_SPARE_NATS)

    def _relation_experts(
        self, signal: int, relatives: Array, spares: int
    ) -> Iterator[tuple[Brief, Tree]]:
        alone = self._fitted(Brief(signal, False, np.zeros(0, np.int64)))
        if not alone:
            return
        if self._is_seasoned and self._kinds[signal] == STATE:
            relatives = np.append(relatives, self._clock)
        left = relatives
        # The second does without the first's closest witnesses, which an attacker may forge too.
        is_ample = self._is_seasoned and self._kinds[signal] != STATE
        for _ in range(1 + int(self._effort.is_thorough and is_ample)):
            expert = self._fitted(self._with_best(alone[0], left))
            if not expert or alone[1].loss - expert[1].loss < MIN_RELATION_NATS:
                break
            if self._is_lawful(expert):
                yield expert
            witnesses = list(dict.fromkeys(expert[0].columns // N_VIEWS))[:2]
            left = left[~np.isin(left, witnesses)]
        yield from filter(
            self._is_lawful, self._spares(alone, relatives, spares, MIN_RELATION_NATS)
        )

    def _is_lawful(self, expert: tuple[Brief, Tree]) -> bool:
        """Cycles that happen to keep in step match in level. A law also explains each change."""
        value = self._views[_target(expert[0])]
        residual = predict(
            assemble([expert], self._layout.traits), np.zeros(1, np.int64), self._views
        ).residual[0]
        is_read = ~np.isnan(self._views[expert[0].signal * N_VIEWS + SWING])

        def movement(series: Array, lag: int) -> float:
            return float(np.mean(np.nan_to_num(series[lag:] - series[:-lag]) ** 2))

        return any(
            movement(residual[is_read], lag) < MAX_UNEXPLAINED * movement(value[is_read], lag)
            for lag in LAGS
        )

    def _spares(
        self, alone: tuple[Brief, Tree], relatives: Array, most: int, min_nats: float
    ) -> Iterator[tuple[Brief, Tree]]:
        """Experts with one relative each, for an export that has few of the learned columns."""
        for relative in relatives[:most]:
            columns = np.concatenate([alone[0].columns, self._columns(relative, alone[0])])
            expert = self._fitted(alone[0]._replace(columns=columns, is_spare=True))
            if expert and alone[1].loss - expert[1].loss >= min_nats:
                yield expert

    def _columns(self, signal: int, brief: Brief) -> Array:
        views = (NOW,) if signal == self._clock else _VIEWS_OF[self._kinds[signal]]
        # Where the other levels usually stand while a pump runs is habit, and not law.
        is_habit = self._kinds[brief.signal] == STATE and self._level_noise[signal] > 0
        if is_habit or not (brief.is_step or self._recurs(signal) or self._kinds[signal] == STATE):
            views = tuple(view for view in views if view not in (NOW, BEFORE))
        return signal * N_VIEWS + np.array(views, np.int64)

    def _with_best(self, brief: Brief, relatives: Array) -> Brief:
        """Add the relatives that a straight line would take, then those most like the signal."""
        target = _target(brief)
        columns = np.concatenate(
            [brief.columns, *(self._columns(one, brief) for one in relatives), [target]]
        )
        windows = spread_out(self._read(brief, self._views), self._effort.rows // 4)
        table = centred(self._views[columns[:, None], windows])
        covariance = table @ table.T / len(windows) + np.diag(self._noise.ravel()[columns] ** 2)
        order = np.empty(self._effort.pool + len(brief.columns), np.int64)
        taken = columns[order[: select(covariance, len(windows), order)]] // N_VIEWS
        taken = [signal for signal in dict.fromkeys(taken) if signal != brief.signal]
        clock = [self._clock] * (self._clock in relatives)
        pool = list(dict.fromkeys([*taken[: self._effort.pool - 2], *clock, *relatives]))
        added = (self._columns(one, brief) for one in pool[: self._effort.pool])
        return brief._replace(columns=np.concatenate([brief.columns, *added]))

    def _read(self, brief: Brief, views: Array) -> Array:
        own = brief.signal * N_VIEWS
        return np.flatnonzero(
            ~np.isnan(views[_target(brief)] + views[own + SWING]) & (views[own + BLUR] == 0)
        )

    def _depth(self, brief: Brief) -> int:
        """A value's regimes are easily mistaken for a few cycles' coincidences."""
        if brief.is_step:
            return 0 if brief.is_straight else self._effort.depth
        if self._level_noise[brief.signal]:  # a level is the sum of its past, whatever the regime
            return 0
        has_clock = self._clock in brief.columns // N_VIEWS
        return int(max(np.log2(self._crossings[brief.signal] / (2 * MIN_CROSSINGS)), 3 * has_clock))

    def _fitted(self, brief: Brief) -> tuple[Brief, Tree] | None:
        tree = self.fit(brief, self._views)
        return (brief, tree) if tree else None

    def fit(self, brief: Brief, views: Array) -> Tree | None:
        windows = spread_out(
            self._read(brief, views), self._effort.rows // (1 + 7 * brief.is_spare)
        )
        columns = brief.columns
        inputs = views[columns[:, None], windows]
        is_gap = np.isnan(inputs) | (
            views[columns[:, None] // N_VIEWS * N_VIEWS + BLUR, windows] > 0
        )
        is_gap[columns // N_VIEWS == self._clock] = False
        # Do without the gappiest inputs, until half of the windows have all the rest.
        by_gaps = np.argsort(is_gap.sum(axis=1), kind="stable")
        lost = np.logical_or.accumulate(is_gap[by_gaps]).sum(axis=1)
        kept = np.sort(by_gaps[lost <= len(windows) // 2])
        is_whole = ~is_gap[kept].any(axis=0)
        if is_whole.sum() < MIN_LEAF:
            return None
        noise = self._noise.ravel()[columns]
        noise[columns == brief.signal * N_VIEWS + BEFORE] += self._level_noise[brief.signal]
        sample = Sample(
            inputs[kept][:, is_whole].T,
            views[_target(brief), windows[is_whole]],
            columns[kept],
            noise[kept],
            self._floors[brief.signal, int(brief.is_step)],
        )
        return grow(sample, min(self._depth(brief), self._effort.depth))


def _target(brief: Brief) -> int:
    return brief.signal * N_VIEWS + (STEP if brief.is_step else NOW)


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
