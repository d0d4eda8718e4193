"""Kernels that sum cross products of shifted columns, by cell, as double-doubles.

With ``z = [1, *columns] - origin``, each puts ``(w * z[i] * z[j])[rows of a cell].sum()`` in
``sums[cell, pair]``, which starts at zero.
If `table` has one more column than `origin` calls for, that one holds the weights ``w``.
"""

import numpy as np

from streamreg.statistics.columns import TILE, load, new_tile
from streamreg.statistics.compiled import (
    fma,
    inlined,
    kernel,
    prefetch_row,
    subroutine,
    tally,
    tally_product,
)
from streamreg.statistics.extended import add, multiply, two_sum

#: Products in float64 are kept when the least eigenvalue of their correlation form is above
#: this. Their relative error in any direction is then at most about 1e-16 / 1e-3.
LEAST_EIGENVALUE = 1e-3
#: In a batch of fewer rows than this, extended precision costs too little to avoid.
FEW_ROWS = 2048

#: The shifted columns, and their products with the weights as high and low parts.
Tiles = tuple[np.ndarray, np.ndarray, np.ndarray]


@kernel
def choose_origin(table: np.ndarray, width: int, size: int, positions: np.ndarray) -> np.ndarray:
    """Each column's first value if all lie within a factor of two of it, or else zero.

    By Sterbenz's lemma the shift is then exact, and other columns have little to gain from one.
    """
    origin, tile = np.zeros(width), np.empty(TILE)
    for column in range(1, width):
        load(table, column - 1, positions, 0, 1, 0.0, tile)
        first = tile[0]
        low, high = min(first / 2, first * 2), max(first / 2, first * 2)
        start, near = 0, 0
        while near == start and start < size:
            count = min(TILE, size - start) if start else min(32, size)
            load(table, column - 1, positions, start, count, 0.0, tile)
            for row in range(count):
                near += (tile[row] >= low) & (tile[row] <= high)
            start += count
        if near == size:
            origin[column] = first
    return origin


@kernel
def sum_runs(
    table: np.ndarray,
    origin: np.ndarray,
    positions: np.ndarray,
    bounds: np.ndarray,
    may_round: bool,
    sums: np.ndarray,
) -> None:
    """All pairs i ≤ j, for cells whose rows are the runs ``positions[bounds[c]:bounds[c + 1]]``.

    If `may_round`, each run with several rows for each column is first tried in float64.
    """
    width = len(origin)
    tiles, norms, factor = _new_tiles(table, width), np.empty(width), np.empty((width, width))
    for cell in range(len(sums)):
        first, last = bounds[cell], bounds[cell + 1]
        extended = not may_round or last - first < 4 * width
        while True:
            for start in range(first, last, TILE):
                count = _fill(table, origin, positions, start, min(TILE, last - start), tiles)
                if extended:
                    _add_extended(tiles, count, len(table) == width, norms, sums[cell])
                else:
                    _add_plain(tiles, count, width, sums[cell])
            if extended or _well_conditioned(sums[cell], factor):
                break
            extended = True
            sums[cell] = 0.0


@kernel
def sum_scattered(
    table: np.ndarray,
    origin: np.ndarray,
    positions: np.ndarray,
    ids: np.ndarray,
    pairs: np.ndarray,
    sums: np.ndarray,
) -> None:
    """The pairs ``zip(*pairs)``, for rows that belong to the cells `ids` in any order."""
    tiles = _new_tiles(table, len(origin))
    plain, high, low = tiles
    for start in range(0, len(ids), TILE):
        count = min(TILE, len(ids) - start)
        _fill(table, origin, positions, start, count, tiles)
        for row in range(count):
            prefetch_row(sums, ids[min(start + row + 16, len(ids) - 1)])
            cell = np.uint32(ids[start + row])
            for pair in range(pairs.shape[1]):
                i, j = np.uint32(pairs[0, pair]), np.uint32(pairs[1, pair])
                product = multiply((high[i, row], low[i, row]), (plain[j, row], 0.0))
                total = add((sums[cell, pair, 0], sums[cell, pair, 1]), product)
                sums[cell, pair, 0], sums[cell, pair, 1] = total


@subroutine
def _new_tiles(table: np.ndarray, width: int) -> Tiles:
    padded = width + 3  # The 4 × 4 blocks run past the last column.
    plain = new_tile(padded)
    return plain, new_tile(padded) if len(table) == width else plain, new_tile(padded)


@subroutine
def _fill(
    table: np.ndarray,
    origin: np.ndarray,
    positions: np.ndarray,
    start: int,
    count: int,
    tiles: Tiles,
) -> int:
    """Load some rows, and pad them with zeros to a count that vector loops finish evenly."""
    plain, high, low = tiles
    width, padded = len(origin), (count + 31) // 32 * 32
    for row in range(count):
        plain[0, row] = 1.0
    for column in range(1, width):
        load(table, column - 1, positions, start, count, origin[column], plain[column])
    for column in range(width):
        for row in range(padded - count):
            plain[column, np.uint64(count + row)] = 0.0
    if len(table) == width:
        weights = high[0]
        load(table, width - 1, positions, start, count, 0.0, weights)
        weights[count:padded] = 0.0
        for column in range(1, width):
            values, highs, lows = plain[column], high[column], low[column]
            for row in range(padded):
                product = weights[row] * values[row]
                highs[row], lows[row] = product, fma(weights[row], values[row], -product)
    return padded


