"""The cross products of one tile: a few hundred rows of shifted columns, held in cache.

A tile is a (columns, rows) array. Column 0 is the constant, any weights follow the last column,
and `SPARE_COLUMNS` more let blocks of four run past the end. Sums go to the pairs i ≤ j in order.
"""

import numpy as np

from streamreg.statistics.columns import TILE, prefetch_value
from streamreg.statistics.compiled import fma, inlined, tally, tally_product
from streamreg.statistics.extended import add, two_sum

SPARE_COLUMNS = 3
#: Tiles are padded with zeros to a multiple of this many rows, which vector loops finish evenly.
STEP = 8

#: Products in float64 are kept when the least eigenvalue of their correlation form is above
#: this. Their relative error in any direction is then at most about 1e-16 / 1e-4.
LEAST_EIGENVALUE = 1e-4

#: A tile, and its products with the weights as high and low parts. Without weights, the same tile.
Tiles = tuple[np.ndarray, np.ndarray, np.ndarray]
#: A table of columns, and the first of the rows to fetch while the arithmetic is done, or -1.
Ahead = tuple[np.ndarray, int]


@inlined
def complete(tiles: Tiles, count: int, width: int, weighted: bool) -> int:
    """Add the constant and the weighted products to `count` loaded rows. Returns them padded."""
    plain, high, low = tiles
    padded = (count + STEP - 1) // STEP * STEP
    for row in range(count):
        plain[0, row] = 1.0
    for column in range(width + weighted):
        for row in range(padded - count):
            plain[column, np.uint64(count + row)] = 0.0
    for column in range(width if weighted else 0):
        for row in range(padded):
            weight, value = plain[width, row], plain[column, row]
            high[column, row], low[column, row] = (
                weight * value,
                fma(weight, value, -(weight * value)),
            )
    return padded


@inlined
def _position(i: int, j: int, width: int) -> int:
    return i * width - i * (i + 1) // 2 + j


@inlined
def _value(sums: np.ndarray, i: int, j: int, width: int) -> float:
    at = np.uint64(_position(i, j, width))
    return sums[at, 0] + sums[at, 1]


@inlined
def _fetch(ahead: Ahead, part: int, parts: int) -> None:
    """Fetch one of equal parts of the next tile. In a faster burst, requests would be dropped."""
    table, first = ahead
    lines = len(table) * (TILE // 8) if first >= 0 else 0
    share = lines // parts + 1
    for line in range(part * share, min(part * share + share, lines)):
        prefetch_value(table, line // (TILE // 8), first + line % (TILE // 8) * 8)


@inlined
def add_plain(tiles: Tiles, count: int, width: int, sums: np.ndarray, ahead: Ahead) -> None:
    """Add float64 products to the low parts, by 4 × 4 blocks whose sums stay in registers."""
    right, left, _ = tiles
    done, blocks = 0, (width + 2) // 4 * ((width + 6) // 4) // 2
    for j in range(width):
        total = 0.0
        for row in range(count):
            total = tally(total, left[j, row])
        sums[j, 1] += total
    for panel in range(1, width, 128):  # A panel of the right-hand columns stays in cache.
        end = min(panel + 128, width)
        for i in range(1, end, 4):
            for j in range(max(i, panel), end, 4):
                _fetch(ahead, done, blocks)
                done += 1
                s0 = s1 = s2 = s3 = (0.0, 0.0, 0.0, 0.0)
                for row in range(count):
                    b = right[j, row], right[j + 1, row], right[j + 2, row], right[j + 3, row]
                    s0 = _tally_four(s0, left[i, row], b)
                    s1 = _tally_four(s1, left[i + 1, row], b)
                    s2 = _tally_four(s2, left[i + 2, row], b)
                    s3 = _tally_four(s3, left[i + 3, row], b)
                _add_four(sums, i, j, width, s0)
                _add_four(sums, i + 1, j, width, s1)
                _add_four(sums, i + 2, j, width, s2)
                _add_four(sums, i + 3, j, width, s3)


@inlined
def _tally_four(sums: tuple[float, ...], a: float, b: tuple[float, ...]) -> tuple[float, ...]:
    return (
        tally_product(sums[0], a, b[0]),
        tally_product(sums[1], a, b[1]),
        tally_product(sums[2], a, b[2]),
        tally_product(sums[3], a, b[3]),
    )


@inlined
def _add_four(sums: np.ndarray, i: int, j: int, width: int, values: tuple[float, ...]) -> None:
    at = _position(i, j, width)
    for step in range(4):
        if i <= j + step < width:
            sums[np.uint64(at + step), 1] += values[step]


@inlined
def carry(sums: np.ndarray) -> None:
    """Move what `add_plain` has put in the low parts into the high ones."""
    for pair in range(len(sums)):
        sums[pair, 0], sums[pair, 1] = two_sum(sums[pair, 0], sums[pair, 1])


@inlined
def add_extended(
    tiles: Tiles, count: int, weighted: bool, norms: np.ndarray, sums: np.ndarray, ahead: Ahead
) -> None:
    """Add the products to about 1e-30 of ‖z[i]‖‖z[j]‖, in five operations each.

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
            _fetch(ahead, pair, len(sums))
            grid, exact, rest = 4 * norms[i] * norms[j], 0.0, 0.0
            for row in range(count):
                a, b = high[i, row], plain[j, row]
                rounded = fma(a, b, grid) - grid
                remainder = fma(a, b, -rounded)
                exact = tally(exact, rounded)
                rest = tally(rest, fma(low[i, row], b, remainder) if weighted else remainder)
            sums[pair, 0], sums[pair, 1] = add((sums[pair, 0], sums[pair, 1]), (exact, rest))
            pair += 1


@inlined
def well_conditioned(sums: np.ndarray, factor: np.ndarray) -> bool:
    """Whether a Cholesky factor exists after lowering the diagonal by LEAST_EIGENVALUE of itself.

    A column of zeros has exact products, and one that is not finite gains nothing from more.
    """
    width = len(factor)
    for j in range(width):
        if not np.isfinite(_value(sums, j, j, width)):
            return True
    for j in range(width):
        diagonal = _value(sums, j, j, width)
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
                factor[j, i] = (_value(sums, i, j, width) - known) / factor[i, i]
    return True
