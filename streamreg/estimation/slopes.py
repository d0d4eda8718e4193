"""Varying slopes, as in ``unit[x, z]``: each level of one effect has a regression of its own.

A level's *basis* is the constant, and then what is left of each variable after its regression on
those before it, within the level. Being orthogonal, it costs no digits when x is far from zero.
Where nothing is left of a variable, the level has no slope on it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamreg.design.matrix import Matrix
from streamreg.kernels.effects import change_basis

#: Nothing is left of a value if it is within this multiple of the rounding of what explains it.
_ROUNDING_MULTIPLE = 16.0


@dataclass(frozen=True, eq=False)
class Basis:
    #: The number of the effect.
    effect: int
    #: For the constant and each variable: its numeric column, shift, and relative rounding.
    numerics: np.ndarray
    shift: np.ndarray
    rounding: np.ndarray
    #: The `rows` of an `Elimination` of those columns, with a group for each level.
    rows: np.ndarray
    #: Whether anything is left of each, as (columns, levels).
    exists: np.ndarray
    #: The norm of each one's error, as (levels, columns).
    noise: np.ndarray

    @property
    def slopes(self) -> int:
        """How many slopes exist."""
        return int(np.count_nonzero(self.exists[1:]))

    def convert(self, sums: np.ndarray, levels: np.ndarray) -> None:
        """Turn sums with each column into sums with the basis, or 0 where that does not exist.

        They are (columns, cells, sums, 2) double-doubles, and each cell is in one of `levels`.
        """
        change_basis(self.rows, levels, sums)
        sums[~self.exists[:, levels]] = 0

    def remainders(self, matrix: Matrix, levels: np.ndarray) -> np.ndarray:
        """What is left of each variable in some rows, as (variables, rows)."""
        values = np.zeros((len(self.numerics), matrix.length, 1, 2))
        values[:, :, 0, 0] = matrix.values(self.numerics)
        change_basis(self.rows, levels.clip(min=0), values)
        return values[1:, :, 0, 0]

    def unknown(self, matrix: Matrix, levels: np.ndarray) -> np.ndarray:
        """Which rows need a slope that their level does not have, as (variables, rows)."""
        sizes = np.abs(matrix.values(self.numerics)) + np.abs(self.shift)[:, None]
        with np.errstate(all="ignore"):
            errors = _ROUNDING_MULTIPLE * self.rounding[:, None] * sizes
            allowed = np.einsum("ikj,ji->ki", np.abs(self._combinations(levels)), errors)
        return ~self.exists[1:, levels] & (np.abs(self.remainders(matrix, levels)) > allowed[1:])

    def lines(self, coefficients: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """From coefficients on the remainders: each level's value at zero, and its slopes."""
        combinations = self._combinations(slice(None))[:, 1:]
        lines = np.einsum("ki,ikj->ji", coefficients, combinations)
        return lines[0] - self.shift[1:] @ lines[1:], np.where(self.exists[1:], lines[1:], np.nan)

    def noise_in(self, solution: np.ndarray) -> np.ndarray:
        """The norm of the error that the variables' rounding brings to each column's slopes.

        `solution` has the coefficients on the basis, as (basis, levels, columns).
        """
        weights = self._combinations(slice(None))[:, 1:, 1:] * self.noise[:, None, 1:]
        errors = (np.einsum("kic,ik->ic", solution[1:], w) for w in np.moveaxis(weights, 2, 0))
        return np.sum([np.linalg.norm(error, axis=0) for error in errors], axis=0)

    def _combinations(self, levels: np.ndarray | slice) -> np.ndarray:
        return np.tril(self.rows[levels, 0], -1) + np.eye(len(self.numerics))
