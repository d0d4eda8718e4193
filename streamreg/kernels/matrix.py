"""Products with a design matrix whose dummy columns are never built.

With ``z = [1, *columns] - origin``, slot s of a row holds ``z[numerics[s]]``, and lies in column
``grid[cell, s]`` of the matrix, or in none if that is -1. Without `cells`, all rows are in cell 0.
"""

import numpy as np

from streamreg.kernels.arrays import Floats, Floats2D, Floats3D, Ids, Ints, Ints2D
from streamreg.kernels.columns import EVERY_ROW, TILE, Columns, Selection, load_shifted
from streamreg.kernels.compiled import kernel
from streamreg.kernels.extended import add
from streamreg.kernels.machine import dot, fma, pointer, row_of, stack, start_of
from streamreg.kernels.scatter import PLACES, add_columns, locate
from streamreg.kernels.tiles import HIGH, complete, load_tile, weigh, workspace

NO_CELLS, NO_VALUES = np.empty(0, np.int32), np.empty(0)
#: Rows of one column that are read together: enough for the processor to fetch ahead unasked.
_STRETCH = 16 * TILE


def add_slots(
    columns: Columns,
    origin: np.ndarray,
    numerics: np.ndarray,
    coefficients: np.ndarray,
    cells: np.ndarray,
    result: np.ndarray,
) -> None:
    """``result += (z[numerics].T * coefficients[cells]).sum(axis=1)``"""
    stretch = np.empty(_STRETCH)
    _add_slots(columns.table, origin, EVERY_ROW, numerics, coefficients, cells, stretch, result)


@kernel
def _add_slots(
    table: Ints2D,
    origin: Floats,
    positions: Ids,
    numerics: Ints,
    coefficients: Floats2D,
    cells: Ids,
    stretch: Floats,
    result: Floats,
) -> None:
    values = start_of(stretch)
    for start in range(0, len(result), _STRETCH):
        count = min(_STRETCH, len(result) - start)
        for slot in range(len(numerics)):
            coefficient = coefficients[0, slot]
            load_shifted(table, origin, numerics[slot], positions, start, count, values)
            if len(cells):
                for row in range(count):
                    at = np.uint64(start + row)
                    result[at] += coefficients[np.uint64(cells[at]), slot] * values[row]
            elif coefficient:
                for row in range(count):
                    result[np.uint64(start + row)] += coefficient * values[row]


def scatter_slots(
    columns: Columns,
    origin: np.ndarray,
    rows: Selection,
    numerics: np.ndarray,
    grid: np.ndarray,
    cells: np.ndarray,
    ids: np.ndarray,
    sums: np.ndarray,
    last: np.ndarray = NO_VALUES,
) -> None:
    """``np.add.at(sums, (ids[:, None], grid[cells]), (w * z[numerics])[:, rows].T)``

    The last of `columns` is w. Any values in `last`, one for each id, go to ``sums[ids, -1]``.
    """
    scratch = *workspace(1, len(origin), TILE), np.empty(len(numerics), np.int64)
    _scatter_slots(
        columns.table, origin, rows.positions, numerics, grid, cells, ids, last, *scratch, sums
    )


@kernel
def _scatter_slots(
    table: Ints2D,
    origin: Floats,
    positions: Ids,
    numerics: Ints,
    grid: Ints2D,
    cells: Ids,
    ids: Ids,
    last: Floats,
    space: Floats3D,
    tile: Ints2D,
    addresses: Ints,
    sums: Floats2D,
) -> None:
    places = stack(PLACES, np.int64)
    for start in range(0, len(ids), TILE):
        count = min(TILE, len(ids) - start)
        load_tile(table, origin, positions, start, count, space, tile)
        length = complete(space, 0, count)
        weigh(tile, length, len(origin), False)
        first = 0
        for slot in range(len(numerics)):
            addresses[slot] = tile[HIGH, numerics[slot]]
            if len(cells):
                values = pointer(addresses[slot], np.float64)
                for row in range(count):
                    at = np.uint64(start + row)
                    column = grid[np.uint32(cells[at]), slot]
                    if column >= 0:
                        sums[np.uint32(ids[at]), np.uint64(column)] += values[row]
            elif slot + 1 == len(numerics) or grid[0, slot + 1] != grid[0, slot] + 1:
                # Slots that lie side by side are added together.
                corner = np.int64(sums.ctypes.data) + 8 * grid[0, first]
                locate(corner, sums.strides[0], ids, start, places)
                add_columns(addresses[first : slot + 1], length, places, slot + 1 - first, sums)
                first = slot + 1
        for row in range(count if len(last) else 0):  # Its sums are still in cache.
            at = np.uint64(start + row)
            sums[np.uint32(ids[at]), np.uint64(sums.shape[1] - 1)] += last[at]


def add_slot_products(
    columns: Columns,
    origin: np.ndarray,
    rows: Selection,
    numerics: np.ndarray,
    grid: np.ndarray,
    cells: np.ndarray,
    extras: np.ndarray,
    crossed: np.ndarray,
) -> None:
    """``np.add.at(crossed, grid[cells, s], (z[numerics[s], rows] * extras).T)`` for each slot s.

    There are four `extras`.
    """
    _add_slot_products(
        columns.table, origin, rows.positions, numerics, grid, cells, extras, crossed
    )


@kernel
def _add_slot_products(
    table: Ints2D,
    origin: Floats,
    positions: Ids,
    numerics: Ints,
    grid: Ints2D,
    cells: Ids,
    extras: Floats2D,
    crossed: Floats2D,
) -> None:
    values = stack(TILE, np.float64)
    for start in range(0, extras.shape[1], TILE):
        size = min(TILE, extras.shape[1] - start)
        for slot in range(len(numerics)):
            load_shifted(table, origin, numerics[slot], positions, start, size, values)
            if len(cells):
                for row in range(size):
                    at = np.uint64(start + row)
                    column, value = grid[np.uint64(cells[at]), slot], values[row]
                    for extra in range(4):
                        crossed[column, extra] += value * extras[extra, at]
            else:
                for extra in range(4):
                    other = row_of(extras, extra, start)
                    crossed[grid[0, slot], extra] += dot(values, other, size)


def sparse_products(
    bounds: np.ndarray, columns: np.ndarray, values: np.ndarray, size: int
) -> np.ndarray:
    """``a.T @ a`` for ``a = csr_array((values, columns, bounds))``, in double-double."""
    half = np.zeros((2, size, size))
    indices = np.ascontiguousarray(bounds, np.int64), np.ascontiguousarray(columns, np.int32)
    _add_sparse_products(*indices, values, half)
    return np.stack(add((half[0], half[1]), (half[0].T, half[1].T)))


@kernel
def _add_sparse_products(bounds: Ints, columns: Ids, values: Floats, half: Floats3D) -> None:
    """Add each pair of a row's entries once, which with its transpose makes the whole."""
    for row in range(len(bounds) - 1):
        for a in range(bounds[row], bounds[row + 1]):
            i, left = np.uint32(columns[np.uint64(a)]), values[np.uint64(a)]
            for b in range(bounds[row], a + 1):
                j, right = np.uint32(columns[np.uint64(b)]), values[np.uint64(b)]
                right = right if b < a else 0.5 * right
                product = left * right, fma(left, right, -(left * right))
                half[0, i, j], half[1, i, j] = add((half[0, i, j], half[1, i, j]), product)
