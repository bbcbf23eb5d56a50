"""The `global` detector: the device that contradicts the rest (second paper, Eq. 2, 12-15)."""

from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.model import Model
from stillwell.detectors import chain, kinds, phrases
from stillwell.detectors.contract import Detector, Reason, Scores
from stillwell.detectors.devices import Trail, contrast, score_devices
from stillwell.detectors.strain import Strain
from stillwell.detectors.tension import Witnesses
from stillwell.features.extractor import Extractor, Features
from stillwell.features.symbols import RARE

N_PARTNERS = 4  # a device's two neighbours in the chain, then the two others that tell most of it
N_FIELD_WEIGHTS, N_EDGE_WEIGHTS = 8, 2
_STRAINED = 1.0  # a tension past which a device's values say more than its symbol


class Crf(NamedTuple):
    """Arrays follow the chain, which runs through related devices."""

    order: Array  # the device at each position
    partners: Array  # [position, partner]: device numbers
    agreement: Array  # [position, partner, symbol, partner's symbol]: pointwise mutual information
    weights: Array

    def agreements(self, symbols: Array) -> Array:
        """`[position, partner, window]`, from `[window, device]` symbols."""
        position, partner = np.indices(self.partners.shape)[..., None]
        return self.agreement[
            position, partner, symbols.T[self.order, None], symbols.T[self.partners]
        ]

    def feature_functions(self, symbols: Array, tension: Array) -> tuple[Array, Array]:
        """`[position, window, weight]`, for the labels and for the edges between them."""
        agreements = self.agreements(symbols)
        before, after = agreements[:, 0], agreements[:, 1]
        one = np.ones_like(before)
        field = [
            one,
            before + after,
            agreements[:, 2:].sum(1),
            agreements.min(1),
            agreements.max(1),
            *tension[:, self.order],
            tension[:, self.order].min(0),
        ]
        return np.stack(field, -1), np.stack([one[1:], after[:-1] + before[1:]], -1)

    def potentials(self, symbols: Array, tension: Array) -> tuple[Array, Array]:
        field, edge = self.feature_functions(symbols, tension)
        return field @ self.weights[:N_FIELD_WEIGHTS], edge @ self.weights[N_FIELD_WEIGHTS:]


class Global(Detector):
    """Needs devices whose states move together. Of two that disagree, it may blame either."""

    name = "global"
    floors: ClassVar = {
        "global.state": 12.0,
        "global.jump": 1.25,
        "global.unrest": 1.25,
        "global.drift": 1.25,
    }
    STATE = ("_trail", "_strain")

    def __init__(self, model: Model, extractor: Extractor) -> None:
        super().__init__(model, extractor)
        self._crf = model.part(Crf)
        self._position = np.argsort(self._crf.order)
        self._trail = Trail(len(self._position))
        self._strain = Strain(model, extractor, is_step=False)
        self._witnesses = Witnesses.of(model, self._strain.chosen)

    def score(self, features: Features) -> Iterator[Scores]:
        errors = self._strain.errors(features)
        yield from self._strain.score(features, errors)
        crf, position, tension = self._crf, self._position, self._witnesses.tension(errors.z)
        symbols = telling_symbols(features)
        windows = np.flatnonzero(features.is_telling.any(axis=1))
        potentials = crf.potentials(symbols[windows], tension[..., windows])
        evidence, is_blamed = np.zeros((2, *symbols.shape))
        evidence[windows] = np.logaddexp(0, chain.marginal_odds(*potentials))[position].T
        is_blamed[windows] = chain.viterbi(*potentials)[position].T
        score = self._trail.add(features, evidence) * is_blamed

        def reason(window: int, device: int) -> Reason:
            if tension[0, device, window] > _STRAINED:
                row = self._witnesses.worst(device, errors.z[:, window])
                return self._strain.reason(features, errors, row, window)
            at = position[device]
            slot = crf.agreements(symbols[window, None])[at, :, 0].argmin()
            partner = crf.partners[at, slot]
            fitting = crf.agreement[at, slot, :, symbols[window, partner]].argmax()
            seen, expected, signal = contrast(features, window, device, int(fitting))
            name, other = (
                phrases.device(self.known.book, self.layout.devices[one])
                for one in (device, partner)
            )
            return Reason(f"{name} had {seen}", f"{expected}, given the state of {other}", signal)

        def partners(device: int) -> Array:
            return crf.partners[position[device]]

        yield score_devices("global.state", kinds.CONTRADICTION, features, score, reason, partners)


def telling_symbols(features: Features) -> Array:
    """A device that cannot be judged gets the symbol that agrees and disagrees with nothing."""
    return np.where(features.is_telling, features.symbols.nearest, RARE)
