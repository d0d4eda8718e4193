"""Kernels that add each row straight to its cell's sums. `z` and `w` are as in `products`.

A vector holds a few rows of one column. Once as many vectors are transposed, each holds a few
columns of one row, which land on consecutive sums of its cell.
"""

import numpy as np

from streamreg.kernels.arrays import Floats, Floats3D, Ids, Ints2D, Pointer
from streamreg.kernels.columns import TILE, Columns, Selection
from streamreg.kernels.compiled import inlined, kernel, subroutine
from streamreg.kernels.extended import add
from streamreg.kernels.machine import fma, prefetch, stack
from streamreg.kernels.target import LANES
from streamreg.kernels.tiles import HIGH, LOW, PLAIN, complete, load_tile, weigh, workspace
from streamreg.kernels.vectors import (
    pushed,
    read,
    read_first,
    read_pairs,
    transposed,
    write_first,
    write_pairs,
    zero_square,
)

#: Sums of more bytes than this are fetched for the rows this far ahead.
_CACHED_BYTES, _AHEAD = 1 << 19, 16
#: The length of an array that holds the places of a tile's rows.
PLACES = TILE + _AHEAD + LANES


@subroutine
def locate(first: int, stride: int, ids: np.ndarray, start: int, places: Pointer) -> None:
    """Fill `places` with the addresses ``first + stride * ids[start:]``, repeating the last."""
    count = min(len(ids) - start, PLACES)
    for row in range(count):
        places[row] = first + stride * ids[np.uint64(start + row)]
    for row in range(count, PLACES):
        places[row] = places[count - 1]


@inlined
def _fetch(sums: np.ndarray, places: Pointer, first: int, offset: int) -> None:
    if sums.size * 8 > _CACHED_BYTES:
        for row in range(LANES):
            prefetch(places[first + _AHEAD + row] + offset)


@subroutine
def add_columns(
    columns: np.ndarray, length: int, places: Pointer, size: int, sums: np.ndarray
) -> None:
    """Add each row of a tile, in float64, to the `size` values of `sums` at its place.

    `columns` has their addresses. The last of them stands in for any that are lacking.
    """
    for first in range(0, length // 8, LANES):
        for column in range(0, size, LANES):
            _fetch(sums, places, first, 8 * min(column + LANES - 1, size - 1))
            rows = zero_square()
            for k in range(LANES):
                address = columns[np.uint64(min(column + k, len(columns) - 1))]
                rows = pushed(rows, read(address + 8 * first))
            rows, left = transposed(rows), size - column
            for k in range(LANES):
                to = places[first + k] + 8 * column
                write_first(to, left, read_first(to, left) + rows[k])
        _fetch(sums, places, first, 0)


def sum_scattered(
    columns: Columns,
    origin: np.ndarray,
    rows: Selection,
    ids: np.ndarray,
    pairs: np.ndarray,
    sums: np.ndarray,
) -> None:
    """``np.add.at(sums, ids, (w * z[pairs[0]] * z[pairs[1]]).T)``, for rows in many cells."""
    space, tile = workspace(1, len(origin), TILE)
    operands, pairs = np.empty((pairs.shape[1] + LANES, 3), np.int64), np.ascontiguousarray(pairs)
    _scatter(columns.table, origin, rows.positions, ids, pairs, space, tile, operands, sums)


@kernel
def _scatter(
    table: Ints2D,
    origin: Floats,
    positions: Ids,
    ids: Ids,
    pairs: Ints2D,
    space: Floats3D,
    tile: Ints2D,
    operands: Ints2D,
    sums: Floats3D,
) -> None:
    weighted, size = len(table) == len(origin), pairs.shape[1]
    places = stack(PLACES, np.int64)
    for start in range(0, len(ids), TILE):
        count = min(TILE, len(ids) - start)
        load_tile(table, origin, positions, start, count, space, tile)
        length = complete(space, 0, count)
        if weighted:
            weigh(tile, length, len(origin), True)
        for at in range(len(operands)):
            i, j = pairs[0, min(at, size - 1)], pairs[1, min(at, size - 1)]
            operands[at, HIGH], operands[at, LOW] = tile[HIGH, i], tile[LOW, i]
            operands[at, PLAIN] = tile[PLAIN, j]
        locate(np.int64(sums.ctypes.data), sums.strides[0], ids, start, places)
        for first in range(0, count, LANES):
            _fetch(sums, places, first, 16 * size - 1)
            for pair in range(0, size, LANES):
                for line in range(16 * pair, 16 * min(pair + LANES, size), 64):
                    _fetch(sums, places, first, line)
                _add_products(operands, pair, size - pair, weighted, first, places)


@inlined
def _add_products(
    operands: np.ndarray, pair: int, left: int, weighted: bool, first: int, places: Pointer
) -> None:
    """Add the products of LANES pairs from `pair` on, or of those `left`, in LANES rows."""
    highs = lows = zero_square()
    for k in range(LANES):
        at = np.uint64(pair + k)
        a, b = read(operands[at, HIGH] + 8 * first), read(operands[at, PLAIN] + 8 * first)
        low = fma(a, b, -(a * b))
        if weighted:
            low = fma(read(operands[at, LOW] + 8 * first), b, low)
        highs, lows = pushed(highs, a * b), pushed(lows, low)
    highs, lows = transposed(highs), transposed(lows)
    for k in range(LANES):
        to = places[first + k] + 16 * pair
        write_pairs(to, left, add(read_pairs(to, left), (highs[k], lows[k])))


@kernel
def count_rows(ids: Ids, counts: Floats) -> None:
    """``np.add.at(counts, ids, 1)``"""
    for cell in ids:
        counts[np.uint32(cell)] += 1
