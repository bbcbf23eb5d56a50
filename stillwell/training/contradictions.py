"""Examples for the CRF: windows with a device's state swapped in from another time, and labels."""

from collections.abc import Callable

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.events import Event
from stillwell.core.model import Model
from stillwell.detectors import chain
from stillwell.detectors.crf import Crf, telling_symbols
from stillwell.detectors.strain import on_duty
from stillwell.detectors.tension import Witnesses
from stillwell.features.extractor import Features
from stillwell.features.history import N_VIEWS
from stillwell.features.layout import Layout
from stillwell.features.predictor import Predictors, predict
from stillwell.training.crf import Cases, fit_structure, fit_weights
from stillwell.training.labelled import culprits

SWAPPED_SHARE = 1 / 16
# Below this for every device, an attack with no named device is not the CRF's to see.
MIN_ODDS = -2.0
_SAMPLED_LABELS, _SAMPLED_VIEWS, _MAX_SAMPLES = 200_000, 1 << 25, 8000


def fit_global(
    model: Model,
    is_absent: Array,
    views_at: Callable[[Array], Array],
    symbols: Array,
    n_views: int,
    attacks: list[tuple[Event, Features]],
    random: np.random.Generator,
) -> Crf:
    """`views_at` gives the views for some rows of `symbols`."""
    layout, predictors = model.part(Layout), model.part(Predictors)
    chosen = on_duty(predictors, is_absent, is_step=False)
    witnesses = Witnesses.of(model, chosen)

    def tension(views: Array) -> Array:
        return witnesses.tension(predict(predictors, chosen, np.ascontiguousarray(views)).z)

    count = min(
        _SAMPLED_LABELS // symbols.shape[1],
        _SAMPLED_VIEWS // ((len(layout.signals) + 1) * N_VIEWS),
        _MAX_SAMPLES,
    )
    true, donor = random.integers(len(symbols), size=(2, count))
    is_swapped = random.random((count, symbols.shape[1])) < SWAPPED_SHARE
    shown = np.where(is_swapped, symbols[donor], symbols[true])
    by_signal = np.pad(is_swapped[:, layout.traits["owner"]], ((0, 0), (0, 1)))
    views = np.where(
        np.repeat(by_signal.T, N_VIEWS, axis=0),
        *np.hsplit(views_at(np.append(donor, true)), 2),
    )
    is_tied = np.isin(np.arange(symbols.shape[1]), witnesses.roles["device"])
    cases = [Cases(shown, tension(views), is_swapped & ((shown != symbols[true]) | is_tied))]
    crf = fit_weights(fit_structure(symbols, n_views), cases)
    for event, attacked in attacks:
        cases.append(
            _labelled(
                crf,
                telling_symbols(attacked),
                tension(attacked.views),
                culprits(event, attacked.extractor),
            )
        )
    return fit_weights(crf, cases) if attacks else crf


def _labelled(crf: Crf, symbols: Array, tension: Array, is_named: Array) -> Cases:
    """Where the label names no device, the likeliest in each window stands for it."""
    if is_named.any():
        return Cases(symbols, tension, np.tile(is_named, (len(symbols), 1)))
    odds = chain.marginal_odds(*crf.potentials(symbols, tension))[np.argsort(crf.order)].T
    is_seen = odds.max(axis=1) > MIN_ODDS
    return Cases(
        symbols[is_seen], tension[..., is_seen], (odds == odds.max(axis=1, keepdims=True))[is_seen]
    )
