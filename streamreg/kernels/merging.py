"""Kernels that add one table of sums into another."""

import numpy as np

from streamreg.kernels.arrays import Floats, Floats2D, Floats3D, Floats4D, Ids, Ints, Ints2D
from streamreg.kernels.compiled import interpretable
from streamreg.kernels.extended import add, multiply, two_sum
from streamreg.kernels.machine import prefetch_row


@interpretable
def add_shifted(
    total: Floats3D,
    ids: Ids,
    sums: Floats3D,
    take: Ints,
    pairs: Ints2D,
    linear: Ints,
    old: Floats,
    new: Floats,
) -> None:
    """``total[ids] += sums[:, take]``, after moving the sums from the `old` origin to the `new`.

    `pairs` are the columns of each of `take`, and ``sums[:, linear[j]]`` is the pair (0, j).
    """
    for cell in range(len(ids)):
        prefetch_row(total, ids[min(cell + 16, len(ids) - 1)])
        to = np.uint32(ids[cell])
        for pair in range(len(take)):
            i, j, at = np.uint32(pairs[0, pair]), np.uint32(pairs[1, pair]), np.uint32(take[pair])
            value = sums[cell, at, 0], sums[cell, at, 1]
            if old[i] != new[i] or old[j] != new[j]:
                # Σ(zi + di)(zj + dj) = Σzi zj + di Σzj + dj (Σzi + di Σ1)
                di, dj = two_sum(old[i], -new[i]), two_sum(old[j], -new[j])
                sum_i = sums[cell, linear[i], 0], sums[cell, linear[i], 1]
                sum_j = sums[cell, linear[j], 0], sums[cell, linear[j], 1]
                sum_i = add(sum_i, multiply(di, (sums[cell, 0, 0], sums[cell, 0, 1])))
                value = add(value, add(multiply(di, sum_j), multiply(dj, sum_i)))
            value = add((total[to, pair, 0], total[to, pair, 1]), value)
            total[to, pair, 0], total[to, pair, 1] = value


@interpretable
def add_rows(total: Floats2D, ids: Ids, values: Floats2D) -> None:
    """``np.add.at(total, ids, values)`` for rows of float64."""
    for row in range(len(ids)):
        prefetch_row(total, ids[min(row + 16, len(ids) - 1)])
        for column in range(total.shape[1]):
            total[np.uint32(ids[row]), column] += values[row, column]


@interpretable
def scale_rows(sums: Floats3D, factors: Floats) -> None:
    """``sums *= factors[:, None]`` for rows of double-doubles."""
    for row, factor in enumerate(factors):
        for at in range(sums.shape[1]):
            high, low = multiply((sums[row, at, 0], sums[row, at, 1]), (factor, 0.0))
            sums[row, at, 0], sums[row, at, 1] = two_sum(high, low)


@interpretable
def place_products(
    products: Floats4D,
    groups: Ints,
    left: Ints2D,
    right: Ints2D,
    sums: Floats3D,
    pairs: Ints2D,
) -> None:
    """``products[groups[c], :, left[c, a], right[c, b]] = sums[c, pairs[a, b]]``, and its mirror.

    Columns of -1 are left out.
    """
    for cell, g in enumerate(groups):
        for part in range(sums.shape[2]):
            for a in range(left.shape[1]):
                for b in range(right.shape[1]):
                    i, j = left[cell, a], right[cell, b]
                    if i >= 0 and j >= 0:
                        value = sums[cell, pairs[a, b], part]
                        products[g, part, i, j] = products[g, part, j, i] = value


@interpretable
def combine_products(
    sums: Floats3D,
    places: Ints2D,
    pairs: Ints2D,
    bounds: Ints,
    columns: Ints,
    weights: Floats2D,
    out: Floats3D,
) -> None:
    """``out[c] = (t @ sums[c, places] @ t.T)[*pairs]`` in double-double, for each cell c.

    Here ``t = csr_array((weights, columns, bounds))``.
    """
    for cell in range(len(sums)):
        for pair in range(pairs.shape[1]):
            left, right, total = pairs[0, pair], pairs[1, pair], (0.0, 0.0)
            for a in range(bounds[left], bounds[left + 1]):
                inner = 0.0, 0.0
                for b in range(bounds[right], bounds[right + 1]):
                    at = places[columns[a], columns[b]]
                    value = sums[cell, at, 0], sums[cell, at, 1]
                    inner = add(inner, multiply(value, (weights[b, 0], weights[b, 1])))
                total = add(total, multiply(inner, (weights[a, 0], weights[a, 1])))
            out[cell, pair, 0], out[cell, pair, 1] = total
