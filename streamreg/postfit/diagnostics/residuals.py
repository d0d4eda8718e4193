"""The one pass behind all diagnostics and plots. What it keeps does not grow with the rows.

Residuals here are standardised: multiplied by the root of their weight, and divided by σ̂. A row
with a frequency counts as that many adjacent rows.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamreg.design.compatibility import Feature, conflict
from streamreg.design.rows import Rows, select_rows
from streamreg.estimation.gram import Gram
from streamreg.estimation.least_squares import LeastSquares
from streamreg.kernels import residuals as residual_sums
from streamreg.kernels.residuals import COARSE, FINE, RESIDUAL
from streamreg.passes import Runner
from streamreg.postfit.quadratic import QuadraticForm
from streamreg.postfit.rereading import matrix_of, require_same_rows
from streamreg.sources.base import Batch, Request

#: How many of the most influential rows are kept.
MOST_ROWS = 10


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

    estimate: LeastSquares
    leverage: QuadraticForm
    #: What standardises fitted values, and residuals.
    centre: float
    spread: float
    sigma: float

    @classmethod
    def of(cls, estimate: LeastSquares, gram: Gram) -> Examine:
        y, weight, measures = estimate.response, gram.weights[0, -1], estimate.measures
        mean = gram.shift[y] + gram.products[0, 0, y, -1] / weight
        squares = measures.ess if has_varying_fit(estimate) else measures.tss
        return cls(
            estimate,
            QuadraticForm(estimate.whitener),
            # Without a constant, shifting the fitted values would change what their powers span.
            centre=float(mean) if estimate.has_constant else 0.0,
            spread=float(np.sqrt(squares / weight)) or 1.0,
            sigma=float(np.sqrt(measures.scale)) or 1.0,
        )

    def run(self, runner: Runner) -> Residuals:
        sums = runner.run(self)
        ssr = sums.products[RESIDUAL, RESIDUAL] * self.sigma**2
        require_same_rows(self.estimate, sums.nobs, ssr)
        return sums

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
        matrix = matrix_of(estimate, rows)
        residuals = take(matrix @ estimate.residual)
        response = rows.sample.numbers[estimate.coding.columns[estimate.response].numeric - 1]
        fitted = take(response) - residuals
        weights, counts = (
            np.empty(0) if values is None else np.array(take(values))
            for values in (rows.weights, rows.frequency)
        )
        standardised, extras = np.empty(len(fitted)), np.empty((RESIDUAL, len(fitted)))
        steps = residual_sums.summarise(
            *(fitted, residuals, weights, counts, self.centre, self.spread, self.sigma),
            *(standardised, extras, total.products, total.histogram, total.density),
        )
        total.extend(steps, (standardised[0], standardised[-1]))
        if not conflict(estimate.features, Feature.INFLUENCE):
            matrix.add_crossed(extras, total.crossed)
            leverage = take(self.leverage(matrix))
            leverage = leverage * weights if len(weights) else leverage
            distance = residual_sums.cooks_distance(standardised, leverage, estimate.rank)
            for measure, values in (("cooks_distance", distance), ("leverage", leverage)):
                best = total.highest[measure]
                bar = getattr(best[-1], measure) if len(best) == MOST_ROWS else -np.inf
                columns = fitted, residuals, leverage, distance
                total.rank(measure, [_influence(rows, at, columns) for at in _top(values, bar)])


def has_varying_fit(estimate: LeastSquares) -> bool:
    """Whether the explained sum of squares measures the fitted values, and is not zero."""
    measures = estimate.measures
    return not conflict(estimate.features, Feature.ANOVA) and measures.ess > 1e-20 * measures.tss


def _top(values: np.ndarray, bar: float) -> np.ndarray:
    """The places of the few highest values above `bar`."""
    places = np.flatnonzero(values > bar)
    if len(places) > MOST_ROWS:
        least = np.partition(values[places], -MOST_ROWS)[-MOST_ROWS]
        places = places[values[places] >= least]
    return places[np.argsort(-values[places], kind="stable")[:MOST_ROWS]]


def _influence(rows: Rows, at: int, columns: Sequence[np.ndarray]) -> Influence:
    return Influence(*rows.locate(at), *(float(column[at]) for column in columns))
