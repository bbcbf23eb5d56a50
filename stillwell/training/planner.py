"""Choosing which experts each signal gets, and the few signals that each may draw on."""

from collections.abc import Iterator

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.terms import ANALOGUE, COUNTER, STATE
from stillwell.features.history import AGE, BEFORE, N_VIEWS, NOW, PRIOR, STEP, SWING, TREND
from stillwell.features.layout import Layout
from stillwell.features.predictor import predict
from stillwell.training.experts import Brief, Fitter, assemble
from stillwell.training.lines import select
from stillwell.training.relatives import Kin, centred, spread_out
from stillwell.training.trees import Tree

MIN_TREE_NATS = 0.25  # what regimes must add to a straight balance
MIN_RELATION_NATS = 0.5  # what other signals must tell of a value, for it to be held to them
LAGS, MAX_UNEXPLAINED = (1, 8), 0.3  # readings; and the share of changes over them left unexplained
MIN_SPARE_NATS = 0.05
MAX_SPARES = 1600

_VIEWS_OF = {
    STATE: (NOW, BEFORE, STEP, AGE),
    COUNTER: (STEP, PRIOR),
    ANALOGUE: (NOW, BEFORE, STEP, TREND),
}


class Planner:
    def __init__(self, views: Array, layout: Layout, kin: Kin, fitter: Fitter) -> None:
        self._views, self._layout, self._kin, self._fitter = views, layout, kin, fitter
        self._temper, self._effort = fitter.temper, fitter.effort

    def plan(self, with_spares: bool) -> list[tuple[Brief, Tree]]:
        experts, kin = list[tuple[Brief, Tree]](), self._kin
        spares = MAX_SPARES // (2 * len(kin.lively)) if with_spares and len(kin.lively) else 0
        for signal, relatives in zip(kin.lively.tolist(), kin.relatives, strict=True):
            relatives = relatives[: self._effort.relatives]
            if self._temper.kinds[signal] != STATE:
                experts += self._step_experts(signal, relatives, spares)
            if self._temper.recurs(signal):
                experts += self._relation_experts(signal, relatives, spares)
        return experts

    def _step_experts(
        self, signal: int, relatives: Array, spares: int
    ) -> Iterator[tuple[Brief, Tree]]:
        level = [signal * N_VIEWS + BEFORE] * self._temper.recurs(signal)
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
        if self._temper.is_seasoned and self._temper.kinds[signal] == STATE:
            relatives = np.append(relatives, self._temper.clock)
        left = relatives
        # The second does without the first's closest witnesses, which an attacker may forge too.
        is_ample = self._temper.is_seasoned and self._temper.kinds[signal] != STATE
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
        value = self._views[expert[0].target]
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
        views = (NOW,) if signal == self._temper.clock else _VIEWS_OF[self._temper.kinds[signal]]
        # Where the other levels usually stand while a pump runs is habit, and not law.
        is_habit = (
            self._temper.kinds[brief.signal] == STATE and self._temper.level_noise[signal] > 0
        )
        if is_habit or not (
            brief.is_step or self._temper.recurs(signal) or self._temper.kinds[signal] == STATE
        ):
            views = tuple(view for view in views if view not in (NOW, BEFORE))
        return signal * N_VIEWS + np.array(views, np.int64)

    def _with_best(self, brief: Brief, relatives: Array) -> Brief:
        """Add the relatives that a straight line would take, then those most like the signal."""
        target = brief.target
        columns = np.concatenate(
            [brief.columns, *(self._columns(one, brief) for one in relatives), [target]]
        )
        windows = spread_out(brief.windows_in(self._views), self._effort.rows // 4)
        table = centred(self._views[columns[:, None], windows])
        covariance = table @ table.T / len(windows) + np.diag(
            self._temper.noise.ravel()[columns] ** 2
        )
        order = np.empty(self._effort.pool + len(brief.columns), np.int64)
        taken = columns[order[: select(covariance, len(windows), order)]] // N_VIEWS
        taken = [signal for signal in dict.fromkeys(taken) if signal != brief.signal]
        clock = [self._temper.clock] * (self._temper.clock in relatives)
        pool = list(dict.fromkeys([*taken[: self._effort.pool - 2], *clock, *relatives]))
        added = (self._columns(one, brief) for one in pool[: self._effort.pool])
        return brief._replace(columns=np.concatenate([brief.columns, *added]))

    def _fitted(self, brief: Brief) -> tuple[Brief, Tree] | None:
        tree = self._fitter.fit(brief, self._views)
        return (brief, tree) if tree else None
