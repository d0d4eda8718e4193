"""Gaussian elimination, and products of matrices, in double-double."""

import numpy as np

from streamreg.kernels.compiled import inlined, kernel
from streamreg.kernels.extended import Extended, add, divide, multiply

_BLOCK = 16  # Rows that are reduced together while each earlier row is in cache.


@kernel
def reduce_rows(
    matrices: np.ndarray,
    pivots: int,
    noise: np.ndarray,
    kin_noise: np.ndarray,
    inputs: np.ndarray,
    most_inputs: int,
) -> np.ndarray:
    size = len(inputs)
    current, known = np.zeros(most_inputs + 1, np.bool_), np.zeros(most_inputs + 1, np.bool_)
    independent = np.zeros((len(matrices), size), np.bool_)
    for g in range(len(matrices)):
        rows, kept = matrices[g], independent[g]
        known[:] = False
        for start in range(0, size, _BLOCK):
            end = min(start + _BLOCK, size)
            for j in range(end):
                if j >= start:
                    _mark(current, inputs, j)
                    tolerance = kin_noise[g, j] if _among(known, inputs, j) else noise[g, j]
                    for i in range(j):
                        doubt = kin_noise[g, i] if _among(current, inputs, i) else noise[g, i]
                        tolerance += abs(rows[0, j, i]) * doubt
                    kept[j] = rows[0, j, j] > tolerance * tolerance
                    current[:] = False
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
def unshift(
    matrices: np.ndarray,
    independent: np.ndarray,
    shift: np.ndarray,
    intercepts: np.ndarray,
    bounds: np.ndarray,
) -> np.ndarray:
    """Move each shift onto its intercepts, and from collinear intercepts onto their causes."""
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
                    intercept = intercepts[at]
                    high[intercept], low[intercept] = add((high[intercept], low[intercept]), moved)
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
