"""Each cluster's cross products and scores, which give any refit that treats clusters as wholes.

Leaving a cluster out, or flipping the sign of its residuals, changes no other cluster's effects if
all are nested in clusters. One that is not must be estimated again, so its dummies join the basis.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamreg.design.design import Design
from streamreg.design.matrix import Matrix
from streamreg.design.rows import Rows, select_rows
from streamreg.errors import StreamregError, listed
from streamreg.estimation.estimate import Estimate
from streamreg.kernels.merging import add_rows
from streamreg.passes import Runner
from streamreg.passes.blas import single_threaded
from streamreg.postfit.covariances.clustered import ClusterSums
from streamreg.postfit.covariances.clusters import Clusters
from streamreg.postfit.covariances.leverage import members
from streamreg.postfit.covariances.scores import scaled_rows
from streamreg.sources.base import Batch, Request
from streamreg.statistics.labels import Labels
from streamreg.statistics.totals import Totals

#: The most values that the cross products of all clusters hold.
MOST_PRODUCTS = 1 << 25
#: A combination of dummies is collinear if it has less than this share of their squares.
_COLLINEAR = 1e-10


@dataclass(frozen=True, eq=False)
class ByCluster:
    """In an orthonormal basis that starts with the estimate's. Clusters are in order of label."""

    design: Design
    clusters: Clusters
    #: As (clusters, basis, basis), which add up to the identity, and (clusters, basis).
    products: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(cls, runner: Runner, design: Design, estimate: Estimate, sums: ClusterSums) -> Self:
        (summed,), (way,) = sums.by_way, sums.ways
        dummies = _Dummies.of(sums.sizes, sums.nested(estimate))
        require_room(estimate, summed.count, dummies)
        clusters = Clusters.of(sorted(way), summed.labels, np.arange(summed.count))
        found = runner.run(_SumByCluster(design, estimate, clusters, dummies))
        products, scores = found.products[:, :-1, :-1], found.products[:, :-1, -1]
        if dummies.effects:
            with single_threaded():
                squares, whitener = dummies.squares(found.cells, clusters.count)
                crossed = whitener @ found.crossed
            sides = crossed[:, :, :-1]
            products = np.block([[products, sides.swapaxes(1, 2)], [sides, squares]])
            scores = np.hstack([scores, crossed[:, :, -1]])
        return cls(design, clusters, products, scores)


@dataclass(frozen=True)
class _Dummies:
    """The effects that are written out: none, or all but the largest of the nested ones."""

    effects: tuple[int, ...]
    #: Where the levels of each start among the dummies, and lastly their number.
    starts: tuple[int, ...]
    absorbed: int | None = None

    @classmethod
    def of(cls, sizes: Sequence[int], nested: set[int]) -> Self:
        if len(nested) == len(sizes):
            return cls((), (0,))
        absorbed = max(sorted(nested), key=sizes.__getitem__, default=None)
        effects = tuple(effect for effect in range(len(sizes)) if effect != absorbed)
        return cls(effects, tuple(np.cumsum([0, *(sizes[e] for e in effects)]).tolist()), absorbed)

    @property
    def count(self) -> int:
        return self.starts[-1]

    def squares(self, cells: Totals, clusters: int) -> tuple[np.ndarray, np.ndarray]:
        """Their whitened cross products by cluster, less the absorbed effect, and the whitener.

        `cells` has the weight of each combination of a cluster and the levels of all effects.
        """
        from scipy import sparse

        (found, *levels), weights = (labels.keys for labels in cells.cells), cells.sums[:, 0]
        columns = np.column_stack([levels[e] + self.starts[k] for k, e in enumerate(self.effects)])
        bounds = np.arange(0, columns.size + 1, len(self.effects))
        dummies = sparse.csr_array((np.ones(columns.size), columns.ravel(), bounds))
        squares = np.empty((clusters, self.count, self.count))
        for cluster, rows in enumerate(members(found, clusters, np.arange(len(found)))):
            weighted = dummies[rows].multiply(weights[rows, None]).tocsr()
            squares[cluster] = (dummies[rows].T @ weighted).toarray()
            if self.absorbed is not None:
                level = np.unique(levels[self.absorbed][rows], return_inverse=True)[1]
                roots = np.bincount(level, weights[rows])[level] ** -0.5
                explained = sparse.csr_array((roots, (level, np.arange(len(rows))))) @ weighted
                squares[cluster] -= (explained.T @ explained).toarray()
        norms = np.sqrt(weights @ dummies)
        values, vectors = np.linalg.eigh(squares.sum(axis=0) / np.outer(norms, norms))
        kept = values > _COLLINEAR
        whitener = (vectors[:, kept] / np.sqrt(values[kept])).T / norms
        return whitener @ squares @ whitener.T, whitener


