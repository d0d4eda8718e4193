"""Find the rows or clusters of high leverage, which decide whether robust tests can be trusted."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from streamreg.design.design import Design
from streamreg.design.placement import Placement
from streamreg.design.rows import Rows
from streamreg.estimation.estimate import Estimate
from streamreg.kernels.sparse import SparseRows
from streamreg.passes import Runner
from streamreg.postfit.covariances.scores import Grouping, Scores, scaled_rows
from streamreg.postfit.rereading import matrix_of
from streamreg.sources.base import Batch, Request
from streamreg.statistics.labels import Labels, distinct
from streamreg.statistics.merger import Merger
from streamreg.statistics.sparse_sums import SparseSums

#: The most cross products that are summed by set of rows to judge the tests.
_MOST_PRODUCTS = 1 << 23
#: A direction in which a set of rows has less leverage than this is left out.
_NEGLIGIBLE = 1e-4

#: A bound on eigenvalues counts as below a leverage only by this much, for its rounding.
_MARGIN = 0.9

#: The cross products of each set of rows in a grouping. Those of a dense design are an array in the
#: orthonormal basis, where rounding does them no harm. Those of a sparse one are labelled by set
#: and column, in ascending order, and are None if there were no rows.
Products = np.ndarray | SparseSums | None


def heavy_places(rows: Rows, leverage: np.ndarray, least: float) -> np.ndarray:
    """The places in the batch of the kept rows with more than some leverage."""
    kept = rows.kept
    found = np.flatnonzero(kept.take(leverage) > least)
    return kept.positions[found] if len(kept.positions) else found


def repeats(rows: Rows, places: np.ndarray) -> np.ndarray:
    if rows.frequency is None:
        return np.ones(len(places), np.intp)
    return rows.frequency[places].astype(np.intp)


def whitened_rows(scores: Scores, places: np.ndarray) -> np.ndarray:
    """Some weighted rows of a batch, in the orthonormal basis."""
    weights, whitener = scores.rows.weights, scores.estimate.whitener
    if not len(places):
        return np.empty((0, len(whitener)))
    roots = None if weights is None else np.sqrt(weights)
    return scaled_rows(scores.matrix, roots)[places] @ whitener.T


def heaviest(leverage: np.ndarray, least: float, placement: Placement) -> np.ndarray:
    """The sets of rows with more than some leverage, or as many as have room for their products."""
    most = max(_MOST_PRODUCTS // (1 if placement.is_sparse else placement.size**2), 2)
    high = np.flatnonzero(leverage > least)
    return np.sort(high[np.argsort(-leverage[high], kind="stable")[:most]])


def members(found: np.ndarray, count: int, places: np.ndarray) -> list[np.ndarray]:
    """The `places` in each of `count` sets, given the set of each or -1."""
    # NumPy sorts short integers by radix.
    order = np.argsort((found + 1).astype(np.min_scalar_type(count)), kind="stable")
    ends = np.cumsum(np.bincount(found + 1, minlength=count + 1))
    return np.split(places[order], ends[:-1])[1:]


def principal_rows(
    runner: Runner, design: Design, estimate: Estimate, groupings: Sequence[Grouping]
) -> list[list[np.ndarray]]:
    """A `Reread`. It makes no pass if there are no sets."""
    wanted = [grouping for grouping in groupings if grouping.count]
    found = iter(runner.run(_SetProducts(design, estimate, wanted)) if wanted else ())
    return [
        list(principal(next(found), grouping, estimate)) if grouping.count else []
        for grouping in groupings
    ]


@dataclass(frozen=True, eq=False)
class _SetProducts:
    """The job that finds the cross products of the sets of rows in some groupings."""

    design: Design
    estimate: Estimate
    groupings: Sequence[Grouping]

    @property
    def request(self) -> Request:
        return self.design.request

    @property
    def bulky(self) -> bool:
        sets = sum(grouping.count for grouping in self.groupings)
        return sets * len(self.estimate.root) ** 2 > _MOST_PRODUCTS // 8

    def scan(self, batches: Iterable[Batch]) -> list[Products]:
        kind = _SparseProducts if self.estimate.effects.placement.is_sparse else _DenseProducts
        totals = [kind(self.estimate, grouping.count) for grouping in self.groupings]
        for batch in batches:
            if not (rows := self.estimate.rows(self.design, batch)).kept.size:
                continue
            matrix, weights = matrix_of(self.estimate, rows), rows.sample.weights
            places = rows.kept.take(np.arange(matrix.length))
            with np.errstate(all="ignore"):  # Rows that are left out hold anything.
                values = scaled_rows(matrix, None if weights is None else np.sqrt(weights))
            for total, grouping in zip(totals, self.groupings, strict=True):
                found = grouping.find(rows)[places]
                if len(inside := np.flatnonzero(found >= 0)):
                    total.add(values, places[inside], found[inside])
        return [total.products() for total in totals]

    def merge(self, parts: Sequence[list[Products]]) -> list[Products]:
        return [_added([p for p in each if p is not None]) for each in zip(*parts, strict=True)]


def _added(parts: Sequence[Any]) -> Products:
    if parts and isinstance(parts[0], SparseSums):
        return SparseSums.merged(parts)
    return reduce(np.add, parts) if parts else None


class _DenseProducts:
    def __init__(self, estimate: Estimate, count: int) -> None:
        self._whitener = estimate.whitener
        self._products = np.zeros((count, len(self._whitener), len(self._whitener)))

    def add(self, values: np.ndarray, places: np.ndarray, sets: np.ndarray) -> None:
        chosen = values if len(places) == len(values) else values.T.take(places, axis=1).T
        whitened = chosen @ self._whitener.T
        each = members(sets, len(self._products), np.arange(len(places)))
        for products, member in zip(self._products, each, strict=True):
            if len(member):
                block = whitened.take(member, axis=0)
                products += block.T @ block

    def products(self) -> Products:
        return self._products


class _SparseProducts:
    def __init__(self, estimate: Estimate, count: int) -> None:
        self._sums = Merger(SparseSums.merged)

    def add(self, values: Any, places: np.ndarray, sets: np.ndarray) -> None:
        """One product serves all sets, as its left side has columns for each of them."""
        rows = values if len(places) == values.shape[0] else values[places]
        ids, labels = distinct([Labels(sets.repeat(np.diff(rows.indptr))), Labels(rows.indices)])
        apart = type(rows)((rows.data, ids, rows.indptr), (len(places), len(labels[0].keys)))
        found = apart.T.tocsr() @ rows
        products = SparseRows(found.data, found.indices.astype("i4"), found.indptr.astype("i8"))
        self._sums.add(SparseSums(labels, products, rows.shape[1]))

    def products(self) -> Products:
        return self._sums.total() if self._sums else None


def principal(products: Products, grouping: Grouping, estimate: Estimate) -> Iterator[np.ndarray]:
    """Each set's eigenvectors, as rows, each as long as the root of its value.

    A set has none if a matrix norm, which no eigenvalue passes, shows that none is of use.
    """
    whitener, useless = estimate.whitener, np.empty((0, len(estimate.root)))
    if isinstance(products, np.ndarray):
        for square in products:
            is_light = np.linalg.norm(square) < _MARGIN * grouping.least
            yield useless if is_light else _scaled(*np.linalg.eigh(square))
        return
    for used, square in _squares(products, grouping.count):
        norms = np.sqrt(square.diagonal())
        basis = whitener[:, used] * norms
        square /= np.outer(norms, norms)
        if np.linalg.norm(basis.T @ basis @ square) < _MARGIN * grouping.least:
            yield useless
            continue
        values, vectors = np.linalg.eigh(square)
        factor = basis @ vectors * np.sqrt(values.clip(min=0))
        vectors, lengths, _ = np.linalg.svd(factor, full_matrices=False)
        yield _scaled(lengths**2, vectors)


def _squares(products: SparseSums | None, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each set, the columns in which it has a value, and their cross products."""
    if products is None:
        yield from [(np.empty(0, np.intp), np.empty((0, 0)))] * count
        return
    (sets, lefts), (values, rights, bounds) = (x.keys for x in products.labels), products.rows
    starts = np.searchsorted(sets, np.arange(count + 1))
    for first, end in pairwise(starts):
        entries, columns = slice(bounds[first], bounds[end]), lefts[first:end]
        square = np.zeros((end - first, end - first))
        at = np.arange(end - first).repeat(np.diff(bounds[first : end + 1]))
        square[at, columns.searchsorted(rights[entries])] = values[entries]
        used = np.flatnonzero(square.diagonal())
        yield columns[used], square[np.ix_(used, used)]


def _scaled(values: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    counts = values > _NEGLIGIBLE
    return (vectors[:, counts] * np.sqrt(values[counts])).T
