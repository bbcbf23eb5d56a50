"""Where to cut continuous columns. Only their order counts, so a heavy tail does no harm."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from stillwell.core.batches import Array
from stillwell.surrogates.binned import Bins
from stillwell.surrogates.columns import CONTINUOUS

_QUANTILES = (1 / 3, 2 / 3)
_MORE_CUTS = 8  # for each column, on average. Finer bins would each hold too few rows
_TREES, _LEAVES, _COLUMNS_TRIED = 8, 200, 0.3


def fit_bins(rows: Array, sizes: Array, labels: Array, room: int, seed: int) -> Bins:
    """A few cuts show each column's shape. The rest of `room` categories part the classes."""
    weights = np.bincount(labels)[labels] ** -0.5
    values = {c: np.unique(rows[:, c]) for c in np.flatnonzero(sizes == CONTINUOUS).tolist()}
    # A cut is the number of the distinct value that it comes after.
    cuts = {c: _shape_cuts(rows[:, c], distinct, weights) for c, distinct in values.items()}
    room -= sizes.sum() + sum(len(found) + 1 for found in cuts.values())
    room = min(room, _MORE_CUTS * len(cuts))
    if room > 0:
        telling = _telling_cuts(rows, labels, weights, values, seed)
        for column, cut in [(c, cut) for c, cut in telling if cut not in cuts[c]][:room]:
            cuts[column].add(cut)
    edges = np.full((len(sizes), max(map(len, cuts.values()), default=0) + 1), np.inf, np.float32)
    for column, found in cuts.items():
        below, order = values[column], np.array(sorted(found))
        above = below[np.minimum(order + 1, len(below) - 1)]
        middle = below[order] / 2 + above / 2
        edges[column, : len(found)] = np.where(middle < above, middle, below[order])
    return Bins(sizes, edges)


def _shape_cuts(column: Array, distinct: Array, weights: Array) -> set[int]:
    """The least value, often zero, is a bin. So is all beyond the greatest, which no row has."""
    cuts, is_above = {0, len(distinct) - 1}, column > distinct[0]
    if is_above.any():
        at = np.quantile(
            column[is_above], _QUANTILES, weights=weights[is_above], method="inverted_cdf"
        )
        cuts.update(np.searchsorted(distinct, at).tolist())
    return cuts


def _telling_cuts(
    rows: Array, labels: Array, weights: Array, values: dict[int, Array], seed: int
) -> list[tuple[int, int]]:
    """Columns and cuts, by what they gained in a few trees. It works whatever the classifier is."""
    forest = RandomForestClassifier(
        _TREES,
        criterion="entropy",
        max_features=_COLUMNS_TRIED,
        max_leaf_nodes=_LEAVES,
        bootstrap=False,
        random_state=seed,
    ).fit(rows, labels, weights)
    gains = dict[tuple[int, int], float]()
    for tree in (estimator.tree_ for estimator in forest):
        entropy = tree.impurity * tree.weighted_n_node_samples
        gain = entropy - entropy[tree.children_left] - entropy[tree.children_right]
        for node in np.flatnonzero(np.isin(tree.feature, list(values))):
            column = int(tree.feature[node])
            cut = column, int(np.searchsorted(values[column], tree.threshold[node], "right")) - 1
            gains[cut] = gains.get(cut, 0) + gain[node]
    return sorted(gains, key=lambda cut: -gains[cut])
