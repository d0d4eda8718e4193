"""Scores, the rows of the design times their weighted residuals, and their cross products."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np

from streamreg.design.matrix import Matrix
from streamreg.design.placement import Placement
from streamreg.design.rows import Rows
from streamreg.estimation.covariance import Covariance
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.support import Support
from streamreg.kernels.columns import Selection
from streamreg.kernels.elimination import congruence
from streamreg.kernels.extended import add
from streamreg.kernels.matrix import sparse_products
from streamreg.statistics.measure import Sample, measure

#: The cross products of scores, as (2, columns, columns) double-doubles. Their rounding would be
#: multiplied by the condition number of AᵀA.
Meat = np.ndarray


@dataclass(frozen=True, eq=False)
class Scores:
    """The scores of a batch are ``matrix * factors[:, None]``, each `rows.frequency` times."""

    estimate: Estimate
    #: The leverage of each row at a weight of 1. Where that is not needed, it is zero.
    forms: np.ndarray
    rows: Rows
    matrix: Matrix
    factors: np.ndarray

    @cached_property
    def leverage(self) -> np.ndarray:
        """That of each row, or of one of its repeats."""
        return self.forms if self.rows.weights is None else self.forms * self.rows.weights

    @property
    def total_leverage(self) -> np.ndarray:
        """That of all the repeats of each row together."""
        frequency = self.rows.frequency
        return self.leverage if frequency is None else self.leverage * frequency

    def kept(self) -> Any:
        """The scores of the kept rows, with their repeats together, as `scaled_rows` has them."""
        rows, positions = scaled_rows(self.matrix, self.totals), self.rows.kept.positions
        return rows[positions] if len(positions) else rows

    @property
    def totals(self) -> np.ndarray:
        """The factors of all the repeats of each row together."""
        frequency = self.rows.frequency
        return self.factors if frequency is None else self.factors * frequency


class Grouping(Protocol):
    """Some disjoint sets of rows, such as the clusters of high leverage."""

    @property
    def count(self) -> int: ...

    @property
    def least(self) -> float:
        """A set is of no use unless it has more leverage than this in some direction."""

    def find(self, rows: Rows) -> np.ndarray:
        """The set of each row, or -1."""


#: A pass that gives, for each set in each grouping, rows with the same cross products as its own
#: have in the orthonormal basis. They are orthogonal. A set of no use may get none.
Reread = Callable[[Sequence[Grouping]], list[list[np.ndarray]]]


class ScoreSums(Protocol):
    """The statistic behind one kind of covariance. It is made empty from an estimate and a method.

    It travels back from each task, so it does not keep the estimate.
    """

    def add(self, scores: Scores) -> None: ...

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        """The sums of consecutive runs of rows, given in order, which are left as they are."""

    def covariance(self, estimate: Estimate) -> Covariance: ...

    def support(self, estimate: Estimate, reread: Reread) -> list[Support]:
        """What judges the tests. It may take one more pass."""


def scaled_rows(matrix: Matrix, factors: np.ndarray | None) -> Any:
    """``matrix * factors[:, None]`` as a dense array, or as a CSR one if the design is sparse."""
    if matrix.placement.is_sparse:
        rows = matrix.sparse()
        return rows if factors is None else rows.multiply(factors[:, None]).tocsr()
    columns = matrix.dense()
    if factors is not None:
        columns *= factors
    return columns.T


def stacked(parts: Sequence[Any]) -> Any:
    """``np.vstack`` for dense or CSR arrays."""
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.vstack(parts)
    from scipy import sparse

    return sparse.vstack(list(map(sparse.csr_array, parts)), format="csr")


def add_meat(a: Meat, b: Meat) -> Meat:
    return np.stack(add((a[0], a[1]), (b[0], b[1])))


def whitened(estimate: Estimate, meat: Meat) -> np.ndarray:
    """A meat in the basis in which the bread is the identity."""
    return congruence(np.ascontiguousarray(estimate.whitener), meat)[0]


def meat_of(scores: Any) -> Meat:
    """``scores.T @ scores`` for a dense or CSR array with a score in each row."""
    count, size = scores.shape
    if not count:
        return np.zeros((2, size, size))
    if not isinstance(scores, np.ndarray):
        return sparse_products(scores.indptr, scores.indices, scores.data, size)
    placement = Placement.dense(size)
    # Row-major scores are read in place, as columns that start one value apart.
    if scores.flags.c_contiguous and scores.size < 2**31:
        flat, starts = scores.ravel(), np.arange(0, scores.size, size, dtype=np.int32)
        sample = Sample([flat[column:] for column in range(size)], [], Selection(count, starts))
    else:
        sample = Sample(list(scores.T), [], Selection(count))
    return placement.products(measure(sample, placement.layout))[0][0]
