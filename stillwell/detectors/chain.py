"""Exact inference on a chain of binary labels, for many windows at once.

A labelling `y` has log-weight `sum(field[i] * y[i]) + sum(edge[i] * (y[i] != y[i + 1]))`. Any
binary linear-chain CRF reduces to this form, in which a message is a single log-odds.
"""

import numpy as np

from stillwell.core.batches import Array


def _sweep(field: Array, edge: Array, combine: np.ufunc) -> Array:
    """Each position's log-odds, given only itself and those before it."""
    odds = field.copy()
    for at in range(len(edge)):
        odds[at + 1] += combine(edge[at], odds[at]) - combine(0, odds[at] + edge[at])
    return odds


def _sweeps(field: Array, edge: Array, combine: np.ufunc) -> tuple[Array, Array]:
    return _sweep(field, edge, combine), _sweep(field[::-1], edge[::-1], combine)[::-1]


def marginal_odds(field: Array, edge: Array) -> Array:
    """The log-odds that each label is 1. Arrays are `[position, window]`."""
    forward, backward = _sweeps(field, edge, np.logaddexp)
    return forward + backward - field


def viterbi(field: Array, edge: Array) -> Array:
    """The most likely labelling (the second paper's Eq. 15)."""
    forward, backward = _sweeps(field, edge, np.maximum)
    return forward + backward - field > 0


def expectations(field: Array, edge: Array) -> tuple[Array, Array, Array]:
    """Each window's log Z (Eq. 13), P(label is 1), and P(neighbours differ)."""
    forward, backward = _sweeps(field, edge, np.logaddexp)
    log_z = np.logaddexp(0, forward[:-1] + edge).sum(axis=0) + np.logaddexp(0, forward[-1])
    left, right = forward[:-1], backward[1:]
    differ = edge + np.logaddexp(left, right) - np.logaddexp(0, left + right)
    return log_z, _sigmoid(forward + backward - field), _sigmoid(differ)


def _sigmoid(odds: Array) -> Array:
    return np.exp(-np.logaddexp(0, -odds))
