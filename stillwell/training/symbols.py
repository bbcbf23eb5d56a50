"""Each device's vector, principal components and clusters."""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

from stillwell.core.batches import Array
from stillwell.core.tables import MISSING, Index
from stillwell.core.terms import COUNTER, IGNORED
from stillwell.features.extractor import Features
from stillwell.features.symbols import MAX_CLUSTERS, Codebook, Scaling, Symbols

MAX_SIGNALS = 12  # in one device's vector
MIN_SWINGS = 6  # across the middle of its range, in each view, before a signal's states are known
STATE_WEIGHT = 2.0  # the distance between opposite states of all a device's signals
CLUSTER_RADIUS = 0.7
MIN_RADIUS = 1.0  # nearer than this, about a factor of e in one count, no vector is rare
KEPT_VARIANCE = 0.99
_MAX_POINTS = 2000
_GRID = 20  # vectors that agree to 1/20 count once


def fit_scaling(features: Features, views: int) -> Scaling:
    layout, readings = features.extractor.layout, features.readings.last
    candidates: list[list[tuple[int, int, float, float]]] = [[] for _ in layout.devices]
    for signal, device in enumerate(layout.traits["owner"]):
        values = readings[~np.isnan(readings[:, signal]), signal]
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
    means = np.ma.masked_invalid(vectors).mean(axis=0).filled(0)
    points = np.where(np.isnan(vectors), means, vectors).astype(np.float64)
    digest = np.rint(points * _GRID).astype(np.int64) @ random.integers(
        1 << 40, size=points.shape[1]
    )
    points = random.permutation(points[Index(digest).first])[:_MAX_POINTS]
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
