"""Loops over the levels of absorbed effects, and over their pairs."""

import numpy as np

from streamreg.kernels.arrays import Floats2D, Floats3D, Ids, Ints, Ints2D
from streamreg.kernels.compiled import kernel
from streamreg.kernels.extended import add, multiply
from streamreg.kernels.machine import prefetch_row


def copy_sums(
    sums: np.ndarray, pairs: np.ndarray, levels: np.ndarray, columns: np.ndarray, out: np.ndarray
) -> None:
    """``out[levels[:, None], columns] = sums[:, pairs]``, where the column is not -1."""
    distinct = columns if columns.strides[0] else columns[:1]  # One row may be broadcast.
    _copy_sums(sums, pairs, levels, np.ascontiguousarray(distinct), out)


@kernel
def _copy_sums(sums: Floats3D, pairs: Ints, levels: Ids, columns: Ints2D, out: Floats3D) -> None:
    for cell in range(len(sums)):
        for slot in range(len(pairs)):
            column = columns[min(cell, len(columns) - 1), slot]
            if column >= 0:
                for part in range(sums.shape[2]):
                    out[levels[cell], column, part] = sums[cell, pairs[slot], part]


@kernel
def subtract_rows(columns: Floats2D, solution: Floats2D, levels: Ids) -> None:
    """``columns -= solution[levels].T``"""
    for row in range(len(levels)):
        prefetch_row(solution, levels[min(row + 16, len(levels) - 1)])
        for number in range(len(columns)):
            columns[number, row] -= solution[levels[row], number]


@kernel
def subtract_weighted(
    total: Floats3D,
    rows: Ids,
    others: Ids,
    weights: Floats3D,
    at: int,
    solution: Floats2D,
) -> None:
    """``total[rows] -= weights[:, at, None] * solution[others]`` in double-double."""
    for pair in range(len(rows)):
        ahead = min(pair + 16, len(rows) - 1)
        prefetch_row(total, rows[ahead])
        prefetch_row(solution, others[ahead])
        row, other = np.uint32(rows[pair]), np.uint32(others[pair])
        weight = -weights[pair, at, 0], -weights[pair, at, 1] if weights.shape[2] == 2 else 0.0
        for column in range(total.shape[1]):
            product = multiply(weight, (solution[other, column], 0.0))
            value = add((total[row, column, 0], total[row, column, 1]), product)
            total[row, column, 0], total[row, column, 1] = value


def cross_products(solution: np.ndarray, sums: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """``solution.T @ (sums + residuals)`` as (2, columns, columns) double-doubles."""
    size = solution.shape[1]
    total = np.zeros((2, size, size))
    _add_cross_products(solution, sums, residuals, np.empty((2, size)), total)
    return total


@kernel
def _add_cross_products(
    solution: Floats2D, sums: Floats3D, residuals: Floats2D, right: Floats2D, total: Floats3D
) -> None:
    size = solution.shape[1]
    for level in range(len(solution)):
        for j in range(size):
            value = sums[level, j, 0], sums[level, j, 1]
            right[0, j], right[1, j] = add(value, (residuals[level, j], 0.0))
        for i in range(size):
            for j in range(size):
                product = multiply((solution[level, i], 0.0), (right[0, j], right[1, j]))
                total[0, i, j], total[1, i, j] = add((total[0, i, j], total[1, i, j]), product)


@kernel
def label_sets(first: Ids, second: Ids, offset: int, labels: Ids) -> int:
    """Number the connected sets of a graph that links each `first` to ``offset + second``.

    Sets are numbered in order of their least members. Returns how many there are.
    """
    count = len(labels)
    for member in range(count):
        labels[member] = member
    # Union-find with path halving. A member's parent is never greater than itself.
    for link in range(len(first)):
        a, b = np.int64(first[link]), offset + np.int64(second[link])
        while labels[a] != a:
            labels[a] = labels[labels[a]]
            a = labels[a]
        while labels[b] != b:
            labels[b] = labels[labels[b]]
            b = labels[b]
        labels[max(a, b)] = min(a, b)
    count = 0
    for member in range(len(labels)):
        if labels[member] == member:
            labels[member] = count
            count += 1
        else:
            labels[member] = labels[labels[member]]
    return count
