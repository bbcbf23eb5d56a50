"""Fitted classifiers as torch modules, so that fitness is scored where the population lives."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from stillwell.core.batches import Array

LEAF = -1
# Rows times trees in flight. A processor is fastest within its cache, a GPU with few launches.
_WALKED_ON_CPU, _WALKED_ON_GPU = 1 << 18, 1 << 26


def _buffer(values: Array, dtype: torch.dtype = torch.float32) -> Tensor:
    return nn.Buffer(torch.tensor(values, dtype=dtype))


class Encoding(nn.Module):
    """The first paper's preparation: categories one-hot, continuous columns standardised."""

    def __init__(self, rows: Array, sizes: Array) -> None:
        super().__init__()
        source = np.repeat(np.arange(len(sizes)), np.maximum(sizes, 1))
        category = np.arange(len(source)) - np.searchsorted(source, source)
        is_category, spread = sizes[source] > 0, rows.std(0, np.float64)[source]
        self.source = _buffer(source, torch.int64)
        self.is_category = _buffer(is_category, torch.bool)
        self.centre = _buffer(np.where(is_category, category, rows.mean(0, np.float64)[source]))
        self.spread = _buffer(np.where(spread > 0, spread, 1))

    def forward(self, rows: Tensor) -> Tensor:
        picked = rows.index_select(1, self.source)
        return torch.where(
            self.is_category, picked == self.centre, (picked - self.centre) / self.spread
        )


class Tree(NamedTuple):
    """By node, from the root. A row goes right where its `column` is above `threshold`."""

    left: Array  # LEAF where there is none
    right: Array
    column: Array
    threshold: Array  # float32
    values: Array  # [node, class]

    def by_level(self) -> tuple["Tree", int]:
        """The same tree with each right child just after the left one, and its depth."""
        levels = [np.zeros(1, np.int64)]
        while len(inner := levels[-1][self.left[levels[-1]] != LEAF]):
            levels.append(np.stack([self.left[inner], self.right[inner]], 1).ravel())
        order = np.concatenate(levels)
        is_inner = self.left[order] != LEAF
        left = np.where(is_inner, 2 * np.cumsum(is_inner) - 1, LEAF)
        rest = (self.column[order], self.threshold[order], self.values[order])
        return Tree(left, np.where(is_inner, left + 1, LEAF), *rest), len(levels) - 1


class Forest(nn.Module):
    """The sum of the leaves that a row reaches. All rows walk all trees, a level at a time.

    Trees repeat each other's questions, so each distinct one is answered once for a row. A leaf
    asks one that is never true, and leads to itself.
    """

    def __init__(self, trees: Sequence[Tree]) -> None:
        super().__init__()
        ordered = sorted((tree.by_level() for tree in trees), key=lambda pair: -pair[1])
        depths = np.array([depth for _, depth in ordered])
        self._walking = [int((depths > level).sum()) for level in range(depths[0])]
        counts = np.array([len(tree.left) for tree, _ in ordered])
        nodes = Tree(*map(np.concatenate, zip(*(tree for tree, _ in ordered), strict=True)))
        roots, is_leaf = np.cumsum(counts) - counts, nodes.left == LEAF
        asked = np.where(is_leaf, [[0.0], [np.inf]], [nodes.column, nodes.threshold])
        (columns, thresholds), question = np.unique(asked, axis=1, return_inverse=True)
        left = np.where(is_leaf, np.arange(counts.sum()), nodes.left + np.repeat(roots, counts))
        self.columns, self.thresholds = _buffer(columns, torch.int64), _buffer(thresholds)
        self.roots, self.left = _buffer(roots, torch.int32), _buffer(left, torch.int32)
        self.question, self.values = _buffer(question, torch.int64), _buffer(nodes.values)

    def forward(self, rows: Tensor) -> Tensor:
        walked = _WALKED_ON_CPU if rows.is_cpu else _WALKED_ON_GPU
        step = max(walked // max(len(self.roots), len(self.columns)), 1)
        return torch.cat([self._walk(part) for part in rows.split(step)])

    def _walk(self, rows: Tensor) -> Tensor:
        answers = (rows.index_select(1, self.columns) > self.thresholds).to(torch.int32)
        node, arrived = self.roots.expand(len(rows), -1), []
        for trees in self._walking:
            arrived.append(node[:, trees:])
            at = node[:, :trees].flatten()
            question = self.question.index_select(0, at).view(len(rows), trees)
            node = self.left.index_select(0, at).view_as(question).add_(answers.gather(1, question))
        return nn.functional.embedding_bag(torch.cat([*arrived, node], 1), self.values, mode="sum")


class Affine(nn.Module):
    def __init__(self, weights: Array, bias: Array) -> None:
        super().__init__()
        self.weights, self.bias = _buffer(weights), _buffer(bias)

    def forward(self, rows: Tensor) -> Tensor:
        return torch.addmm(self.bias, rows, self.weights)
