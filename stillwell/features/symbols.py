"""Each device's state in each window as one symbol, after the second paper's sections 2.6-2.9."""

from typing import NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.jit import kernel
from stillwell.features.vectors import WEIGHTS, scale

MAX_CLUSTERS = 15
RARE = MAX_CLUSTERS  # the symbol of a vector that is far from every cluster
N_SYMBOLS = MAX_CLUSTERS + 1
N_TRAFFIC = len(WEIGHTS)  # a vector's first columns


class Scaling(NamedTuple):
    """`[device, slot]`: the signals that join each device's traffic in its vector."""

    signal: Array  # MISSING in an unused slot
    low: Array
    span: Array
    weight: Array

    def vectors(self, traffic: Array, values: Array) -> Array:
        """`[window, device, column]`. Values are clipped: the predictor judges their size."""
        padded = np.pad(values, ((0, 0), (0, 1)), constant_values=np.nan)
        state = np.clip((padded[:, self.signal] - self.low) / self.span, 0, 1) * self.weight
        return np.concatenate([scale(traffic), state], axis=-1, dtype=np.float32)


class Codebook(NamedTuple):
    """Cluster centres, found among the principal components and mapped back from them.

    The nearest centre is the same in either space. In this one, the distance includes what the
    components leave out, and a missing signal is simply left out of the sum.
    """

    centres: Array  # [device, cluster, column]
    n_clusters: Array
    radius: Array  # for each device, how far a clean vector has been from its centre


class Symbols(NamedTuple):
    """`[window, device]`."""

    nearest: Array
    distance: Array  # in radii
    excess: Array  # the part of it that comes from more traffic than the centre has

    @classmethod
    def of(cls, vectors: Array, codebook: Codebook) -> "Symbols":
        shape = vectors.shape[:2]
        symbols = cls(np.empty(shape, np.int64), *np.empty((2, *shape), np.float32))
        # With a column's clusters side by side, the processor compares them all at once.
        by_column = np.zeros((*vectors.shape[1:], N_SYMBOLS), np.float32)
        by_column[..., : codebook.centres.shape[1]] = codebook.centres.transpose(0, 2, 1)
        squares = np.empty(N_SYMBOLS, np.float32)
        _assign(np.ascontiguousarray(vectors), codebook, by_column, squares, symbols)
        return symbols

    @property
    def symbol(self) -> Array:
        return np.where(self.distance > 1, RARE, self.nearest)


@kernel
def _assign(
    vectors: Array, codebook: Codebook, by_column: Array, squares: Array, out: Symbols
) -> None:
    for window in range(len(vectors)):
        for device in range(vectors.shape[1]):
            vector, centres = vectors[window, device], by_column[device]
            squares[:] = 0
            for column in range(len(vector)):
                if not np.isnan(vector[column]):
                    for cluster in range(N_SYMBOLS):
                        difference = vector[column] - centres[column, cluster]
                        squares[cluster] += difference * difference
            least, nearest = np.float32(np.inf), 0
            for cluster in range(codebook.n_clusters[device]):
                if squares[cluster] < least:
                    least, nearest = squares[cluster], cluster
            out.nearest[window, device] = nearest
            out.distance[window, device] = np.sqrt(least) / codebook.radius[device]
            excess = 0.0
            for column in range(N_TRAFFIC):
                excess += max(vector[column] - codebook.centres[device, nearest, column], 0) ** 2
            out.excess[window, device] = np.sqrt(excess) / codebook.radius[device]