_NO_DUMMIES = _Dummies((), (0,))


def require_room(estimate: Estimate, clusters: int, dummies: _Dummies = _NO_DUMMIES) -> None:
    size = len(estimate.root) + dummies.count
    if clusters * size**2 > MOST_PRODUCTS:
        names = [estimate.effects.names[effect] for effect in dummies.effects]
        counted = f", counting the levels of {listed(names)}" if names else ""
        raise StreamregError(
            "CRV3 and the wild bootstrap hold the cross products of every cluster. "
            f"{clusters:,} clusters of {size:,} columns{counted} would have more than "
            f"{MOST_PRODUCTS:,}. Use the usual clustered errors, which serve many clusters well, "
            "or a model whose effects are all nested in the clusters."
        )


@dataclass(frozen=True)
class _Sums:
    #: By cluster, those of the whitened terms and the residual: with one another, and with dummies.
    products: np.ndarray
    crossed: np.ndarray
    cells: Totals


@dataclass(frozen=True, eq=False)
class _SumByCluster:
    design: Design
    estimate: Estimate
    clusters: Clusters
    dummies: _Dummies
    bulky = True

    @property
    def request(self) -> Request:
        return self.design.request

    def scan(self, batches: Iterable[Batch]) -> _Sums:
        count, width = self.clusters.count, len(self.estimate.root) + 1
        sums = _Sums(
            np.zeros((count, width, width)),
            np.zeros((count, self.dummies.count, width)),
            Totals(1 + len(self.estimate.effects.terms), 1),
        )
        for batch in batches:
            if (rows := select_rows(self.design, batch)).kept.size:
                self._add(rows, sums)
        return sums

    def merge(self, parts: Sequence[_Sums]) -> _Sums:
        return _Sums(
            np.sum([part.products for part in parts], axis=0),
            np.sum([part.crossed for part in parts], axis=0),
            Totals.merged([part.cells for part in parts]),
        )

    def _add(self, rows: Rows, sums: _Sums) -> None:
        estimate, dummies = self.estimate, self.dummies
        matrix, found = Matrix.of(estimate.coding, rows), self.clusters.find(rows)
        places = rows.kept.take(np.arange(matrix.length))
        given = rows.sample.weights
        weights = np.ones((len(places), 1)) if given is None else given[places, None]
        with np.errstate(all="ignore"):  # Rows that are left out hold anything.
            within = scaled_rows(estimate.effects.remove(matrix), None)[places]
        values = within @ np.vstack([estimate.whitener, estimate.residual]).T
        weighted = values * weights
        sets = members(found[places], self.clusters.count, np.arange(len(places)))
        for products, member in zip(sums.products, sets, strict=True):
            if len(member):
                products += values.take(member, axis=0).T @ weighted.take(member, axis=0)
        if dummies.effects:
            levels = estimate.effects.levels(matrix)
            sums.cells.add(
                sums.cells.place(list(map(Labels, [found, *levels])), rows.kept), weights
            )
            for effect, start in zip(dummies.effects, dummies.starts, strict=False):
                ids = (found * dummies.count + levels[effect] + start)[places].astype(np.int32)
                add_rows(sums.crossed.reshape(-1, values.shape[1]), ids, weighted)
