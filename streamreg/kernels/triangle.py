"""All cross products of one tile, added to double-double sums of the pairs i ≤ j in order."""

import numpy as np

from streamreg.kernels.columns import SHIFT, address_of
from streamreg.kernels.compiled import inlined, subroutine
from streamreg.kernels.extended import add, two_sum
from streamreg.kernels.machine import fma, prefetch, tally_product
from streamreg.kernels.target import LANES, REGISTERS
from streamreg.kernels.tiles import HIGH, LOW, PLAIN
from streamreg.kernels.vectors import Vector, filled, read, total

#: Products in float64 are kept when the least eigenvalue of their correlation form is above
#: this. Their relative error in any direction is then at most about 1e-16 / 1e-4.
LEAST_EIGENVALUE = 1e-4
#: The tiles that are added in float64 before their sum is carried into double-double.
CARRY_EVERY = 8
#: The side of a block whose sums fit in registers. If it is 3, the compiler drops each fourth.
_SIDE = 4 if REGISTERS == 32 else 3
#: This many right-hand columns stay in cache while the left-hand ones pass by. 3 and 4 divide it.
_PANEL = 48

#: A table of columns, and the first of the rows to fetch while the arithmetic is done, or -1.
Ahead = tuple[np.ndarray, int]
#: An address to fetch from, and the halvings from 16 bytes to those of each value there.
Fetch = tuple[int, int]
Four = tuple[Vector, Vector, Vector, Vector]


@inlined
def _position(i: int, j: int, width: int) -> int:
    return i * width - i * (i + 1) // 2 + j


@inlined
def _value(sums: np.ndarray, i: int, j: int, width: int) -> float:
    at = np.uint64(_position(i, j, width))
    return sums[at, 0] + sums[at, 1]


@inlined
def _upcoming(ahead: Ahead, column: int, otherwise: int) -> Fetch:
    """A column's next tile."""
    table, first = ahead
    if first < 0 or column >= len(table):
        return otherwise, 1
    return address_of(table, column, first), 4 - table[column, SHIFT]


@inlined
def _fetch(stream: Fetch, at: int) -> None:
    prefetch(stream[0] + (2 * at >> stream[1]))


