"""Loops over the levels of absorbed effects, and over their pairs."""

import numpy as np

from streamreg.kernels.arrays import Floats, Floats2D, Floats3D, Ids, Ints, Ints2D
from streamreg.kernels.compiled import inlined, kernel
from streamreg.kernels.extended import add, multiply
from streamreg.kernels.machine import fma, prefetch_row
from streamreg.kernels.target import LANES
from streamreg.kernels.vectors import filled, read_first, read_pairs, write_first, write_pairs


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
    total: Floats3D, rows: Ids, others: Ids, weights: Floats, solution: Floats2D
) -> None:
    """``total[rows] -= weights[:, None] * solution[others]`` in double-double."""
    size = solution.shape[1]
    for pair in range(len(rows)):
        ahead = min(pair + 16, len(rows) - 1)
        prefetch_row(total, rows[ahead])
        prefetch_row(solution, others[ahead])
        weight = filled(-weights[pair])
        for column in range(0, size, LANES):
            to = _address(total, rows[pair]) + 16 * column
            values = read_first(_address(solution, others[pair]) + 8 * column, size - column)
            product = weight * values, fma(weight, values, -(weight * values))
            write_pairs(to, size - column, add(read_pairs(to, size - column), product))


@inlined
def _address(array: np.ndarray, row: int) -> np.int64:
    return np.int64(array.ctypes.data) + array.strides[0] * np.int64(row)


@kernel
def subtract_means(
    starts: Ids, columns: Ids, weights: Floats, inverse: Floats, vectors: Floats2D, out: Floats2D
) -> None:
    """``out -= C.T @ (inverse[:, None] * (C @ vectors))`` in one sweep of the CSR matrix C."""
    size = vectors.shape[1]
    for first in range(0, size, LANES):
        left = size - first
        for row in range(len(inverse)):
            start, stop = np.uint32(starts[row]), np.uint32(starts[row + 1])
            mean = filled(0.0)
            for at in range(start, stop):
                values = read_first(_address(vectors, columns[at]) + 8 * first, left)
                mean = fma(filled(weights[at]), values, mean)
            mean = mean * filled(-inverse[row])
            for at in range(start, stop):
                to = _address(out, columns[at]) + 8 * first
                write_first(to, left, fma(filled(weights[at]), mean, read_first(to, left)))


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
def join_columns(starts: Ids, columns: Ids, parents: Ids) -> int:
    """Join the sets of the columns in each row of a CSR matrix, and count the joins.

    This is union-find with path halving, in which no parent is greater than its child.
    """
    joins = 0
    for row in range(len(starts) - 1):
        for at in range(starts[row] + 1, starts[row + 1]):
            a, b = _root(parents, columns[at - 1]), _root(parents, columns[at])
            parents[max(a, b)] = min(a, b)
            joins += a != b
    return joins


@inlined
def _root(parents: np.ndarray, member: int) -> int:
    while parents[member] != member:
        parents[member] = parents[parents[member]]
        member = parents[member]
    return member


@kernel
def number_sets(parents: Ids) -> None:
    """Replace each parent by the number of its set, in order of the sets' least members."""
    count = 0
    for member in range(len(parents)):
        if parents[member] == member:
            parents[member] = count
            count += 1
        else:
            parents[member] = parents[parents[member]]


@kernel
def peel(counts: Floats, partners: Floats2D, waiting: Ids) -> None:
    """Take rows out of the `counts` of all effects' levels while any level has just one.

    For each level and effect, `partners` sums the numbers of that effect's levels over the level's
    rows. So when one row is left, it names all that row's levels.
    """
    size = 0
    for level in range(len(counts)):
        if counts[level] == 1:
            waiting[size] = level
            size += 1
    while size:
        size -= 1
        lone = waiting[size]
        if counts[lone] != 1:  # Its row has gone with another level.
            continue
        counts[lone] = 0
        for effect in range(partners.shape[1]):
            level = int(partners[lone, effect])
            if level != lone:
                counts[level] -= 1
                for other in range(partners.shape[1]):
                    partners[level, other] -= partners[lone, other]
                if counts[level] == 1:
                    waiting[size] = level
                    size += 1
