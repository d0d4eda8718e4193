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
from streamreg.kernels.quadratic import quadratic_forms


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
                places += [(slot % len(square)).astype(np.int32).take(cells) for slot in grid.T]
                numerics += slots.numerics.tolist()
        stacked, wanted = (
            np.array(places, np.int32).reshape(-1, length),
            np.array(numerics, np.int64),
        )
        return quadratic_forms(
            matrix.sample.columns, placement.origin, wanted, stacked, u, v, square
        )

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
