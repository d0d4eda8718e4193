"""The block of DᵀD between two effects: the weight of the rows in each pair of their levels."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from streamreg.estimation.overlap import Sets
from streamreg.kernels.effects import join_columns, number_sets

#: An effect of at most this many levels is kept dense, if that takes little more room.
FEW_LEVELS = 64
_STRIP_ROWS = 1 << 15


@dataclass(frozen=True, eq=False)
class Crossing:
    #: The effects of its rows and of its columns. The first has slopes, or no fewer levels.
    a: int
    b: int
    #: A dense or CSR matrix, and the low parts of its entries if they are double-doubles.
    weights: Any
    low_parts: Any = None

    @classmethod
    def of_pairs(
        cls, a: int, b: int, pairs: tuple[np.ndarray, np.ndarray], sums: np.ndarray
    ) -> Self:
        """From the levels of each pair that occurs, and its weight as (pairs, 1 or 2) parts."""
        high = sparse.coo_array((sums[:, 0], pairs))
        low = sparse.coo_array((sums[:, 1], pairs)) if sums[:, 1:].any() else None
        return cls(a, b, high.toarray() if _is_dense(high.shape, high.nnz) else high.tocsr(), low)

    @classmethod
    def of_counts(cls, a: int, b: int, counts: np.ndarray) -> Self:
        is_dense = _is_dense(counts.shape, int(np.count_nonzero(counts)))
        weights = (
            counts.astype(float, order="C") if is_dense else sparse.csr_array(counts, dtype=float)
        )
        return cls(a, b, weights)

    @property
    def is_dense(self) -> bool:
        return isinstance(self.weights, np.ndarray)

    def strips(self) -> Iterator[tuple[slice, Any]]:
        """Some rows at a time, as CSR."""
        for rows in in_strips(self.weights.shape[0]):
            yield rows, sparse.csr_array(self.weights[rows])

    def sets(self) -> Sets:
        """Columns that share a row are connected, and a row is in the set of its columns."""
        first = np.zeros(self.weights.shape[0], np.int32)
        labels = np.arange(self.weights.shape[1], dtype=np.int32)
        count = len(labels)
        for rows, strip in self.strips():
            first[rows] = strip.indices[strip.indptr[:-1]]
            count -= join_columns(strip.indptr, strip.indices, labels)
            if count == 1:
                break
        number_sets(labels)
        return Sets(count, {self.a: labels[first], self.b: labels})

    @property
    def is_lone(self) -> np.ndarray:
        """Which rows have just one column."""
        weights = self.weights
        return (
            np.count_nonzero(weights, axis=1) if self.is_dense else np.diff(weights.indptr)
        ) == 1

    def connects(self, chosen: np.ndarray) -> bool:
        """Whether the rows that a mask has `chosen` connect all the columns."""
        parents, joins = np.arange(self.weights.shape[1], dtype=np.int32), 0
        for rows, strip in self.strips():
            some = strip[chosen[rows]]
            joins += join_columns(some.indptr, some.indices, parents)
            if joins == len(parents) - 1:
                return True
        return False


def in_strips(rows: int) -> Iterator[slice]:
    """Working on some rows at a time keeps what is made from them small."""
    return (slice(start, start + _STRIP_ROWS) for start in range(0, rows, _STRIP_ROWS))


def _is_dense(shape: tuple[int, ...], pairs: int) -> bool:
    return shape[1] <= FEW_LEVELS and shape[0] * shape[1] <= 4 * pairs
