"""The compiled loops over one batch of residuals. Their arrays hold only the rows in the fit."""

import numpy as np

from streamreg.kernels.arrays import Floats, Floats2D
from streamreg.kernels.bins import Bins, bin_of
from streamreg.kernels.columns import TILE
from streamreg.kernels.compiled import kernel
from streamreg.kernels.machine import dot, row_of, stack, start_of, tally
from streamreg.kernels.tiles import GAP

#: Bins of residuals, which reach a million σ̂, and those of each axis of the density plot.
FINE, COARSE = Bins(1.0, 8, 20), Bins(4.0, 6, 5)
#: The extra columns of the auxiliary regressions, after weighting: the square and the cube of
#: the standardised fitted value, a constant, the squared residual, and the residual.
SQUARE, CUBE, CONSTANT, VARIANCE, RESIDUAL = range(5)
#: After them in a tile come the roots of the weights, and the frequencies.
_ROOTS, _REPEATS = 5, 6


def summarise(
    fitted: np.ndarray,
    residuals: np.ndarray,
    weights: np.ndarray,
    counts: np.ndarray,
    centre: float,
    spread: float,
    sigma: float,
    standardised: np.ndarray,
    extras: np.ndarray,
    products: np.ndarray,
    histogram: np.ndarray,
    density: np.ndarray,
) -> float:
    """Fill `standardised` and `extras`, add to the sums after them, and return the steps.

    ``standardised = residuals * sqrt(weights) / sigma``, and the steps are the sum of
    ``np.diff(standardised) ** 2``. With the five extra columns e, ``products += triu(counts * e @
    e.T)``. `extras` are weighted once more, ready for their product with the unweighted matrix.
    Empty `weights` or `counts` stand for ones.
    """
    rows, scales = (fitted, residuals, weights, counts), (centre, spread, sigma)
    tile = np.ones((_REPEATS + 1, TILE + GAP))
    return _summarise(*rows, *scales, tile, standardised, extras, products, histogram, density)


@kernel
def _summarise(
    fitted: Floats,
    residuals: Floats,
    weights: Floats,
    counts: Floats,
    centre: float,
    spread: float,
    sigma: float,
    tile: Floats2D,
    standardised: Floats,
    extras: Floats2D,
    products: Floats2D,
    histogram: Floats,
    density: Floats2D,
) -> float:
    roots, repeats, errors = (
        row_of(tile, _ROOTS, 0),
        row_of(tile, _REPEATS, 0),
        row_of(tile, RESIDUAL, 0),
    )
    levels, weighted = stack(TILE, np.float64), stack(TILE, np.float64)
    fine, coarse, cells = stack(TILE, np.uint32), stack(TILE, np.uint32), start_of(density)
    for start in range(0, len(fitted), TILE):
        size = min(TILE, len(fitted) - start)
        # Short loops over few arrays are the ones that the compiler vectorises.
        for row in range(size if len(weights) else 0):
            roots[row] = np.sqrt(weights[np.uint64(start + row)])
        for row in range(size if len(counts) else 0):
            repeats[row] = counts[np.uint64(start + row)]
        for row in range(size):
            levels[row] = (fitted[np.uint64(start + row)] - centre) * (1 / spread)
        for row in range(size):
            at = np.uint64(start + row)
            standardised[at] = errors[row] = residuals[at] * roots[row] * (1 / sigma)
        for row in range(size):
            square = levels[row] * levels[row]
            tile[SQUARE, row] = roots[row] * square
            tile[CUBE, row] = roots[row] * (square * levels[row])
            tile[VARIANCE, row] = errors[row] * errors[row]
        for i in range(len(products)):
            for row in range(size):
                weighted[row] = repeats[row] * tile[i, row]
            for j in range(i, len(products)):
                products[i, j] += dot(weighted, row_of(tile, j, 0), size)
            if i != RESIDUAL:
                out = row_of(extras, i, start)
                for row in range(size):
                    out[row] = weighted[row] * roots[row]
        for row in range(size):
            fine[row] = bin_of(FINE, errors[row])
            coarse[row] = bin_of(COARSE, levels[row]) * len(density) + bin_of(COARSE, errors[row])
        for row in range(size):
            histogram[fine[row]] += repeats[row]
            cells[coarse[row]] += repeats[row]
    steps = 0.0
    for row in range(len(fitted) - 1):
        step = standardised[row + 1] - standardised[row]
        steps = tally(steps, step * step)
    return steps


def cooks_distance(standardised: np.ndarray, leverage: np.ndarray, rank: int) -> np.ndarray:
    """``standardised**2 * leverage / (rank * (1 - leverage)**2)``

    It is NaN for a row that alone decides a coefficient.
    """
    distance = np.empty(len(leverage))
    _cooks_distance(standardised, leverage, rank, distance)
    return distance


@kernel
def _cooks_distance(standardised: Floats, leverage: Floats, rank: int, distance: Floats) -> None:
    for row in range(len(leverage)):
        rest = 1 - leverage[row]
        value = standardised[row] * standardised[row] * leverage[row] / (rank * (rest * rest))
        distance[row] = value if rest > 1e-9 else np.nan
