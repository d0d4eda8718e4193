"""A quadratic form in each row of a design matrix. `z` is as in `matrix`."""

import numpy as np

from streamreg.kernels.arrays import Floats, Floats2D, Ids, Ids2D, Ints, Ints2D
from streamreg.kernels.columns import EVERY_ROW, Columns, load_shifted
from streamreg.kernels.compiled import kernel
from streamreg.kernels.machine import row_of

#: A block of rows holds about this many values, so that it stays in cache.
_BLOCK_VALUES = 1 << 15


def quadratic_forms(
    columns: Columns,
    origin: np.ndarray,
    numerics: np.ndarray,
    places: np.ndarray,
    u: np.ndarray,
    v: np.ndarray,
    square: np.ndarray,
) -> np.ndarray:
    """``‖u @ a + v @ b‖² + b @ square @ b`` for each row.

    Of ``z[numerics]``, the first are a. The others lie in b at `places`, a (slots, rows) array.
    """
    shared, result = u.shape[1], np.zeros(places.shape[1])
    block = max(_BLOCK_VALUES // (len(numerics) + 1), 512) | 8  # No power of two, for the cache.
    values, images = np.zeros((len(numerics), block)), np.empty((len(u), block))
    with np.errstate(all="ignore"):
        for start in range(0, len(result), block):
            out = result[start : start + block]
            _load_block(columns.table, origin, EVERY_ROW, numerics, start, len(out), values)
            np.matmul(u, values[:shared], out=images)
            _add_squares(images, values[shared:], places, start, v, square, out)
    return result


@kernel
def _load_block(
    table: Ints2D,
    origin: Floats,
    positions: Ids,
    numerics: Ints,
    start: int,
    count: int,
    values: Floats2D,
) -> None:
    for slot in range(len(numerics)):
        out = row_of(values, slot, 0)
        load_shifted(table, origin, numerics[slot], positions, start, count, out)


@kernel
def _add_squares(
    images: Floats2D,
    values: Floats2D,
    places: Ids2D,
    start: int,
    v: Floats2D,
    square: Floats2D,
    out: Floats,
) -> None:
    for a in range(len(values)):
        for k in range(len(images)):
            for row in range(len(out)):
                i = np.uint32(places[a, np.uint64(start + row)])
                images[k, row] += v[k, i] * values[a, row]
        for b in range(a + 1):
            times = 1.0 + (a != b)
            for row in range(len(out)):
                at = np.uint64(start + row)
                i, j = np.uint32(places[a, at]), np.uint32(places[b, at])
                out[row] += times * square[i, j] * values[a, row] * values[b, row]
    for k in range(len(images)):
        for row in range(len(out)):
            out[row] += images[k, row] * images[k, row]
