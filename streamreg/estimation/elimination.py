"""The one solve: Gaussian elimination of a Gram matrix in double-double, column by column.

Each column is regressed on the pivots before it. That is Gram-Schmidt, or LDLᵀ with L inverted as
it goes, and its by-products are all of least squares: a response's regression is the fit and its
remainder the SSR, and the pivots' regressions and remainders give the inverse of AᵀA.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamreg.design.rounding import FLOAT64_ROUNDING
from streamreg.estimation.gram import Gram
from streamreg.kernels.elimination import reduce_rows, unshift

#: A column is collinear when what remains of it is within this multiple of the rounding of the
#: stored values that explain it, plus the error of the sums: 1e-29 in squares, so 3e-15 in norms.
ROUNDING_MULTIPLE = 4.0
ARITHMETIC_ERROR = 2e-14


@dataclass(frozen=True, eq=False)
class Elimination:
    gram: Gram
    #: How many leading columns were offered as pivots.
    pivots: int
    #: As (groups, 2, columns, columns): below the diagonal, the weights that turn the shifted
    #: columns into each one's remainder; from the diagonal on, its products with those after it.
    rows: np.ndarray
    #: For each group and column, whether its remainder is more than rounding.
    independent: np.ndarray

    @property
    def remainders(self) -> np.ndarray:
        """The sum of squares left of each column, as (groups, 2, columns) double-doubles."""
        return np.diagonal(self.rows, axis1=2, axis2=3)

    @property
    def combinations(self) -> np.ndarray:
        """Row k weighs the shifted columns to give the remainder of column k."""
        return np.tril(self.rows[:, 0], -1) + np.eye(self.rows.shape[-1])

    @cached_property
    def unshifted(self) -> np.ndarray:
        """`combinations` for the columns as the user gave them."""
        gram = self.gram
        intercepts = [
            columns if shift else ()
            for columns, shift in zip(gram.intercepts, gram.shift, strict=True)
        ]
        if not any(intercepts):
            return self.combinations
        bounds = np.cumsum([0, *map(len, intercepts)])
        flat = np.array([intercept for columns in intercepts for intercept in columns], np.int64)
        return unshift(self.rows, self.independent, gram.shift, flat, bounds)

    def is_exact(self, response: int) -> np.ndarray:
        """By group, whether no more is left of a response than its own rounding.

        Terms count as exact in their stored values. Their rounding would hide true residuals where
        large coefficients cancel, as those of a polynomial in float32 years do.
        """
        gram = self.gram
        stored = FLOAT64_ROUNDING * gram.magnitudes
        stored[:, response] = gram.noise[:, response]
        errors = ROUNDING_MULTIPLE * stored + ARITHMETIC_ERROR * np.sqrt(np.abs(gram.squares))
        terms = np.abs(self.rows[:, 0, response, :response]) * errors[:, :response]
        return self.remainders[:, 0, response] <= (errors[:, response] + terms.sum(axis=1)) ** 2

    @property
    def scales(self) -> np.ndarray:
        """What makes each pivot's remainder a unit vector, or 0 if it is collinear."""
        kept, squares = self.independent[:, : self.pivots], self.remainders[:, 0, : self.pivots]
        return kept / np.sqrt(np.where(kept, squares, 1.0))


def eliminate(gram: Gram, pivots: int, error: float = ARITHMETIC_ERROR) -> Elimination:
    """Regress every column on those before it among the first `pivots`, in every group."""
    norms = np.sqrt(np.abs(gram.squares))
    # A power of a float32 column is exact in that column's stored values, however coarse they are.
    # So the rounding of an input counts only between columns that do not both have it.
    noise, kin_noise = (
        np.ascontiguousarray(ROUNDING_MULTIPLE * (stored + gram.slope_noise) + error * norms)
        for stored in (gram.noise, np.minimum(gram.rounding, FLOAT64_ROUNDING) * gram.magnitudes)
    )
    rows = np.ascontiguousarray(np.triu(gram.products))
    independent = reduce_rows(rows, pivots, noise, kin_noise, gram.inputs)
    return Elimination(gram, pivots, rows, independent)
