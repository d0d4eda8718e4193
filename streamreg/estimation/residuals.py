"""The one pass behind all diagnostics and plots. What it keeps does not grow with the rows.

Residuals here are standardised: multiplied by the root of their weight, and divided by σ̂. A row
with a frequency counts as that many adjacent rows.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamreg.design.rows import Rows, select_rows
from streamreg.estimation.bins import Bins, bin_of
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.gram import Gram
from streamreg.estimation.matrix import Matrix
from streamreg.sources.base import Batch, Request
from streamreg.statistics.columns import TILE, Columns, load
from streamreg.statistics.compiled import kernel, tally, tally_product

#: Bins of residuals, which reach a million σ̂, and those of each axis of the density plot.
FINE, COARSE = Bins(1.0, 8, 20), Bins(4.0, 6, 5)
#: How many of the most influential rows are kept.
MOST_ROWS = 10
#: The extra columns of the auxiliary regressions, after weighting: the square and the cube of
#: the standardised fitted value, a constant, the squared residual, and the residual.
SQUARE, CUBE, CONSTANT, VARIANCE, RESIDUAL = range(5)


class Influence(NamedTuple):
    file: str
    #: Counted from 1 within the file.
    row: int
    fitted: float
    residual: float
    leverage: float
    cooks_distance: float


@dataclass(eq=False)
class Residuals:
    """Sums over consecutive rows. Only the task that makes one changes it."""

    #: The products of the matrix with the extra columns, bar the residual, to which it is
    #: orthogonal; and the upper triangle of theirs with one another.
    crossed: np.ndarray
    products: np.ndarray = field(default_factory=lambda: np.zeros((5, 5)))
    #: The sum of squared steps between neighbours, and the residuals at both ends.
    steps: float = 0.0
    ends: tuple[float, ...] = ()
    histogram: np.ndarray = field(default_factory=lambda: np.zeros(FINE.size))
    #: Counts by fitted value and then by residual.
    density: np.ndarray = field(default_factory=lambda: np.zeros((COARSE.size, COARSE.size)))
    #: The rows that are highest in each measure, highest first.
    highest: dict[str, list[Influence]] = field(
        default_factory=lambda: {"cooks_distance": [], "leverage": []}
    )

    @property
    def nobs(self) -> int:
        return int(self.histogram.sum())

    def extend(self, steps: float, ends: tuple[float, ...]) -> None:
        """Add the steps of the rows that come next, and the step to them."""
        if self.ends and ends:
            steps, ends = steps + (ends[0] - self.ends[1]) ** 2, (self.ends[0], ends[1])
        self.steps, self.ends = self.steps + steps, ends or self.ends

    def rank(self, measure: str, later: Iterable[Influence]) -> None:
        """Let later rows compete. Among equals the earliest wins."""
        rows = sorted([*self.highest[measure], *later], key=lambda row: -getattr(row, measure))
        self.highest[measure] = rows[:MOST_ROWS]


@dataclass(frozen=True, eq=False)
class Examine:
    """The job that finds a fit's `Residuals`."""

    estimate: Estimate
    #: What standardises fitted values, and residuals.
    centre: float
    spread: float
    sigma: float

    @classmethod
    def of(cls, estimate: Estimate, gram: Gram) -> "Examine":
        y, weight = estimate.response, gram.weights[0, -1]
        mean = gram.shift[y] + gram.products[0, 0, y, -1] / weight
        squares = estimate.ess if has_varying_fit(estimate) else estimate.tss
        return cls(
            estimate,
            # Without a constant, shifting the fitted values would change what their powers span.
            centre=float(mean) if estimate.has_constant else 0.0,
            spread=float(np.sqrt(squares / weight)) or 1.0,
            sigma=float(np.sqrt(estimate.scale)) or 1.0,
        )

    @property
    def request(self) -> Request:
        return self.estimate.coding.design.request

    def scan(self, batches: Iterable[Batch]) -> Residuals:
        total = self._empty()
        for batch in batches:
            rows = select_rows(self.estimate.coding.design, batch)
            if rows.kept.size:
                self._add(rows, total)
        return total

    def merge(self, parts: Sequence[Residuals]) -> Residuals:
        total = self._empty()
        for part in parts:
            total.crossed += part.crossed
            total.products += part.products
            total.histogram += part.histogram
            total.density += part.density
            total.extend(part.steps, part.ends)
            for measure, rows in part.highest.items():
                total.rank(measure, rows)
        return total

    def _empty(self) -> Residuals:
        return Residuals(np.zeros((len(self.estimate.residual) + 1, RESIDUAL)))

    def _add(self, rows: Rows, total: Residuals) -> None:
        estimate, take = self.estimate, rows.kept.take
        matrix = estimate.matrix(rows)
        residuals = take(matrix @ estimate.residual)
        response = rows.sample.numbers[estimate.coding.columns[estimate.response].numeric - 1]
        fitted = take(response) - residuals
        weights, counts = (
            np.empty(0) if values is None else np.array(take(values))
            for values in (rows.weights, rows.frequency)
        )
        standardised, extras = np.empty(len(fitted)), np.empty((RESIDUAL, len(fitted)))
        steps = _summarise(
            *(fitted, residuals, weights, counts, self.centre, self.spread, self.sigma),
            *(standardised, extras, total.products, total.histogram, total.density),
        )
        total.extend(steps, (standardised[0], standardised[-1]))
        if not (estimate.effects or estimate.first_stages):
            _add_crossed(matrix, extras, total.crossed)
            leverage = take(estimate.leverage(matrix))
            leverage = leverage * weights if len(weights) else leverage
            distance = _cooks_distance(standardised, leverage, estimate.rank)
            for measure, values in (("cooks_distance", distance), ("leverage", leverage)):
                best = total.highest[measure]
                bar = getattr(best[-1], measure) if len(best) == MOST_ROWS else -np.inf
                columns = fitted, residuals, leverage, distance
                total.rank(measure, [_influence(rows, at, columns) for at in _top(values, bar)])


