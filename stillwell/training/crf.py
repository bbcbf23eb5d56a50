"""Fitting the CRF: its chain, how the devices' states go together, and its weights."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from stillwell.core.batches import Array
from stillwell.detectors import chain
from stillwell.detectors.crf import N_EDGE_WEIGHTS, N_FIELD_WEIGHTS, N_PARTNERS, Crf
from stillwell.features.symbols import N_SYMBOLS

PRIOR_COUNT = 2.0  # added to how often each pair of symbols was seen, and to how often chance would
_MAX_COUNTED, _AT_ONCE = 4096, 32  # windows; devices
_L2 = 1.0


class Cases(NamedTuple):
    symbols: Array  # [window, device]
    tension: Array  # [role, device, window]
    labels: Array  # [window, device]


def fit_structure(symbols: Array, n_views: int) -> Crf:
    information = _mutual_information(symbols[:: len(symbols) // _MAX_COUNTED + 1])
    order = _chain_order(information)
    partners = np.repeat(order[:, None], N_PARTNERS, axis=1)  # itself stands for nobody
    partners[1:, 0], partners[:-1, 1] = order[:-1], order[1:]
    agreements = np.zeros((*partners.shape, N_SYMBOLS, N_SYMBOLS), np.float32)
    for position, device in enumerate(order):
        ranked = np.argsort(-information[device], kind="stable")
        others = ranked[~np.isin(ranked, partners[position])][: N_PARTNERS - 2]
        partners[position, 2 : 2 + len(others)] = others
        for slot, partner in enumerate(partners[position]):
            if partner != device:
                agreements[position, slot] = agreement(
                    symbols[:, device], symbols[:, partner], n_views
                )
    return Crf(order, partners, agreements, np.zeros(N_FIELD_WEIGHTS + N_EDGE_WEIGHTS))


def _mutual_information(symbols: Array) -> Array:
    windows, devices = symbols.shape
    one_hot = np.eye(N_SYMBOLS, dtype=np.float32)[symbols].reshape(windows, -1)
    used = np.flatnonzero(one_hot.any(axis=0))
    one_hot, owner = one_hot[:, used], used // N_SYMBOLS
    share = one_hot.mean(axis=0)
    information = np.zeros((devices, devices))
    starts = np.searchsorted(owner, np.arange(devices + 1))
    for first in range(0, devices, _AT_ONCE):
        own = starts[first : first + _AT_ONCE + 1]
        joint = one_hot[:, own[0] : own[-1]].T @ one_hot / windows
        terms = joint * np.log((joint + 1e-12) / np.outer(share[own[0] : own[-1]], share))
        for device, part in enumerate(np.split(terms, own[1:-1] - own[0]), first):
            information[device] = np.bincount(owner, part.sum(axis=0))
    np.fill_diagonal(information, -1)
    return information


def _chain_order(information: Array) -> Array:
    """Grow the chain at whichever end has the closest relative left."""
    order = [int(information.max(axis=1).argmax())]
    while len(order) < len(information):
        offers = information[[order[0], order[-1]]]
        offers[:, order] = -np.inf
        end, device = divmod(int(offers.argmax()), len(information))
        order.insert(len(order) * end, device)
    return np.array(order)


def agreement(own: Array, other: Array, n_views: int) -> Array:
    """Pointwise mutual information. A pair that even chance would seldom show has little to say."""
    counts = np.bincount(own * N_SYMBOLS + other, minlength=N_SYMBOLS**2).reshape(N_SYMBOLS, -1)
    # A state that lasts a minute is one observation, not sixty.
    changes = 1 + min(np.count_nonzero(np.diff(own)), np.count_nonzero(np.diff(other)))
    counts = counts * min(changes / len(own), 1) / n_views
    by_chance = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    return np.log((counts + PRIOR_COUNT) / (by_chance + PRIOR_COUNT))


def fit_weights(crf: Crf, cases: list[Cases]) -> Crf:
    """Maximise the log-likelihood of the labels (the second paper's Eq. 14)."""
    symbols, tension, labels = (
        np.concatenate(parts, axis) for *parts, axis in zip(*cases, (0, 2, 0), strict=True)
    )
    of_field, of_edge = (
        part.astype(np.float64) for part in crf.feature_functions(symbols, tension)
    )
    labels = labels.T[crf.order]

    def totals(is_one: Array, differs: Array) -> Array:
        return np.concatenate([np.tensordot(is_one, of_field), np.tensordot(differs, of_edge)])

    observed = totals(labels, labels[1:] != labels[:-1])

    def loss(weights: Array) -> tuple[float, Array]:
        field, edge = of_field @ weights[:N_FIELD_WEIGHTS], of_edge @ weights[N_FIELD_WEIGHTS:]
        log_z, *expected = chain.expectations(field, edge)
        value = log_z.sum() - observed @ weights + _L2 * weights @ weights / 2
        return value, totals(*expected) - observed + _L2 * weights

    return crf._replace(weights=minimize(loss, crf.weights, jac=True, method="L-BFGS-B").x)
