"""Piecewise polynomials, which is what splines and orthogonal polynomials are."""

from dataclasses import dataclass

import numpy as np

from streamreg.kernels.arrays import Floats, Floats2D
from streamreg.kernels.compiled import interpretable


@dataclass(frozen=True, eq=False)
class Pieces:
    #: Where each piece but the first starts.
    breaks: np.ndarray
    #: Piece i is ``polyval(x - origins[i], coefficients[i])``, from the lowest power up.
    origins: np.ndarray
    coefficients: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        out, coefficients = np.empty(len(x)), np.ascontiguousarray(self.coefficients)
        _evaluate(np.ascontiguousarray(x, float), self.breaks, self.origins, coefficients, out)
        return out

    def derivative(self) -> Pieces:
        powers = np.arange(self.coefficients.shape[1])
        return Pieces(self.breaks, self.origins, np.roll(self.coefficients * powers, -1, axis=1))


@interpretable
def _evaluate(
    x: Floats, breaks: Floats, origins: Floats, coefficients: Floats2D, out: Floats
) -> None:
    for row in range(len(x)):
        piece = 0
        for at in range(len(breaks)):  # Counting has no branch to mispredict, as a search has.
            piece += x[row] >= breaks[at]
        distance, total = x[row] - origins[np.uint64(piece)], 0.0
        for power in range(coefficients.shape[1] - 1, -1, -1):
            total = total * distance + coefficients[np.uint64(piece), np.uint64(power)]
        out[row] = total