def has_varying_fit(estimate: Estimate) -> bool:
    return not estimate.first_stages and estimate.ess > 1e-20 * estimate.tss


def _top(values: np.ndarray, bar: float) -> np.ndarray:
    """The places of the few highest values above `bar`."""
    places = np.flatnonzero(values > bar)
    if len(places) > MOST_ROWS:
        least = np.partition(values[places], -MOST_ROWS)[-MOST_ROWS]
        places = places[values[places] >= least]
    return places[np.argsort(-values[places], kind="stable")[:MOST_ROWS]]


def _influence(rows: Rows, at: int, columns: Sequence[np.ndarray]) -> Influence:
    positions = rows.kept.positions
    file, row = rows.batch.locate(int(positions[at] if len(positions) else at))
    return Influence(file, row + 1, *(float(column[at]) for column in columns))


def _add_crossed(matrix: Matrix, extras: np.ndarray, crossed: np.ndarray) -> None:
    """``crossed[:-1] += matrix[kept].T @ extras.T``. Reference levels go to the spare last row."""
    columns, kept = Columns(matrix.sample.numbers), matrix.sample.rows
    for key, slots in matrix.placement.slots.items():
        cells = kept.take(matrix.cells(key)) if key else np.empty(0, np.int64)
        places = slots.columns.reshape(-1, len(slots.numerics))
        origin = matrix.placement.origin
        _cross(
            columns.table, origin, slots.numerics, places, kept.positions, cells, extras, crossed
        )


@kernel
def _summarise(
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
    tile, levels, steps = np.empty((5, TILE)), np.empty(TILE), 0.0
    roots, repeats = np.ones(TILE), np.ones(TILE)
    for start in range(0, len(fitted), TILE):
        size = min(TILE, len(fitted) - start)
        if len(weights):
            roots[:size] = np.sqrt(weights[start : start + size])
        if len(counts):
            repeats[:size] = counts[start : start + size]
        own_fitted, own_residuals, own = fitted[start:], residuals[start:], standardised[start:]
        for row in range(size):
            levels[row] = (own_fitted[row] - centre) * (1 / spread)
        for row in range(size):
            own[row] = own_residuals[row] * roots[row] * (1 / sigma)
        for row in range(size):
            square = roots[row] * levels[row] ** 2
            tile[SQUARE, row], tile[CUBE, row], tile[CONSTANT, row] = (
                square,
                square * levels[row],
                1,
            )
            tile[VARIANCE, row], tile[RESIDUAL, row] = own[row] ** 2, own[row]
        for i in range(5):
            for j in range(i, 5):
                total = 0.0
                for row in range(size):
                    total = tally_product(total, repeats[row] * tile[i, row], tile[j, row])
                products[i, j] += total
        for i in range(RESIDUAL):
            out = extras[i, start:]
            for row in range(size):
                out[row] = repeats[row] * roots[row] * tile[i, row]
        for row in range(size):
            histogram[np.uint64(bin_of(FINE, own[row]))] += repeats[row]
            across, up = bin_of(COARSE, levels[row]), bin_of(COARSE, own[row])
            density[np.uint64(across), np.uint64(up)] += repeats[row]
    for row in range(len(fitted) - 1):
        steps = tally(steps, (standardised[row + 1] - standardised[row]) ** 2)
    return steps


@kernel
def _cross(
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
                    total, values = 0.0, extras[extra, start:]
                    for row in range(size):
                        total = tally_product(total, tile[row], values[row])
                    crossed[places[0, slot], extra] += total


@kernel
def _cooks_distance(standardised: np.ndarray, leverage: np.ndarray, rank: int) -> np.ndarray:
    """It is undefined for a row that alone decides a coefficient."""
    distance = np.empty(len(leverage))
    for row in range(len(leverage)):
        rest = 1 - leverage[row]
        value = standardised[row] ** 2 * leverage[row] / (rank * rest**2)
        distance[row] = value if rest > 1e-9 else np.nan
    return distance
