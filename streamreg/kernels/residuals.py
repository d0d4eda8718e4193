"""The compiled loops over one batch of residuals. Their arrays hold only the rows in the fit."""

import numpy as np

from streamreg.kernels.bins import Bins, bin_of
from streamreg.kernels.columns import TILE, load
from streamreg.kernels.compiled import kernel, subroutine, tally, tally_product
from streamreg.kernels.tiles import GAP

#: Bins of residuals, which reach a million σ̂, and those of each axis of the density plot.
FINE, COARSE = Bins(1.0, 8, 20), Bins(4.0, 6, 5)
#: The extra columns of the auxiliary regressions, after weighting: the square and the cube of
#: the standardised fitted value, a constant, the squared residual, and the residual.
SQUARE, CUBE, CONSTANT, VARIANCE, RESIDUAL = range(5)


@kernel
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

    `extras` are weighted once more, ready for their product with the unweighted matrix.
    """
    tile, weighted, steps = np.empty((5, TILE + GAP)), np.empty(TILE), 0.0
    roots, repeats, levels = np.ones(TILE), np.ones(TILE), np.empty(TILE)
    fine, coarse, cells = np.empty(TILE, np.uint32), np.empty(TILE, np.uint32), density.ravel()
    tile[CONSTANT] = 1.0
    for start in range(0, len(fitted), TILE):
        size = min(TILE, len(fitted) - start)
        for row, weight in enumerate(weights[start : start + size]):
            roots[row] = np.sqrt(weight)
        for row, count in enumerate(counts[start : start + size]):
            repeats[row] = count
        own_fitted, own_residuals, own = fitted[start:], residuals[start:], standardised[start:]
        # Short loops over few arrays are the ones that the compiler vectorises.
        for row in range(size):
            levels[row] = (own_fitted[row] - centre) * (1 / spread)
        for row in range(size):
            own[row] = tile[RESIDUAL, row] = own_residuals[row] * roots[row] * (1 / sigma)
        for row in range(size):
            tile[SQUARE, row] = roots[row] * levels[row] ** 2
            tile[CUBE, row] = roots[row] * levels[row] ** 3
            tile[VARIANCE, row] = tile[RESIDUAL, row] ** 2
        for i in range(5):
            for row in range(size):
                weighted[row] = repeats[row] * tile[i, row]
            for j in range(i, 5):
                products[i, j] += _dot(weighted, tile[j], size)
            if i != RESIDUAL:
                out = extras[i, start:]
                for row in range(size):
                    out[row] = weighted[row] * roots[row]
        for row in range(size):
            fine[row] = bin_of(FINE, own[row])
            coarse[row] = bin_of(COARSE, levels[row]) * len(density) + bin_of(COARSE, own[row])
        for row in range(size):
            histogram[fine[row]] += repeats[row]
            cells[coarse[row]] += repeats[row]
    for row in range(len(fitted) - 1):
        steps = tally(steps, (standardised[row + 1] - standardised[row]) ** 2)
    return steps


@kernel
def add_slot_products(
    table: np.ndarray,
    origin: np.ndarray,
    numerics: np.ndarray,
    places: np.ndarray,
    positions: np.ndarray,
    cells: np.ndarray,
    extras: np.ndarray,
    crossed: np.ndarray,
) -> None:
    """``np.add.at(crossed, places[cells, slot], (z[numerics[slot]] * extras).T)`` for each slot."""
    tile = np.empty(TILE)
    for start in range(0, extras.shape[1], TILE):
        size = min(TILE, extras.shape[1] - start)
        own = cells[start:]
        a, b, c, d = extras[0, start:], extras[1, start:], extras[2, start:], extras[3, start:]
        for slot in range(len(numerics)):
            number = numerics[slot]
            if number:
                load(table, number - 1, positions, start, size, origin[number], tile)
            else:
                tile[:] = 1.0
            if len(cells):
                for row in range(size):
                    at, value = places[np.uint64(own[row]), slot], tile[row]
                    crossed[at, 0] += value * a[row]
                    crossed[at, 1] += value * b[row]
                    crossed[at, 2] += value * c[row]
                    crossed[at, 3] += value * d[row]
            else:
                for extra in range(len(extras)):
                    crossed[places[0, slot], extra] += _dot(tile, extras[extra, start:], size)


@subroutine
def _dot(a: np.ndarray, b: np.ndarray, size: int) -> float:
    total = 0.0
    for row in range(size):
        total = tally_product(total, a[row], b[row])
    return total


@kernel
def cooks_distance(standardised: np.ndarray, leverage: np.ndarray, rank: int) -> np.ndarray:
    """It is undefined for a row that alone decides a coefficient."""
    distance = np.empty(len(leverage))
    for row in range(len(leverage)):
        rest = 1 - leverage[row]
        value = standardised[row] ** 2 * leverage[row] / (rank * rest**2)
        distance[row] = value if rest > 1e-9 else np.nan
    return distance
