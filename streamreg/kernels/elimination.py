"""Gaussian elimination, and products of matrices, in double-double."""

import numpy as np

from streamreg.kernels.arrays import (
    Floats,
    Floats2D,
    Floats3D,
    Floats4D,
    Ints,
    Ints2D,
    Mask,
    Mask2D,
)
from streamreg.kernels.compiled import inlined, interpretable
from streamreg.kernels.extended import Extended, add, divide, multiply

_BLOCK = 16  # Rows that are reduced together while each earlier row is in cache.


def reduce_rows(
    matrices: np.ndarray,
    pivots: int,
    noise: np.ndarray,
    kin_noise: np.ndarray,
    inputs: np.ndarray,
) -> np.ndarray:
    """Eliminate the upper triangles of `matrices` in place, and say which columns are independent.

    With ``a = L @ D @ L.T``, each becomes ``tril(inv(L), -1) + D @ L.T``.
    """
    independent = np.zeros((len(matrices), len(inputs)), np.bool_)
    marks = np.zeros((2, inputs.max(initial=0) + 1), np.bool_)
    _reduce_rows(matrices, pivots, noise, kin_noise, inputs, *marks, independent)
    return independent


@interpretable
def _reduce_rows(
    matrices: Floats4D,
    pivots: int,
    noise: Floats2D,
    kin_noise: Floats2D,
    inputs: Ints2D,
    current: Mask,
    known: Mask,
    independent: Mask2D,
) -> None:
    size = len(inputs)
    for g in range(len(matrices)):
        rows, kept = matrices[g], independent[g]
        for at in range(len(known)):
            known[at] = False
        for start in range(0, size, _BLOCK):
            end = min(start + _BLOCK, size)
            for j in range(end):
                if j >= start:
                    _mark(current, inputs, j, True)
                    tolerance = kin_noise[g, j] if _among(known, inputs, j) else noise[g, j]
                    for i in range(j):
                        doubt = kin_noise[g, i] if _among(current, inputs, i) else noise[g, i]
                        tolerance += abs(rows[0, j, i]) * doubt
                    kept[j] = rows[0, j, j] > tolerance * tolerance
                    _mark(current, inputs, j, False)
                    if kept[j]:
                        _mark(known, inputs, j, True)
                if j < pivots and kept[j]:
                    for k in range(max(start, j + 1), end):
                        if rows[0, j, k] != 0:
                            pivot = rows[0, j, j], rows[1, j, j]
                            factor = divide((-rows[0, j, k], -rows[1, j, k]), pivot)
                            _add_multiple(rows, k, factor, rows, j, 0, j)
                            _add_multiple(rows, k, factor, rows, j, k, size)
                            rows[0, k, j], rows[1, k, j] = factor


@inlined
def _mark(marks: np.ndarray, inputs: np.ndarray, column: int, value: bool) -> None:
    for at in range(inputs.shape[1]):
        marks[inputs[column, at]] = value


@inlined
def _among(marks: np.ndarray, inputs: np.ndarray, column: int) -> bool:
    """Whether all of a column's inputs are marked."""
    found = True
    for at in range(inputs.shape[1]):
        found &= marks[inputs[column, at]] or not inputs[column, at]
    return found


@inlined
def _add_multiple(
    sums: np.ndarray,
    to: int,
    factor: Extended,
    rows: np.ndarray,
    row: int,
    start: int,
    end: int,
) -> None:
    """``sums[:, to, start:end] += factor * rows[:, row, start:end]``"""
    for offset in range(end - start):
        at = np.uint64(start + offset)
        product = multiply(factor, (rows[0, row, at], rows[1, row, at]))
        sums[0, to, at], sums[1, to, at] = add((sums[0, to, at], sums[1, to, at]), product)


def unshift(
    matrices: np.ndarray,
    independent: np.ndarray,
    shift: np.ndarray,
    intercepts: np.ndarray,
    bounds: np.ndarray,
) -> np.ndarray:
    """Move each shift onto its intercepts, and from collinear intercepts onto their causes."""
    size = len(shift)
    result, row = np.zeros((len(matrices), size, size)), np.empty((2, 1, size))
    _unshift(matrices, independent, np.ascontiguousarray(shift), intercepts, bounds, row, result)
    return result


@interpretable
def _unshift(
    matrices: Floats4D,
    independent: Mask2D,
    shift: Floats,
    intercepts: Ints,
    bounds: Ints,
    row: Floats3D,
    result: Floats3D,
) -> None:
    high, low = row[0, 0], row[1, 0]
    for g in range(len(matrices)):
        rows = matrices[g]
        for k in range(len(shift)):
            for j in range(len(shift)):
                high[j], low[j] = (rows[0, k, j], rows[1, k, j]) if j < k else (1.0 * (j == k), 0.0)
            for j in range(k, -1, -1):
                negated = -high[j], -low[j]
                if negated[0] == 0:
                    continue
                if j < k and not independent[g, j]:
                    _add_multiple(row, 0, negated, rows, j, 0, j)
                    high[j] = 0.0
                    continue
                moved = multiply(negated, (shift[j], 0.0))
                for at in range(bounds[j], bounds[j + 1]):
                    intercept = intercepts[at]
                    high[intercept], low[intercept] = add((high[intercept], low[intercept]), moved)
            for j in range(len(shift)):
                result[g, k, j] = high[j]


def congruence(left: np.ndarray, products: np.ndarray) -> np.ndarray:
    """``left @ products @ left.T`` for symmetric (2, n, n) double-doubles, as the same."""
    left, products = np.ascontiguousarray(left), np.ascontiguousarray(products)
    for _ in range(2):
        size = products.shape[2]
        result = np.empty((2, size, len(left)))
        _transposed_product(left, products, np.zeros((2, _BLOCK, size)), result)
        products = result
    return products


@interpretable
def _transposed_product(left: Floats2D, right: Floats3D, block: Floats3D, result: Floats3D) -> None:
    size = right.shape[2]
    for start in range(0, len(left), _BLOCK):
        count = min(_BLOCK, len(left) - start)
        for j in range(left.shape[1]):
            for k in range(count):
                if left[start + k, j] != 0:
                    _add_multiple(block, k, (left[start + k, j], 0.0), right, j, 0, size)
        for j in range(size):
            for k in range(count):
                for part in range(2):
                    result[part, j, start + k], block[part, k, j] = block[part, k, j], 0.0