@subroutine
def add_plain(tile: np.ndarray, length: int, width: int, sums: np.ndarray, ahead: Ahead) -> None:
    """Add float64 products to the low parts, a block at a time.

    Blocks above a panel's diagonal square fetch the next four left-hand columns. The last in the
    square each fetch two columns of the next tile. In a burst, requests would be dropped.
    """
    weight = filled(0.0)
    for at in range(0, length, 8 * LANES):
        weight = weight + read(tile[HIGH, 0] + at)
    sums[0, 1] += total(weight)
    for panel in range(1, width, _PANEL):
        end = min(panel + _PANEL, width)
        for i in range(1, panel, 4):
            for step in range((end - panel + _SIDE - 1) // _SIDE):
                quarter = tile[HIGH, i + 4 + (step >> 2)] + (step & 3) * (length >> 2), 3
                j = panel + _SIDE * step
                _add_block(tile, length, i, j, 4, False, width, sums, (quarter, quarter))
        across = (end - panel + _SIDE - 1) // _SIDE
        left = blocks = across * (across + 1) // 2
        for i in range(panel, end, _SIDE):
            for j in range(i, end, _SIDE):
                left, idle = left - 1, tile[HIGH, i]
                column = panel - 1 + left if left <= _PANEL else width
                fetch = _upcoming(ahead, column, idle), _upcoming(ahead, column + blocks, idle)
                if i == j:
                    _add_block(tile, length, i, i, _SIDE, True, width, sums, fetch)
                else:
                    _add_block(tile, length, i, j, _SIDE, False, width, sums, fetch)


@inlined
def _add_block(
    tile: np.ndarray,
    length: int,
    i: int,
    j: int,
    height: int,
    is_diagonal: bool,
    width: int,
    sums: np.ndarray,
    fetch: tuple[Fetch, Fetch],
) -> None:
    """A block on the diagonal needs fewer products, and adds those with the constant instead."""
    left, right, zero = _four(tile, HIGH, i), _four(tile, PLAIN, j), filled(0.0)
    s0 = s1 = s2 = s3 = ones = (zero, zero, zero, zero)
    for at in range(0, length, 8 * LANES):
        _fetch(fetch[0], at)
        _fetch(fetch[1], at)
        # Each left-hand vector is read just before its use, since there is one register for it.
        b = _read_four(right, at)
        s0 = _fma_four(read(left[0] + at), b, s0)
        s1 = _fma_four(read(left[1] + at), b, s1)
        s2 = _fma_four(read(left[2] + at), b, s2)
        s3 = _fma_four(read(left[3] + at), b, s3)
        a = _read_four(left, at)
        ones = ones[0] + a[0], ones[1] + a[1], ones[2] + a[2], ones[3] + a[3]
    _add_four(sums, i, j, width, s0, 0)
    _add_four(sums, i + 1, j, width, s1, 1 * is_diagonal)
    _add_four(sums, i + 2, j, width, s2, 2 * is_diagonal)
    if height == 4:
        _add_four(sums, i + 3, j, width, s3, 3 * is_diagonal)
    if is_diagonal:
        _add_four(sums, 0, j, width, ones, 0)


@inlined
def _four(tile: np.ndarray, part: int, first: int) -> tuple[int, ...]:
    return tile[part, first], tile[part, first + 1], tile[part, first + 2], tile[part, first + 3]


@inlined
def _read_four(starts: tuple[int, ...], at: int) -> Four:
    return read(starts[0] + at), read(starts[1] + at), read(starts[2] + at), read(starts[3] + at)


@inlined
def _fma_four(a: Vector, b: Four, sums: Four) -> Four:
    return (
        fma(a, b[0], sums[0]),
        fma(a, b[1], sums[1]),
        fma(a, b[2], sums[2]),
        fma(a, b[3], sums[3]),
    )


@inlined
def _add_four(sums: np.ndarray, i: int, j: int, width: int, values: Four, skip: int) -> None:
    at = _position(i, j, width)
    totals = total(values[0]), total(values[1]), total(values[2]), total(values[3])
    for step in range(_SIDE):
        if skip <= step < width - j:
            sums[np.uint64(at + step), 1] += totals[step]


@subroutine
def carry(sums: np.ndarray) -> None:
    """Move what `add_plain` has put in the low parts into the high ones."""
    for pair in range(len(sums)):
        sums[pair, 0], sums[pair, 1] = two_sum(sums[pair, 0], sums[pair, 1])


@subroutine
def add_extended(
    tile: np.ndarray, length: int, weighted: bool, norms: np.ndarray, sums: np.ndarray, ahead: Ahead
) -> None:
    """Add the products to about 1e-30 of ‖z[i]‖‖z[j]‖, in five operations each.

    Adding and subtracting a constant well above every partial sum rounds each product to a
    common grid, on which they add exactly in any order. What the rounding left is summed apart.
    This is the extraction of Rump, Ogita and Oishi (2008), "Accurate floating-point summation".
    """
    zero = filled(0.0)
    for i in range(len(norms)):
        square, high, plain = zero, tile[HIGH, i], tile[PLAIN, i]
        for at in range(0, length, 8 * LANES):
            square = square + abs(read(high + at) * read(plain + at))
        norms[i] = np.sqrt(total(square))
    pair = 0
    for i in range(len(norms)):
        for j in range(i, len(norms)):
            high, low, plain = tile[HIGH, i], tile[LOW, i], tile[PLAIN, j]
            upcoming = _upcoming(ahead, len(sums) - 1 - pair, high)
            grid, exact, rest = filled(4 * norms[i] * norms[j]), zero, zero
            for at in range(0, length, 8 * LANES):
                _fetch(upcoming, at)
                a, b = read(high + at), read(plain + at)
                rounded = fma(a, b, grid) - grid
                remainder = fma(a, b, -rounded)
                exact = exact + rounded
                rest = rest + (fma(read(low + at), b, remainder) if weighted else remainder)
            part = total(exact), total(rest)
            sums[pair, 0], sums[pair, 1] = add((sums[pair, 0], sums[pair, 1]), part)
            pair += 1


@subroutine
def well_conditioned(sums: np.ndarray, rounded: np.ndarray, factor: np.ndarray) -> bool:
    """Whether `sums` have a Cholesky factor after their diagonal is lowered.

    It loses LEAST_EIGENVALUE of the diagonal of `rounded`, the sums whose errors these carry.
    A column of zeros has exact products, and one that is not finite gains nothing from more.
    """
    width = len(factor)
    for j in range(width):
        if not np.isfinite(_value(rounded, j, j, width)):
            return True
    for first in range(0, width, 4):  # Four rows share each reading of the earlier ones.
        end = min(first + 4, width)
        for i in range(end):
            known = _four_dots(factor, i, first, end - 1)
            for j in range(max(first, i), end):
                diagonal = _value(rounded, j, j, width)
                rest, factor[j, i] = _value(sums, i, j, width) - known[j - first], 0.0
                if diagonal and i == j:
                    if not rest > LEAST_EIGENVALUE * diagonal:
                        return False
                    factor[j, j] = np.sqrt(rest - LEAST_EIGENVALUE * diagonal)
                elif diagonal and factor[i, i]:
                    factor[j, i] = rest / factor[i, i]
    return True


@inlined
def _four_dots(rows: np.ndarray, i: int, first: int, last: int) -> tuple[float, ...]:
    """``rows[first : last + 1, :i] @ rows[i, :i]``, with the last repeated to make four."""
    a = b = c = d = 0.0
    second, third = np.uint64(min(first + 1, last)), np.uint64(min(first + 2, last))
    for k in range(i):
        value = rows[i, k]
        a, b = tally_product(a, value, rows[first, k]), tally_product(b, value, rows[second, k])
        c, d = tally_product(c, value, rows[third, k]), tally_product(d, value, rows[last, k])
    return a, b, c, d
