"""Find the rows or clusters of high leverage, which decide whether robust tests can be trusted."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamreg.design.design import Design
from streamreg.design.placement import Placement
from streamreg.design.rows import Rows, select_rows
from streamreg.estimation.estimate import Estimate
from streamreg.passes import Runner
from streamreg.postfit.covariances.scores import Grouping, Scores, scaled_rows
from streamreg.postfit.rereading import matrix_of
from streamreg.sources.base import Batch, Request

#: The most cross products that are summed by set of rows to judge the tests.
_MOST_PRODUCTS = 1 << 23
#: A direction in which a set of rows has less leverage than this is left out.
_NEGLIGIBLE = 1e-4

#: The cross products of some sets of rows, by their grouping and their place there.
Products = dict[tuple[int, int], Any]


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
    is_wanted = any(grouping.count for grouping in groupings)
    products = runner.run(_ClusterProducts(design, estimate, groupings)) if is_wanted else {}
    return [
        [_principal(products[at, number], estimate) for number in range(grouping.count)]
        for at, grouping in enumerate(groupings)
    ]


@dataclass(frozen=True, eq=False)
class _ClusterProducts:
    """The job that finds the cross products of some sets of rows.

    Those of a dense design are in the orthonormal basis, where rounding does them no harm.
    """

    design: Design
    estimate: Estimate
    groupings: Sequence[Grouping]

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
        for at, grouping in enumerate(self.groupings):
            if not grouping.count:
                continue
            sets = members(grouping.find(rows)[places], grouping.count, places)
            for number, member in enumerate(sets):
                if len(member):
                    block = (
                        values.take(member, axis=0)
                        if isinstance(values, np.ndarray)
                        else values[member]
                    )
                    products[at, number] = block.T @ block
        return products


def _principal(products: Any, estimate: Estimate) -> np.ndarray:
    """The eigenvectors of some cross products, as rows, each as long as the root of its value."""
    if isinstance(products, np.ndarray):
        values, vectors = np.linalg.eigh(products)
    else:
        used = np.flatnonzero(products.diagonal())
        norms = np.sqrt(products.diagonal()[used])
        values, vectors = np.linalg.eigh(products[used][:, used].toarray() / np.outer(norms, norms))
        factor = estimate.whitener[:, used] * norms @ vectors * np.sqrt(values.clip(min=0))
        vectors, lengths, _ = np.linalg.svd(factor, full_matrices=False)
        values = lengths**2
    counts = values > _NEGLIGIBLE
    return (vectors[:, counts] * np.sqrt(values[counts])).T
