"""The one solve: Gaussian elimination of a Gram matrix in double-double, column by column.

Each column is regressed on the pivots before it. That is Gram-Schmidt, or LDLᵀ with L inverted as
it goes, and its by-products are all of least squares: a response's regression is the fit and its
remainder the SSR, and the pivots' regressions and remainders give the inverse of AᵀA.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamreg.estimation.gram import FLOAT64_ROUNDING, Gram
from streamreg.statistics.compiled import inlined, kernel
from streamreg.statistics.extended import Extended, add, divide, multiply

#: A column is collinear when what remains of it is within this multiple of the rounding of the
#: stored values that explain it, plus the error of the sums: 1e-29 in squares, so 3e-15 in norms.
ROUNDING_MULTIPLE = 4.0
ARITHMETIC_ERROR = 2e-14

_BLOCK = 16  # Rows that are reduced together while each earlier row is in cache.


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
        anchors = [
            own if shift else () for own, shift in zip(gram.anchors, gram.shift, strict=True)
        ]
        if not any(anchors):
            return self.combinations
        bounds = np.cumsum([0, *map(len, anchors)])
        flat = np.array([anchor for own in anchors for anchor in own], np.int64)
        return _unshift(self.rows, self.independent, gram.shift, flat, bounds)

    @property
    def scales(self) -> np.ndarray:
        """What makes each pivot's remainder a unit vector, or 0 if it is collinear."""
        kept, squares = self.independent[:, : self.pivots], self.remainders[:, 0, : self.pivots]
        return kept / np.sqrt(np.where(kept, squares, 1.0))


def eliminate(gram: Gram, pivots: int, error: float = ARITHMETIC_ERROR) -> Elimination:
    """Regress every column on those before it among the first `pivots`, in every group."""
    norms = np.sqrt(np.abs(gram.squares))
    stored = ROUNDING_MULTIPLE * (norms + np.abs(gram.shift) * np.sqrt(gram.weights))
    # A power of a float32 column is exact in that column's stored values, however coarse they are.
    # So the rounding of an input counts only between columns that do not both have it.
    noise = [
        np.ascontiguousarray(stored * rounding + error * norms)
        for rounding in (gram.rounding, np.minimum(gram.rounding, FLOAT64_ROUNDING))
    ]
    rows = np.ascontiguousarray(np.triu(gram.products))
    independent = _eliminate(rows, pivots, *noise, gram.inputs, gram.inputs.max(initial=0))
    return Elimination(gram, pivots, rows, independent)


@kernel
def _eliminate(
    matrices: np.ndarray,
    pivots: int,
    noise: np.ndarray,
    kin_noise: np.ndarray,
    inputs: np.ndarray,
    most_inputs: int,
) -> np.ndarray:
    size = len(inputs)
    own, known = np.zeros(most_inputs + 1, np.bool_), np.zeros(most_inputs + 1, np.bool_)
    independent = np.zeros((len(matrices), size), np.bool_)
    for g in range(len(matrices)):
        rows, kept = matrices[g], independent[g]
        known[:] = False
        for start in range(0, size, _BLOCK):
            end = min(start + _BLOCK, size)
            for j in range(end):
                if j >= start:
                    _mark(own, inputs, j)
                    tolerance = kin_noise[g, j] if _among(known, inputs, j) else noise[g, j]
                    for i in range(j):
                        doubt = kin_noise[g, i] if _among(own, inputs, i) else noise[g, i]
                        tolerance += abs(rows[0, j, i]) * doubt
                    kept[j] = rows[0, j, j] > tolerance * tolerance
                    own[:] = False
                    if kept[j]:
                        _mark(known, inputs, j)
                if j < pivots and kept[j]:
                    for k in range(max(start, j + 1), end):
                        if rows[0, j, k] != 0:
                            pivot = rows[0, j, j], rows[1, j, j]
                            factor = divide((-rows[0, j, k], -rows[1, j, k]), pivot)
                            _add_multiple(rows[0, k], rows[1, k], factor, rows, j, 0, j)
                            _add_multiple(rows[0, k], rows[1, k], factor, rows, j, k, size)
                            rows[0, k, j], rows[1, k, j] = factor
    return independent


@inlined
def _mark(marks: np.ndarray, inputs: np.ndarray, column: int) -> None:
    for at in range(inputs.shape[1]):
        marks[inputs[column, at]] = True


@inlined
def _among(marks: np.ndarray, inputs: np.ndarray, column: int) -> bool:
    """Whether all of a column's inputs are marked."""
    found = True
    for at in range(inputs.shape[1]):
        found &= marks[inputs[column, at]] or not inputs[column, at]
    return found


@inlined
def _add_multiple(
    high: np.ndarray,
    low: np.ndarray,
    factor: Extended,
    rows: np.ndarray,
    row: int,
    start: int,
    end: int,
) -> None:
    """``(high + low)[start:end] += factor * rows[:, row, start:end]``"""
    for offset in range(end - start):
        at = np.uint64(start + offset)
        product = multiply(factor, (rows[0, row, at], rows[1, row, at]))
        high[at], low[at] = add((high[at], low[at]), product)


@kernel
def _unshift(
    matrices: np.ndarray,
    independent: np.ndarray,
    shift: np.ndarray,
    anchors: np.ndarray,
    bounds: np.ndarray,
) -> np.ndarray:
    """Move each column's shift onto its anchors, and from collinear anchors onto their causes."""
    size = len(shift)
    result, low = np.zeros((len(matrices), size, size)), np.empty(size)
    for g in range(len(matrices)):
        rows = matrices[g]
        for k in range(size):
            high = result[g, k]
            for j in range(k):
                high[j], low[j] = rows[0, k, j], rows[1, k, j]
            high[k], low[k] = 1.0, 0.0
            for j in range(k, -1, -1):
                negated = -high[j], -low[j]
                if negated[0] == 0:
                    continue
                if j < k and not independent[g, j]:
                    _add_multiple(high, low, negated, rows, j, 0, j)
                    high[j] = 0.0
                    continue
                moved = multiply(negated, (shift[j], 0.0))
                for at in range(bounds[j], bounds[j + 1]):
                    anchor = anchors[at]
                    high[anchor], low[anchor] = add((high[anchor], low[anchor]), moved)
    return result


@kernel
def congruence(left: np.ndarray, products: np.ndarray) -> np.ndarray:
    """``left @ products @ left.T`` for symmetric (2, n, n) double-doubles, as the same."""
    for _ in range(2):
        size = products.shape[2]
        result = np.zeros((2, size, len(left)))
        high, low = np.zeros((_BLOCK, size)), np.zeros((_BLOCK, size))
        for start in range(0, len(left), _BLOCK):
            count = min(_BLOCK, len(left) - start)
            for j in range(left.shape[1]):
                for k in range(count):
                    if left[start + k, j] != 0:
                        factor = left[start + k, j], 0.0
                        _add_multiple(high[k], low[k], factor, products, j, 0, size)
            for j in range(size):
                for k in range(count):
                    result[0, j, start + k], result[1, j, start + k] = high[k, j], low[k, j]
                    high[k, j] = low[k, j] = 0.0
        products = result
    return products
