"""A tile: a few hundred rows of shifted columns in cache, known by the address of each column.

Column 0 is the constant, any weights follow the last column, and a few spare ones let blocks of
four run past the end. A column lies in a workspace, unless it can be used where it was decoded.
"""

import threading
from math import prod

import numpy as np

from streamreg.kernels.columns import CODE, address_of, load
from streamreg.kernels.compiled import inlined, subroutine
from streamreg.kernels.machine import fma, pointer
from streamreg.kernels.target import LANES
from streamreg.kernels.vectors import read, write

#: The rows of a tile's addresses: its columns, and their products with the weights as high and
#: low parts. Without weights the high parts are the columns themselves.
PLAIN, HIGH, LOW = range(3)
SPARE_COLUMNS = 3
#: Unused values after each column, since lengths that are powers of two collide in cache.
GAP = 8
#: More columns than this are always copied. Where they were decoded they would collide too.
_MOST_IN_PLACE = 64

_thread = threading.local()


def workspace(tiles: int, width: int, capacity: int) -> tuple[np.ndarray, np.ndarray]:
    """Room for some tiles and the weighted products of one, and for that one's addresses.

    Each thread keeps its own, as fresh memory is slow to touch.
    """
    shape = tiles + 2, width + SPARE_COLUMNS, -(-capacity // GAP) * GAP + GAP
    size = prod(shape)
    if len(getattr(_thread, "space", ())) < size:
        _thread.space = aligned_zeros(size)
    return _thread.space[:size].reshape(shape), np.empty((3, shape[1]), np.int64)


def aligned_zeros(*shape: int) -> np.ndarray:
    """Zeros that start on a cache line."""
    space = np.zeros(prod(shape) + 8)
    return space[-space.ctypes.data % 64 // 8 :][: prod(shape)].reshape(shape)


@subroutine
def point(space: np.ndarray, which: int, weighted: bool, tile: np.ndarray) -> None:
    """Make `tile` stand for ``space[which]``."""
    for column in range(space.shape[1]):
        first = np.int64(space.ctypes.data) + column * space.strides[1]
        tile[PLAIN, column] = tile[HIGH, column] = first + which * space.strides[0]
        if weighted:
            tile[HIGH, column] = first + (len(space) - 2) * space.strides[0]
        tile[LOW, column] = first + (len(space) - 1) * space.strides[0]


@subroutine
def load_tile(
    table: np.ndarray,
    origin: np.ndarray,
    positions: np.ndarray,
    start: int,
    count: int,
    space: np.ndarray,
    tile: np.ndarray,
) -> None:
    """Make `tile` stand for `count` rows from `start` on, copied to ``space[0]`` if need be."""
    weighted = len(table) == len(origin)
    must_copy = len(positions) or count % LANES or len(table) > _MOST_IN_PLACE
    point(space, 0, weighted, tile)
    for column in range(1, len(table) + 1):
        shift = origin[column] if column < len(origin) else 0.0
        address, code = address_of(table, column - 1, start), table[column - 1, CODE]
        if must_copy or code or shift or address % (8 * LANES):
            out = pointer(tile[PLAIN, column], np.float64)
            load(table, column - 1, positions, start, count, shift, out)
        else:
            tile[PLAIN, column] = address
            if not weighted:
                tile[HIGH, column] = tile[PLAIN, column]


@inlined
def next_row(positions: np.ndarray, done: int) -> int:
    """The stored row after the first `done` selected ones."""
    return positions[done - 1] + 1 if len(positions) else done


@subroutine
def complete(space: np.ndarray, which: int, count: int) -> int:
    """Add the constant to `count` rows, and zeros to fill a vector. Returns their bytes."""
    padded = -(-count // LANES) * LANES
    for row in range(count):
        space[which, 0, row] = 1.0
    for row in range(count, padded):
        for column in range(space.shape[1]):
            space[which, column, row] = 0.0
    return 8 * padded


@subroutine
def weigh(tile: np.ndarray, length: int, width: int, exactly: bool) -> None:
    """Multiply `length` bytes of each column by the weights."""
    weights = tile[PLAIN, width]
    for column in range(width):
        values, high, low = tile[PLAIN, column], tile[HIGH, column], tile[LOW, column]
        for at in range(0, length, 8 * LANES):
            weight, value = read(weights + at), read(values + at)
            write(high + at, weight * value)
            if exactly:
                write(low + at, fma(weight, value, -(weight * value)))
