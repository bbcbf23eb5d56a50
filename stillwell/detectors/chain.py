"""Exact inference on a chain of binary labels, for many windows at once.

A labelling `y` has log-weight `sum(field[i] * y[i]) + sum(edge[i] * (y[i] != y[i + 1]))`. Any
binary linear-chain CRF reduces to this form, in which a message is a single log-odds.
"""

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.jit import helper, kernel


@helper
def _message(odds: float, edge: float, is_best: bool) -> float:
    if is_best:
        return max(edge, odds) - max(0.0, odds + edge)
    message: float = np.logaddexp(edge, odds) - np.logaddexp(0.0, odds + edge)
    return message


@kernel
def _sweep(edge: Array, is_best: bool, forward: Array, backward: Array) -> None:
    for at in range(len(edge)):
        back = len(edge) - 1 - at
        for window in range(edge.shape[1]):
            forward[at + 1, window] += _message(forward[at, window], edge[at, window], is_best)
            backward[back, window] += _message(
                backward[back + 1, window], edge[back, window], is_best
            )


def _sweeps(field: Array, edge: Array, is_best: bool = False) -> tuple[Array, Array]:
    """Each position's log-odds, given only itself and those before it; and those after it."""
    forward, backward = np.array([field, field], np.float64, order="C")
    _sweep(np.ascontiguousarray(edge, np.float64), is_best, forward, backward)
    return forward, backward


def marginal_odds(field: Array, edge: Array) -> Array:
    """The log-odds that each label is 1. Arrays are `[position, window]`."""
    forward, backward = _sweeps(field, edge)
    return forward + backward - field


def viterbi(field: Array, edge: Array) -> Array:
    """The most likely labelling (the second paper's Eq. 15)."""
    forward, backward = _sweeps(field, edge, is_best=True)
    return forward + backward - field > 0


def expectations(field: Array, edge: Array) -> tuple[Array, Array, Array]:
    """Each window's log Z (Eq. 13), P(label is 1), and P(neighbours differ)."""
    forward, backward = _sweeps(field, edge)
    log_z = np.logaddexp(0, forward[:-1] + edge).sum(axis=0) + np.logaddexp(0, forward[-1])
    left, right = forward[:-1], backward[1:]
    differ = edge + np.logaddexp(left, right) - np.logaddexp(0, left + right)
    return log_z, _sigmoid(forward + backward - field), _sigmoid(differ)


def _sigmoid(odds: Array) -> Array:
    return np.exp(-np.logaddexp(0, -odds))
