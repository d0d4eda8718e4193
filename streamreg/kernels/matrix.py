"""Products with a design matrix whose dummy columns are never built."""

import numpy as np

from streamreg.kernels.columns import EVERY_ROW, TILE, load
from streamreg.kernels.compiled import kernel, pointer
from streamreg.kernels.extended import add, multiply
from streamreg.kernels.scatter import PLACES, add_columns, locate
from streamreg.kernels.tiles import HIGH, complete, load_tile, weigh

#: Rows of one column that are read together: enough for the processor to fetch ahead unasked.
_STRETCH = 16 * TILE


@kernel
def add_slots(
    table: np.ndarray,
    origin: np.ndarray,
    numerics: np.ndarray,
    coefficients: np.ndarray,
    cells: np.ndarray,
    result: np.ndarray,
) -> None:
    """``result += (z[numerics].T * coefficients[cells]).sum(axis=1)``"""
    tile = np.empty(_STRETCH)
    for start in range(0, len(result), _STRETCH):
        count = min(_STRETCH, len(result) - start)
        part, own = result[start:], cells[start:]
        for slot in range(len(numerics)):
            number, coefficient = numerics[slot], coefficients[0, slot]
            if number:
                load(table, number - 1, EVERY_ROW, start, count, origin[number], tile)
            else:
                tile[:] = 1.0
            if len(cells):
                for row in range(count):
                    part[row] += coefficients[np.uint64(own[row]), slot] * tile[row]
            elif coefficient:
                for row in range(count):
                    part[row] += coefficient * tile[row]


@kernel
def scatter_slots(
    table: np.ndarray,
    origin: np.ndarray,
    positions: np.ndarray,
    space: np.ndarray,
    numerics: np.ndarray,
    grid: np.ndarray,
    cells: np.ndarray,
    ids: np.ndarray,
    sums: np.ndarray,
) -> None:
    """``sums[ids[:, None], grid[cells]] += z[numerics].T * weights[:, None]``"""
    tile, places = np.empty((3, space.shape[1]), np.int64), np.empty(PLACES, np.int64)
    addresses = np.empty(len(numerics), np.int64)
    for start in range(0, len(ids), TILE):
        count, to, own = min(TILE, len(ids) - start), ids[start:], cells[start:]
        load_tile(table, origin, positions, start, count, space, tile)
        length = complete(space[0], count)
        weigh(tile, length, len(origin), False)
        first = 0
        for slot in range(len(numerics)):
            addresses[slot] = tile[HIGH, numerics[slot]]
            if len(cells):
                values = pointer(addresses[slot], np.float64)
                for row in range(count):
                    column = grid[np.uint32(own[row]), slot]
                    if column >= 0:
                        sums[np.uint32(to[row]), np.uint64(column)] += values[row]
            elif slot + 1 == len(numerics) or grid[0, slot + 1] != grid[0, slot] + 1:
                # Slots that lie side by side are added together.
                locate(sums[:, grid[0, first] :], to, places)
                add_columns(addresses[first : slot + 1], length, places, slot + 1 - first, sums)
                first = slot + 1


@kernel
def load_block(
    table: np.ndarray,
    origin: np.ndarray,
    numerics: np.ndarray,
    start: int,
    count: int,
    values: np.ndarray,
) -> None:
    """``values[:, :count] = z[numerics, start : start + count]``"""
    for slot, number in enumerate(numerics):
        if number:
            load(table, number - 1, EVERY_ROW, start, count, origin[number], values[slot])
        else:
            values[slot] = 1.0


@kernel
def add_squares(
    images: np.ndarray,
    values: np.ndarray,
    places: np.ndarray,
    start: int,
    v: np.ndarray,
    square: np.ndarray,
    out: np.ndarray,
) -> None:
    """``out += ‖images + v @ b‖² + b @ square @ b``, where b has `values` at `places`."""
    for a in range(len(values)):
        own, value = places[a, start:], values[a]
        for k in range(len(images)):
            image, weights = images[k], v[k]
            for row in range(len(out)):
                image[row] += weights[own[row]] * value[row]
        for b in range(a + 1):
            other, partner, times = places[b, start:], values[b], 1.0 + (a != b)
            for row in range(len(out)):
                out[row] += times * square[own[row], other[row]] * value[row] * partner[row]
    for image in images:
        for row in range(len(out)):
            out[row] += image[row] ** 2


@kernel
def sparse_products(
    bounds: np.ndarray, columns: np.ndarray, values: np.ndarray, size: int
) -> np.ndarray:
    meat = np.zeros((2, size, size))
    for row in range(len(bounds) - 1):
        for a in range(bounds[row], bounds[row + 1]):
            for b in range(bounds[row], bounds[row + 1]):
                i, j = columns[a], columns[b]
                product = multiply((values[a], 0.0), (values[b], 0.0))
                meat[0, i, j], meat[1, i, j] = add((meat[0, i, j], meat[1, i, j]), product)
    return meat
