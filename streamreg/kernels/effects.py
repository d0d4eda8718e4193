"""Loops over the levels of absorbed effects, and over their pairs."""

from typing import Any

import numpy as np

from streamreg.kernels.arrays import Floats, Floats2D, Floats3D, Floats4D, Ids, Ints, Ints2D
from streamreg.kernels.compiled import inlined, kernel
from streamreg.kernels.extended import add, multiply
from streamreg.kernels.machine import fma, prefetch, prefetch_row
from streamreg.kernels.target import LANES
from streamreg.kernels.vectors import (
    filled,
    pushed,
    read,
    read_first,
    read_pairs,
    transposed,
    write,
    write_first,
    write_pairs,
    zero_square,
)

#: Rows of an array with more values than this are fetched early, by this many turns of a loop.
_CACHED_VALUES, _AHEAD = 1 << 14, 16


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
    """``columns -= solution[levels].T``, in squares of LANES rows and columns."""
    size, last = len(columns), len(levels) - 1
    for first in range(0, len(levels), LANES):
        if solution.size > _CACHED_VALUES:
            for k in range(LANES):
                prefetch_row(solution, levels[min(first + 2 * _AHEAD + k, last)])
        left = len(levels) - first
        for column in range(0, size, LANES):
            square = zero_square()
            for k in range(LANES):
                row = _address(solution, levels[min(first + k, last)])
                square = pushed(square, read_first(row + 8 * column, size - column))
            square = transposed(square)
            for k in range(LANES):
                if column + k < size:
                    to = _address(columns, column + k) + 8 * first
                    write_first(to, left, read_first(to, left) - square[k])


@kernel
def subtract_weighted(
    total: Floats3D, rows: Ids, others: Ids, weights: Floats, solution: Floats2D
) -> None:
    """``total[rows] -= weights[:, None] * solution[others]`` in double-double."""
    size = solution.shape[1]
    for pair in range(len(rows)):
        ahead = min(pair + _AHEAD, len(rows) - 1)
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


def subtract_means(links: Any, inverse: np.ndarray, vectors: np.ndarray, out: np.ndarray) -> None:
    """``out -= links.T @ (inverse[:, None] * (links @ vectors))`` for a CSR matrix of `links`."""
    # A level's LANES values and their sums fill whole cache lines, side by side.
    space = np.empty((links.shape[1] + 1) * 2 * LANES)
    start = -space.ctypes.data % (16 * LANES) // 8
    tile = space[start : start - 2 * LANES].reshape(-1, 2, LANES)
    for first in range(0, vectors.shape[1], LANES):
        some = vectors[:, first : first + LANES]
        tile[...] = 0
        tile[:, 0, : some.shape[1]] = some
        _add_means(links.indptr, links.indices, links.data, inverse, tile)
        out[:, first : first + LANES] -= tile[:, 1, : some.shape[1]]


@kernel
def _add_means(starts: Ids, columns: Ids, weights: Floats, inverse: Floats, tile: Floats3D) -> None:
    last = np.uint64(len(columns) - 1)
    for row in range(len(inverse)):
        start, stop = np.uint64(starts[row]), np.uint64(starts[row + 1])
        mean = filled(0.0)
        for at in range(start, stop):
            ahead = _address(tile, columns[min(at + np.uint64(_AHEAD), last)])
            prefetch(ahead)
            prefetch(ahead + 8 * LANES)
            mean = fma(filled(weights[at]), read(_address(tile, columns[at])), mean)
        mean = mean * filled(inverse[row])
        for at in range(start, stop):
            to = _address(tile, columns[at]) + 8 * LANES
            write(to, fma(filled(weights[at]), mean, read(to)))


def cross_products(solution: np.ndarray, sums: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """``solution.T @ (sums + residuals)`` as (2, columns, columns) double-doubles."""
    size = solution.shape[1]
    total = np.zeros((size, size + LANES, 2))
    _add_cross_products(solution, sums, residuals, total)
    return np.moveaxis(total[:, :size], 2, 0)


@kernel
def _add_cross_products(
    solution: Floats2D, sums: Floats3D, residuals: Floats2D, total: Floats3D
) -> None:
    size, zero = solution.shape[1], filled(0.0)
    for level in range(len(solution)):
        for j in range(0, size, LANES):
            residual = read_first(_address(residuals, level) + 8 * j, size - j)
            right = add(read_pairs(_address(sums, level) + 16 * j, size - j), (residual, zero))
            for i in range(size):
                product = multiply((filled(solution[level, i]), zero), right)
                to = _address(total, i) + 16 * j
                write_pairs(to, LANES, add(read_pairs(to, LANES), product))


@kernel
def change_basis(weights: Floats4D, levels: Ids, sums: Floats4D) -> None:
    """``sums[k] += weights[levels, :, k, j] * sums[j]`` for all j < k at once, in double-double."""
    for k in range(len(sums) - 1, 0, -1):
        for cell in range(len(levels)):
            for j in range(k):
                weight = weights[levels[cell], 0, k, j], weights[levels[cell], 1, k, j]
                for at in range(sums.shape[2]):
                    term = multiply(weight, (sums[j, cell, at, 0], sums[j, cell, at, 1]))
                    total = add((sums[k, cell, at, 0], sums[k, cell, at, 1]), term)
                    sums[k, cell, at, 0], sums[k, cell, at, 1] = total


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
