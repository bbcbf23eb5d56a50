"""What each signal should read, by several small experts that each draw on a few other signals.

An expert is a tree whose branches tell regimes apart (pump on, tank empty) and whose nodes are
linear. It predicts either a signal's step since its last reading, or its value from the other
signals alone. One that lacks an input says nothing, and the others carry on, each as well
calibrated as before.
"""

from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array, ranges, record
from stillwell.core.jit import helper, kernel
from stillwell.features.history import AGE, BLUR, N_VIEWS, NOW, STEP, SWING

#   is_informed      it draws on the best of the other signals
#   is_spare         it stands in only when the input lacks a signal that the others need
#   is_straight      it is a single line, and does not look at the signal's own past
#   floor, ceiling   the signal may rest at these, or at zero, for as long as it likes
#   reach            the largest step that is usual for the signal
#   slack            a state is right if it is this near: half a step
EXPERT = record(
    i8="signal is_step is_spare is_informed is_straight root n_nodes",
    f8="floor ceiling reach slack",
)
# A branch leads to the next node if its column is at most its threshold, else `skip` nodes on.
# A leaf has no column. `stillness` is how often the signal did not move in a node.
NODE = record(
    i8="column skip first_term n_terms n_guards", f8="threshold intercept spread stillness"
)
# `low` and `high` bound the column's clean values in that node. Guards follow a node's terms and
# have only bounds: a window outside them is new to the node, and is left to its parent.
TERM = record(i8="column", f8="weight low high")


class Predictors(NamedTuple):
    experts: Array
    nodes: Array
    terms: Array

    def inputs(self, expert: int) -> list[int]:
        """The signals that an expert draws on, from the top of its tree down."""
        nodes = self.nodes[self.experts["root"][expert] :][: self.experts["n_nodes"][expert]]
        terms = self.terms[ranges(nodes["first_term"], nodes["n_terms"])]
        columns = np.concatenate([nodes["column"][nodes["column"] >= 0], terms["column"]])
        return list(dict.fromkeys((columns // N_VIEWS).tolist()))


class Errors(NamedTuple):
    """`[expert, window]`, NaN where an expert has nothing to say."""

    residual: Array  # what was read less what was expected
    spread: Array
    z: Array  # the residual in spreads, less what rounding, timing or extrapolation could explain
    size: Array  # of that, or of a swing within the window; see `_heed_siblings`
    is_jump: Array  # 0 for a usual step that the expert may lack the signals to foresee
    stillness: Array  # the chance that the signal stayed as it was, if it did; else 0


def predict(predictors: Predictors, chosen: Array, views: Array) -> Errors:
    errors = Errors(*np.full((6, len(chosen), views.shape[1]), np.nan, np.float32))
    _predict(predictors, chosen, views, errors)
    _heed_siblings(predictors.experts[chosen], errors)
    return errors


@helper
def _blur(views: Array, column: int, window: int) -> float:
    view = column % N_VIEWS
    blur: float = views[column - view + BLUR, window]
    return 1.0 if view == AGE and blur > 0 else blur


@helper
def _is_familiar(model: Predictors, at: int, views: Array, window: int) -> bool:
    first = model.nodes[at].first_term + model.nodes[at].n_terms
    for number in range(first, first + model.nodes[at].n_guards):
        guard = model.terms[number]
        if views[guard.column, window] < guard.low or views[guard.column, window] > guard.high:
            return False
    return True


@helper
def _descend(model: Predictors, at: int, views: Array, window: int) -> int:
    """The deepest node that knows a window, or -1 if a branch cannot be decided."""
    while model.nodes[at].column >= 0:
        node = model.nodes[at]
        beyond = views[node.column, window] - node.threshold
        if not abs(beyond) >= _blur(views, node.column, window):
            return -1
        child = at + (node.skip if beyond > 0 else 1)
        if not _is_familiar(model, child, views, window):
            break
        at = child
    return at


@kernel
def _predict(model: Predictors, chosen: Array, views: Array, out: Errors) -> None:
    for row in range(len(chosen)):
        expert = model.experts[chosen[row]]
        own = expert.signal * N_VIEWS
        target = own + (STEP if expert.is_step else NOW)
        for window in range(views.shape[1]):
            residual, swing = np.float64(views[target, window]), views[own + SWING, window]
            at = -1 if np.isnan(residual + swing) else _descend(model, expert.root, views, window)
            if at < 0:
                continue
            node, blur = model.nodes[at], views[own + BLUR, window]
            slack = expert.slack + blur
            residual -= node.intercept
            for number in range(node.first_term, node.first_term + node.n_terms):
                term = model.terms[number]
                value = views[term.column, window]
                residual -= term.weight * value
                outside = max(term.low - value, value - term.high, 0.0)
                slack += abs(term.weight) * (_blur(views, term.column, window) + outside)
            now = views[own + NOW, window]
            room = min(now - expert.floor, expert.ceiling - now)
            if np.isnan(residual):
                continue
            if expert.is_step and room >= 0:  # an empty tank falls no further, whatever flows out
                residual = min(max(residual, now - expert.ceiling), now - expert.floor)
            out.residual[row, window], out.spread[row, window] = residual, node.spread
            out.z[row, window] = np.sign(residual) * max(abs(residual) - slack, 0.0) / node.spread
            out.size[row, window] = expert.is_step * max(swing - slack, 0.0) / node.spread
            is_usual = expert.is_step and max(abs(views[target, window]), swing) <= expert.reach
            out.is_jump[row, window] = expert.is_informed or not is_usual
            is_still = expert.is_step and views[target, window] == 0 and now != 0 and room > 0
            out.stillness[row, window] = is_still * min(node.stillness + 2 * blur / node.spread, 1)


@kernel
def _heed_siblings(experts: Array, out: Errors) -> None:
    """A step that any informed expert on the same signal foresaw is no surprise to the others.

    Nor is it a sign of drift, beyond what a straight balance shows too.
    """
    first = 0
    while first < len(experts):
        last = first + 1
        while last < len(experts) and experts[last].signal == experts[first].signal:
            last += 1
        for window in range(out.z.shape[1]):
            least, balance = np.float32(np.inf), np.float32(np.nan)
            for row in range(first, last):
                residual = out.residual[row, window]
                if experts[row].is_step and experts[row].is_informed and abs(residual) < least:
                    least = abs(residual)
                balance = residual if experts[row].is_straight else balance
            for row in range(first, last):
                size = abs(out.z[row, window])
                if experts[row].is_step and least < size * out.spread[row, window]:
                    size = least / out.spread[row, window]
                if size > out.size[row, window]:
                    out.size[row, window] = size
                z, bound = out.z[row, window], balance / out.spread[row, window]
                if experts[row].is_step and not np.isnan(z + bound):
                    out.z[row, window] = min(max(z, min(bound, 0)), max(bound, 0))
        first = last
