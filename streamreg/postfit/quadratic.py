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
        return _evaluate(matrix, self._rotated(matrix.placement), linear=0)[0]

    def beside(self, vector: np.ndarray, matrix: Matrix) -> np.ndarray:
        """``matrix @ vector`` and the form, as two rows, from one sweep over the matrix."""
        shared, u, v, square = self._rotated(matrix.placement)
        slots = matrix.placement.slots[()]
        # The columns that U does not meet come first, where its zeros cost nothing.
        order = np.argsort(self.root[:, slots.columns].any(axis=0), kind="stable")
        u = np.vstack(
            [vector[slots.columns[order]], np.pad(u, [(0, 0), (len(order) - len(shared), 0)])]
        )
        v = np.vstack([np.append(vector, 0.0), v])
        return _evaluate(matrix, _Rotated(slots.numerics[order], u, v, square), linear=1)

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


def _evaluate(matrix: Matrix, form: _Rotated, linear: int) -> np.ndarray:
    placement, (shared, u, v, square) = matrix.placement, form
    numerics, places = shared.tolist(), []
    for key, slots in placement.slots.items():
        if key:
            cells, grid = matrix.cells(key), slots.grid
            places += [(slot % len(square)).astype(np.int32).take(cells) for slot in grid.T]
            numerics += slots.numerics.tolist()
    stacked = np.array(places, np.int32).reshape(-1, matrix.length)
    columns, wanted = matrix.sample.columns, np.array(numerics, np.int64)
    return quadratic_forms(columns, placement.origin, wanted, stacked, u, v, square, linear)
