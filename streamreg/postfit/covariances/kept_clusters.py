"""Clusters' scores and cross products from the state.

A cluster's score is AᵀWx − AᵀWA ŝ over its own rows, so its cross products give it for any ŝ.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from streamreg.design.robust import cluster_factors
from streamreg.estimation.covariance import Method
from streamreg.estimation.estimate import Estimate
from streamreg.kernels.contraction import add_scores
from streamreg.kernels.elimination import congruence
from streamreg.kernels.merging import add_shifted, place_products
from streamreg.kernels.sparse import SparseRows
from streamreg.postfit.covariances.clustered import ClusterSums
from streamreg.postfit.covariances.clusters import Clusters
from streamreg.postfit.covariances.leverage import principal
from streamreg.postfit.covariances.scores import Grouping, whitened
from streamreg.statistics.labels import Labels, distinct, unite
from streamreg.statistics.moments import Key, Moments
from streamreg.statistics.sparse_sums import SparseSums


class _Block(NamedTuple):
    """The products of two sets of slots, in each cell of a table."""

    #: The labels in each column of clusters.
    clusters: Mapping[str, Labels]
    #: The levels of the left side's factors, and the matrix columns of each side.
    levels: tuple[np.ndarray, ...]
    left: np.ndarray
    right: np.ndarray
    #: ``sums[cell, pairs[a, b]]`` is the product of ``left[cell, a]`` and ``right[cell, b]``.
    sums: np.ndarray
    pairs: np.ndarray


@dataclass(frozen=True, eq=False)
class KeptClusters:
    estimate: Estimate
    #: About the origin of the estimate's matrix.
    moments: Moments

    @classmethod
    def of(cls, estimate: Estimate, moments: Moments) -> Self:
        return cls(estimate, moments.about(estimate.coding.placement.origin))

    def sums(self, method: Method) -> ClusterSums:
        """What a pass over the rows would have found."""
        estimate, total = self.estimate, ClusterSums.empty(self.estimate, method)
        names, placement = sorted(set(chain(*total.ways))), estimate.coding.placement
        identity = np.eye(len(estimate.whitener))
        inverse = congruence(estimate.whitener.T, np.stack([identity, 0 * identity]))
        residual = np.ascontiguousarray(estimate.residual)
        for key, slots in placement.slots.items():
            blocks = list(self._blocks(key))
            keys = ([*(b.clusters[name] for name in names), *map(Labels, b.levels)] for b in blocks)
            ids, labels = distinct(list(map(unite, zip(*keys, strict=True))))
            count = len(labels[0].keys)
            totals = np.zeros((count, len(slots.numerics) + 1, 2))
            columns = np.full(totals.shape[:2], placement.size, np.int32)
            ends = np.cumsum([len(block.sums) for block in blocks])
            for block, places in zip(blocks, np.split(ids, ends[:-1]), strict=True):
                sides = block.left, block.right
                add_scores(totals, places, *sides, block.sums, block.pairs, residual, inverse)
                columns[places, :-1] = block.left
            total.scores.add_entries(labels[: len(names)], totals[:, :, 0], columns)
        return total

    def principal_rows(self, groupings: Sequence[Grouping]) -> list[list[np.ndarray]]:
        """A `Reread` that reads nothing."""
        is_sparse = self.estimate.coding.placement.is_sparse
        products = self._sparse_products if is_sparse else self.products
        return [
            list(principal(products(clusters), clusters, self.estimate)) if clusters.count else []
            for clusters in groupings
            if isinstance(clusters, Clusters)
        ]

    def products(self, clusters: Clusters) -> np.ndarray:
        """The cross products of some clusters, in the orthonormal basis."""
        size = self.estimate.coding.placement.size
        products = np.zeros((clusters.count, 2, size, size))
        for sets, block in self._blocks_in(clusters):
            place_products(products, sets, block.left, block.right, block.sums, block.pairs)
        return np.array([whitened(self.estimate, square) for square in products])

    def _sparse_products(self, clusters: Clusters) -> SparseSums:
        from scipy.sparse import csr_array

        entries = []
        for sets, block in self._blocks_in(clusters):
            cell, a, b = np.nonzero((block.left[:, :, None] >= 0) & (block.right[:, None] >= 0))
            values = block.sums[cell, block.pairs[a, b], 0]
            entries.append((sets[cell], block.left[cell, a], block.right[cell, b], values))
        sets, left, right, values = map(np.concatenate, zip(*entries, strict=True))
        ids, labels = distinct([Labels(sets), Labels(left)])
        found = csr_array((values, (ids, right)))
        rows = SparseRows(found.data, found.indices.astype("i4"), found.indptr.astype("i8"))
        return SparseSums(labels, rows, self.estimate.coding.placement.size)

    def _blocks(self, key: Key) -> Iterator[_Block]:
        """Those of one set of slots with each of the others."""
        coding, moments = self.estimate.coding, self.moments
        placement, factors = coding.placement, cluster_factors(coding.design)
        for other, slots in placement.slots.items():
            joint = tuple(sorted({*placement.grouped, *key, *other, *factors.values()}))
            table = moments.tables[joint]
            yield _Block(
                {name: table.cells[joint.index(factor)] for name, factor in factors.items()},
                placement.positions(moments, joint, key),
                placement.columns(moments, joint, key).copy(),
                placement.columns(moments, joint, other).copy(),
                table.sums,
                moments.layout.locate(
                    joint, placement.slots[key].numerics[:, None], slots.numerics
                ),
            )

    def _blocks_in(self, clusters: Clusters) -> Iterator[tuple[np.ndarray, _Block]]:
        """All blocks, summed within some clusters, with the cluster of each of their cells."""
        for block in chain(*map(self._blocks, self.estimate.coding.placement.slots)):
            found = clusters.among([block.clusters[name] for name in clusters.columns])
            inside = np.flatnonzero(found >= 0)
            sides = np.hstack([block.left[inside], block.right[inside]])
            varying = sides.T[(sides != sides[0]).any(axis=0)]
            ids, (sets, *_) = distinct(list(map(Labels, [found[inside], *varying])))
            first = np.empty(len(sets.keys), np.intp)
            first[ids] = inside
            sums = _added(block.sums[inside], ids, len(first))
            summed = block._replace(left=block.left[first], right=block.right[first], sums=sums)
            yield sets.keys.astype(np.int64), summed


def _added(sums: np.ndarray, ids: np.ndarray, count: int) -> np.ndarray:
    """``np.add.at(zeros, ids, sums)`` for double-doubles."""
    size, origin = sums.shape[1], np.zeros(1)
    total, sums = np.zeros((count, size, 2)), np.pad(sums, [(0, 0), (0, 0), (0, 2 - sums.shape[2])])
    unmoved = np.zeros((2, size), np.int64)
    add_shifted(total, ids, sums, np.arange(size), unmoved, unmoved[0], origin, origin)
    return total
