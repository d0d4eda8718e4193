"""``‖root @ row‖²`` for each row of a matrix, as in leverage and the variance of a prediction.

The root is rotated to ``[[U, V], [0, W]]``, where U meets the columns that every row has and V and
W those of factors. A row ``[a, b]`` then gives ``‖U a + V b‖² + bᵀ WᵀW b``. So the cost follows the
slots of a row, not the levels, and the numeric columns' condition number is never squared.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamreg.design.matrix import Matrix
from streamreg.design.placement import Placement
from streamreg.kernels.matrix import add_squares, load_block

#: A block of rows holds about this many values, so that it stays in cache.
_BLOCK_VALUES = 1 << 15


class _Rotated(NamedTuple):
    #: The numeric columns that U meets.
    numerics: np.ndarray
    u: np.ndarray
    #: These two span the whole matrix, and a spare last column for reference levels.
    v: np.ndarray
    square: np.ndarray


@dataclass(frozen=True, eq=False)
class QuadraticForm:
    root: np.ndarray

    def __call__(self, matrix: Matrix) -> np.ndarray:
        placement, length = matrix.placement, matrix.length
        shared, u, v, square = self._rotated(placement)
        numerics, places = shared.tolist(), []
        for key, slots in placement.slots.items():
            if key:
                cells, grid = matrix.cells(key), slots.grid
                places += [(own % len(square)).astype(np.uint32).take(cells) for own in grid.T]
                numerics += slots.numerics.tolist()
        stacked = np.array(places, np.uint32).reshape(-1, length)
        columns, wanted = matrix.sample.columns, np.array(numerics, np.int64)
        block = max(_BLOCK_VALUES // (len(wanted) + 1), 512) | 8  # No power of two, for the cache.
        values, images = np.zeros((len(wanted), block)), np.empty((len(u), block))
        result = np.zeros(length)
        with np.errstate(all="ignore"):
            for start in range(0, length, block):
                out = result[start : start + block]
                load_block(columns.table, placement.origin, wanted, start, len(out), values)
                np.matmul(u, values[: len(shared)], out=images)
                add_squares(images, values[len(shared) :], stacked, start, v, square, out)
        return result

    @cached_property
    def _rotations(self) -> dict[bytes, _Rotated]:
        return {}

    def _rotated(self, placement: Placement) -> _Rotated:
        slots = placement.slots[()]
        if (key := slots.columns.tobytes()) not in self._rotations:
            used = self.root[:, slots.columns].any(axis=0)
            basis, triangle = np.linalg.qr(self.root[:, slots.columns[used]], mode="complete")
            count = min(triangle.shape)
            rest = np.pad(basis.T @ self.root, [(0, 0), (0, 1)])
            self._rotations[key] = _Rotated(
                slots.numerics[used], triangle[:count], rest[:count], rest[count:].T @ rest[count:]
            )
        return self._rotations[key]
