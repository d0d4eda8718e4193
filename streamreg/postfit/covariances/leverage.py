"""Find the rows or clusters of high leverage, which decide whether robust tests can be trusted."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamreg.design.design import Design
from streamreg.design.expression import column
from streamreg.design.rows import select_rows
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.support import HIGH_LEVERAGE, Support
from streamreg.postfit.covariances.scores import Scores, scaled_rows
from streamreg.postfit.rereading import matrix_of
from streamreg.sources.base import Batch, Request
from streamreg.statistics.labels import Index

#: The cross products of some clusters' rows, by their way of clustering and their place there.
Products = dict[tuple[int, int], Any]


def heavy_rows(scores: Scores) -> np.ndarray:
    """The weighted rows of high leverage in the orthonormal basis, each as often as it repeats."""
    rows, whitener = scores.rows, scores.estimate.whitener
    is_heavy = rows.kept.take(scores.leverage) > HIGH_LEVERAGE
    if not is_heavy.any():
        return np.empty((0, len(whitener)))
    places = rows.kept.take(np.arange(scores.matrix.length))[is_heavy]
    if rows.frequency is not None:
        places = places.repeat(rows.frequency[places].astype(np.intp))
    roots = None if rows.weights is None else np.sqrt(rows.weights)
    return scaled_rows(scores.matrix, roots)[places] @ whitener.T


@dataclass(frozen=True, eq=False)
class ClusterProducts:
    """The job that finds the cross products of the clusters of high leverage.

    Those of a dense design are in the orthonormal basis, where rounding does them no harm.
    """

    design: Design
    estimate: Estimate
    #: The labels of those clusters, by the column of each way.
    heavy: dict[str, Index]

    @property
    def request(self) -> Request:
        return self.design.request

    def scan(self, batches: Iterable[Batch]) -> Products:
        total: Products = {}
        for batch in batches:
            total = self.merge([total, self._products(batch)])
        return total

    def merge(self, parts: Sequence[Products]) -> Products:
        total: Products = {}
        for part in parts:
            total |= {at: total[at] + p if at in total else p for at, p in part.items()}
        return total

    def _products(self, batch: Batch) -> Products:
        rows = select_rows(self.design, batch)
        if not rows.kept.size:
            return {}
        matrix, weights = matrix_of(self.estimate, rows), rows.sample.weights
        places, products = rows.kept.take(np.arange(matrix.length)), {}
        with np.errstate(all="ignore"):  # Rows that are left out hold anything.
            values = scaled_rows(matrix, None if weights is None else np.sqrt(weights))
            if not matrix.placement.is_sparse:
                values = values @ self.estimate.whitener.T
        for way, (name, index) in enumerate(self.heavy.items()):
            if not len(index.known):
                continue
            found = index.find(rows.labels(column(name)))[places] + 1
            # NumPy sorts short integers by radix.
            order = np.argsort(found.astype(np.min_scalar_type(len(index.known))), kind="stable")
            _, *members = np.split(places[order], np.cumsum(np.bincount(found))[:-1])
            for cluster, member in enumerate(members):
                if len(member):
                    block = (
                        values.take(member, axis=0)
                        if isinstance(values, np.ndarray)
                        else values[member]
                    )
                    products[way, cluster] = block.T @ block
        return products

    def support(self, products: Products, way: int, count: int, correction: float) -> Support:
        """That of one way with `count` clusters, whose meat is multiplied by `correction`."""
        vectors = [self._eigenvectors(p) for (at, _), p in sorted(products.items()) if at == way]
        units = np.repeat(np.arange(len(vectors)), list(map(len, vectors)))
        stacked = np.vstack([np.empty((0, len(self.estimate.root))), *vectors])
        shares = correction * (1 - np.square(stacked).sum(axis=1)).clip(min=0)
        return Support(stacked, units, shares, 1.0, count).trimmed()

    def _eigenvectors(self, products: Any) -> np.ndarray:
        if isinstance(products, np.ndarray):
            values, vectors = np.linalg.eigh(products)
        else:
            used = np.flatnonzero(products.diagonal())
            norms = np.sqrt(products.diagonal()[used])
            values, vectors = np.linalg.eigh(
                products[used][:, used].toarray() / np.outer(norms, norms)
            )
            factor = self.estimate.whitener[:, used] * norms @ vectors * np.sqrt(values.clip(min=0))
            vectors, lengths, _ = np.linalg.svd(factor, full_matrices=False)
            values = lengths**2
        is_high = values > HIGH_LEVERAGE
        return (vectors[:, is_high] * np.sqrt(values[is_high])).T