@subroutine
def _position(i: int, j: int, width: int) -> int:
    return i * width - i * (i + 1) // 2 + j


@subroutine
def _add_plain(tiles: Tiles, count: int, width: int, sums: np.ndarray) -> None:
    """One tile in float64, by 4 × 4 blocks whose sixteen sums stay in registers."""
    right, left, _ = tiles
    for j in range(width):
        total = 0.0
        for row in range(count):
            total = tally(total, left[j, row])
        _accumulate(sums, j, total)
    for panel in range(1, width, 128):  # A panel of the right-hand columns stays in cache.
        end = min(panel + 128, width)
        for i in range(1, end, 4):
            for j in range(max(i, panel), end, 4):
                s0 = s1 = s2 = s3 = (0.0, 0.0, 0.0, 0.0)
                for row in range(count):
                    b = right[j, row], right[j + 1, row], right[j + 2, row], right[j + 3, row]
                    s0 = _tally_four(s0, left[i, row], b)
                    s1 = _tally_four(s1, left[i + 1, row], b)
                    s2 = _tally_four(s2, left[i + 2, row], b)
                    s3 = _tally_four(s3, left[i + 3, row], b)
                block = s0, s1, s2, s3
                for di in range(min(4, width - i)):
                    at = _position(i + di, j, width)
                    for dj in range(max(0, i + di - j), min(4, width - j)):
                        _accumulate(sums, at + dj, block[di][dj])


@inlined
def _accumulate(sums: np.ndarray, pair: int, value: float) -> None:
    at = np.uint64(pair)
    sums[at, 0], error = two_sum(sums[at, 0], value)
    sums[at, 1] += error


@subroutine
def _tally_four(sums: tuple[float, ...], a: float, b: tuple[float, ...]) -> tuple[float, ...]:
    return (
        tally_product(sums[0], a, b[0]),
        tally_product(sums[1], a, b[1]),
        tally_product(sums[2], a, b[2]),
        tally_product(sums[3], a, b[3]),
    )


@subroutine
def _add_extended(
    tiles: Tiles, count: int, weighted: bool, norms: np.ndarray, sums: np.ndarray
) -> None:
    """One tile to about 1e-30 of ‖z[i]‖‖z[j]‖, in five operations a product.

    Adding and subtracting a constant well above every partial sum rounds each product to a
    common grid, on which they add exactly in any order. What the rounding left is summed apart.
    This is the extraction of Rump, Ogita and Oishi (2008), "Accurate floating-point summation".
    """
    plain, high, low = tiles
    for i in range(len(norms)):
        square = 0.0
        for row in range(count):
            square = tally(square, abs(high[i, row] * plain[i, row]))
        norms[i] = np.sqrt(square)
    pair = 0
    for i in range(len(norms)):
        for j in range(i, len(norms)):
            grid, exact, rest = 4 * norms[i] * norms[j], 0.0, 0.0
            for row in range(count):
                a, b = high[i, row], plain[j, row]
                rounded = fma(a, b, grid) - grid
                remainder = fma(a, b, -rounded)
                exact = tally(exact, rounded)
                rest = tally(rest, fma(low[i, row], b, remainder) if weighted else remainder)
            sums[pair, 0], sums[pair, 1] = add((sums[pair, 0], sums[pair, 1]), (exact, rest))
            pair += 1


@subroutine
def _well_conditioned(sums: np.ndarray, factor: np.ndarray) -> bool:
    """Whether a Cholesky factor exists after lowering the diagonal by LEAST_EIGENVALUE of itself.

    A column of zeros has exact products, and one that is not finite gains nothing from more.
    """
    width = len(factor)
    for j in range(width):
        if not np.isfinite(sums[_position(j, j, width), 0]):
            return True
    for j in range(width):
        diagonal = sums[_position(j, j, width), 0]
        for i in range(j + 1):
            factor[j, i] = 0.0
            if diagonal == 0:
                continue
            known = 0.0
            for k in range(i):
                known = tally_product(known, factor[i, k], factor[j, k])
            if i == j:
                pivot = diagonal * (1 - LEAST_EIGENVALUE) - known
                if not pivot > 0:
                    return False
                factor[j, j] = np.sqrt(pivot)
            elif factor[i, i]:
                factor[j, i] = (sums[_position(i, j, width), 0] - known) / factor[i, i]
    return True


@kernel
def add_shifted(
    total: np.ndarray,
    ids: np.ndarray,
    sums: np.ndarray,
    take: np.ndarray,
    pairs: np.ndarray,
    linear: np.ndarray,
    old: np.ndarray,
    new: np.ndarray,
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


@kernel
def add_rows(total: np.ndarray, ids: np.ndarray, values: np.ndarray) -> None:
    """``np.add.at(total, ids, values)`` for rows of float64."""
    for row in range(len(ids)):
        prefetch_row(total, ids[min(row + 16, len(ids) - 1)])
        for column in range(total.shape[1]):
            total[np.uint32(ids[row]), column] += values[row, column]


@kernel
def count_rows(ids: np.ndarray, counts: np.ndarray) -> None:
    """``np.add.at(counts, ids, 1)``"""
    for cell in ids:
        counts[np.uint32(cell)] += 1
