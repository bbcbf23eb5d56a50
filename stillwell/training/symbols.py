"""Each device's vector, principal components and clusters."""

from collections.abc import Iterable

import numpy as np
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

from stillwell.core.batches import Array
from stillwell.core.tables import MISSING, Index
from stillwell.core.terms import COUNTER, IGNORED
from stillwell.features.layout import Layout
from stillwell.features.signals import Readings
from stillwell.features.symbols import MAX_CLUSTERS, Codebook, Scaling, Symbols

MAX_SIGNALS = 12  # in one device's vector
MIN_SWINGS = 6  # across the middle of its range, in each view, before a signal's states are known
STATE_WEIGHT = 2.0  # the distance between opposite states of all a device's signals
CLUSTER_RADIUS = 0.7
MIN_RADIUS = 1.0  # nearer than this, about a factor of e in one count, no vector is rare
KEPT_VARIANCE = 0.99
_MAX_POINTS = 2000
_GRID = 20  # vectors that agree to 1/20 count once


def fit_scaling(layout: Layout, by_signal: Iterable[Readings], views: int) -> Scaling:
    candidates: list[list[tuple[int, int, float, float]]] = [[] for _ in layout.devices]
    for signal, (device, readings) in enumerate(
        zip(layout.traits["owner"], by_signal, strict=True)
    ):
        values = readings.last[~np.isnan(readings.last)]
        if len(values) and layout.traits["kind"][signal] not in (COUNTER, IGNORED):
            low, high = values.min(), values.max()
            swings = int(np.count_nonzero(np.diff(values > (low + high) / 2)))
            if (MIN_SWINGS + 1) * views <= swings <= len(values) // 4:  # more often is only noise
                candidates[device].append((swings, signal, low, high - low))
    shape = (len(candidates), min(max(map(len, candidates)), MAX_SIGNALS))
    scaling = Scaling(np.full(shape, MISSING), np.zeros(shape), np.ones(shape), np.zeros(shape))
    for device, found in enumerate(candidates):
        found = sorted(found, reverse=True)[:MAX_SIGNALS]
        for slot, (_, *entry) in enumerate(found):
            for array, value in zip(
                scaling, (*entry, STATE_WEIGHT / len(found) ** 0.5), strict=True
            ):
                array[device, slot] = value
    return scaling


def fit_codebook(vectors: Array, random: np.random.Generator) -> Codebook:
    _, devices, width = vectors.shape
    centres = np.zeros((devices, MAX_CLUSTERS, width), np.float32)
    codebook = Codebook(centres, np.zeros(devices, np.int64), np.ones(devices))
    for device in range(devices):
        found = _centres(vectors[:, device], random)
        centres[device, : len(found)], codebook.n_clusters[device] = found, len(found)
    furthest = Symbols.of(vectors, codebook).distance.max(axis=0)
    return codebook._replace(radius=np.maximum(1.1 * furthest, MIN_RADIUS).astype(np.float64))


def _centres(vectors: Array, random: np.random.Generator) -> Array:
    """Each distinct vector counts once, so that a rare but normal state gets its own cluster."""
    is_gap = np.isnan(vectors)
    points = np.where(is_gap, np.float32(0), vectors)
    means = points.sum(axis=0) / np.maximum(len(points) - is_gap.sum(axis=0), 1)
    points = np.where(is_gap, means, points)
    digest = np.zeros(len(points), np.int64)
    for column in points.T:
        digest += np.rint(column * _GRID).astype(np.int64) * random.integers(1 << 40)
    points = points[random.permutation(Index(digest).first)[:_MAX_POINTS]]
    if len(points) == 1:
        return points
    pca = PCA(KEPT_VARIANCE, svd_solver="full").fit(points)
    reduced = pca.transform(points)
    seeds = [reduced[np.linalg.norm(reduced, axis=1).argmin()]]
    distance = np.linalg.norm(reduced - seeds[0], axis=1)
    while len(seeds) < MAX_CLUSTERS and distance.max() > CLUSTER_RADIUS:
        seeds.append(reduced[distance.argmax()])
        distance = np.minimum(distance, np.linalg.norm(reduced - seeds[-1], axis=1))
    clusters = KMeans(len(seeds), init=np.array(seeds), n_init=1).fit(reduced)
    return pca.inverse_transform(clusters.cluster_centers_)
