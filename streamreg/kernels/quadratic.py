"""A quadratic form in each row of a design matrix. `z` is as in `matrix`."""

import numpy as np

from streamreg.kernels.arrays import Floats, Floats2D, Ids, Ids2D, Ints, Ints2D
from streamreg.kernels.columns import EVERY_ROW, TILE, Columns, address_of, load_shifted
from streamreg.kernels.compiled import inlined, kernel
from streamreg.kernels.machine import fma, prefetch, row_of
from streamreg.kernels.target import LANES
from streamreg.kernels.tiles import GAP, aligned_zeros
from streamreg.kernels.vectors import filled, read, write

#: A block of rows holds about this many values, so that it stays in cache.
_BLOCK_VALUES = 1 << 15
#: The bytes of a vector, and the rows in the four that are multiplied together.
_VECTOR, _STEP = 8 * LANES, 4 * LANES


def quadratic_forms(
    columns: Columns,
    origin: np.ndarray,
    numerics: np.ndarray,
    places: np.ndarray,
    u: np.ndarray,
    v: np.ndarray,
    square: np.ndarray,
    linear: int = 0,
) -> np.ndarray:
    """For each row, ``y[:linear]`` and then ``‖y[linear:]‖² + b @ square @ b``.

    Here ``y = u @ a + v @ b``. Of ``z[numerics]``, the first are a. The others lie in b at
    `places`, a (slots, rows) array. The zeros with which rows of u start cost nothing.
    """
    result = np.empty((linear + 1, places.shape[1]))
    block = min(max(_BLOCK_VALUES // (len(numerics) + 1) // _STEP, 4) * _STEP, TILE)
    paired = np.vstack([u, np.zeros((len(u) % 2, u.shape[1]))]).astype(float, order="C")
    zeros = (np.cumsum(paired != 0, axis=1) == 0).sum(axis=1)
    firsts = np.minimum(zeros[::2], zeros[1::2])
    scratch = aligned_zeros(len(numerics), block + GAP), aligned_zeros(len(paired), block + GAP)
    form = paired, firsts, v, square
    _forms(columns.table, origin, EVERY_ROW, numerics, places, *form, *scratch, result)
    return result


@kernel
def _forms(
    table: Ints2D,
    origin: Floats,
    positions: Ids,
    numerics: Ints,
    places: Ids2D,
    u: Floats2D,
    firsts: Ints,
    v: Floats2D,
    square: Floats2D,
    values: Floats2D,
    images: Floats2D,
    result: Floats2D,
) -> None:
    block, shared, linear = values.shape[1] - GAP, u.shape[1], len(result) - 1
    for start in range(0, result.shape[1], block):
        count, out = min(block, result.shape[1] - start), row_of(result, linear, start)
        for slot in range(len(numerics)):
            loaded = row_of(values, slot, 0)
            load_shifted(table, origin, numerics[slot], positions, start, count, loaded)
        for row in range(0, count, _STEP):
            for number in numerics:  # The next block arrives while this one is multiplied.
                for line in range(0, _STEP if number else 0, 8):
                    prefetch(address_of(table, number - 1, start + block + row + line))
            for pair in range(len(firsts)):
                _multiply(u, 2 * pair, firsts[pair], values, row, images)
        for row in range(count):
            out[row] = 0.0
        for a in range(len(places)):
            for k in range(len(v)):
                for row in range(count):
                    i = np.uint32(places[a, np.uint64(start + row)])
                    images[k, row] += v[k, i] * values[shared + a, row]
            for b in range(a + 1):
                times = 1.0 + (a != b)
                for row in range(count):
                    at = np.uint64(start + row)
                    entry = square[np.uint32(places[a, at]), np.uint32(places[b, at])]
                    out[row] += times * entry * values[shared + a, row] * values[shared + b, row]
        for k in range(len(v)):
            image = row_of(images, k, 0)
            if k < linear:
                kept = row_of(result, k, start)
                for row in range(count):
                    kept[row] = image[row]
            else:
                for row in range(count):
                    out[row] += image[row] * image[row]


@inlined
def _multiply(
    u: np.ndarray, k: int, first: int, values: np.ndarray, row: int, images: np.ndarray
) -> None:
    """``images[k : k + 2] = u[k : k + 2, first:] @ values[first:]``, in four vectors of rows."""
    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = filled(0.0)
    upper, lower = row_of(u, k, 0), row_of(u, k + 1, 0)
    for j in range(first, u.shape[1]):
        at = np.int64(values.ctypes.data) + values.strides[0] * j + 8 * row
        x0, x1 = read(at), read(at + _VECTOR)
        x2, x3 = read(at + 2 * _VECTOR), read(at + 3 * _VECTOR)
        a, b = filled(upper[j]), filled(lower[j])
        a0, a1, a2, a3 = fma(a, x0, a0), fma(a, x1, a1), fma(a, x2, a2), fma(a, x3, a3)
        b0, b1, b2, b3 = fma(b, x0, b0), fma(b, x1, b1), fma(b, x2, b2), fma(b, x3, b3)
    to = np.int64(images.ctypes.data) + images.strides[0] * k + 8 * row
    for step, image in enumerate((a0, a1, a2, a3)):
        write(to + step * _VECTOR, image)
    for step, image in enumerate((b0, b1, b2, b3)):
        write(to + images.strides[0] + step * _VECTOR, image)
