"""Solve DᵀD α = B for the indicators D of several effects, and for all columns of B at once.

B and α have a (levels, columns) array for each effect. Residuals can be found in double-double, so
that solving again for them reaches the limit of float64.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from streamreg.errors import StreamregError
from streamreg.estimation.absorption import preconditioners
from streamreg.estimation.absorption.crossing import Crossing, in_strips
from streamreg.estimation.absorption.reduced import Attempt, Operator, Reduced, dots
from streamreg.kernels.effects import subtract_weighted

#: A solve ends when its error is this share of the column's norm. Refinement gains further digits.
_TOLERANCE, _REFINEMENT_TOLERANCE = 1e-12, 1e-6
#: Uneven weights can hide a light level's error in the norm, so each level is also held to this.
_LEVEL_TOLERANCE = 1e-9
MOST_REFINEMENTS = 3
MOST_ITERATIONS = 100_000
#: A solve that takes more iterations than this is ill-conditioned enough to be worth refining.
_FEW_ITERATIONS = 200
#: A factor serves other weights while the logarithms of their ratios differ by no more than this.
_MOST_CHANGE = 1.0

#: Solves the reduced equations, given their right side and the squared norms of the columns.
_Iterate = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Solved(NamedTuple):
    values: list[np.ndarray]
    #: B - DᵀD α, but for rounding in float64.
    residuals: list[np.ndarray]


class LevelEquations:
    def __init__(
        self,
        weights: Sequence[np.ndarray],
        crossings: Sequence[Crossing],
        plain: LevelEquations | None = None,
    ) -> None:
        """`weights` is the diagonal of DᵀD for each effect, as (levels, 2) double-doubles.

        Equations with slopes are no graph's, so they take their factor from the `plain` ones.
        """
        self.weights, self.crossings = weights, crossings
        self._reduced = Reduced(dict(enumerate(w[:, 0].copy() for w in weights)), crossings)
        self._graph: Reduced = plain._reduced if plain else self._reduced
        #: The factored preconditioner, once the diagonal has proved too slow, and its weights.
        self._precondition: Operator | None = None
        self._factored_for = weights
        #: The most iterations that a solve has needed.
        self._iterations = 0

    @property
    def is_easy(self) -> bool:
        return self._iterations <= _FEW_ITERATIONS

    def solve(self, right: Sequence[np.ndarray]) -> Solved:
        return self._solve(right, self._converge)

    def following(self, earlier: LevelEquations) -> LevelEquations:
        """These equations, with what was learnt from those of the same rows under other weights."""
        if earlier._precondition is not None:
            changes = [
                np.ptp(np.log(new[:, 0] / old[:, 0]))
                for new, old in zip(self.weights, earlier._factored_for, strict=True)
            ]
            if max(changes) <= _MOST_CHANGE:
                self._precondition = earlier._precondition
                self._factored_for = earlier._factored_for
            else:
                self._precondition = preconditioners.factored(self._graph)
        return self

    def approach(
        self, right: Sequence[np.ndarray], tolerance: float, squares: np.ndarray
    ) -> Solved:
        """A correction to earlier solutions for columns with these sums of `squares`.

        Its error is within `tolerance` of its own size, or negligible beside those columns.
        """

        def iterate(rest: np.ndarray, sizes: np.ndarray) -> np.ndarray:
            return self._converge(rest, np.maximum((tolerance / _TOLERANCE) ** 2 * sizes, squares))

        return self._solve(right, iterate)

    def refine(self, solution: Sequence[np.ndarray], residuals: Sequence[np.ndarray]) -> None:
        """Add to a solution what its residuals call for."""
        for values, step in zip(solution, self._solve(residuals, self._polish).values, strict=True):
            values += step

    def _solve(self, right: Sequence[np.ndarray], iterate: _Iterate) -> Solved:
        reduced, largest = self._reduced, self._reduced.largest
        values = {largest: right[largest] * reduced.inverse[:, None]}
        residuals = {largest: np.zeros(right[largest].shape)}
        if reduced.links:
            squares = dots(right[largest], values[largest]) + sum(
                dots(right[a], right[a] / reduced.weights[a][:, None]) for a in reduced.links
            )
            rest = np.vstack(
                [right[a] - link.weights.T @ values[largest] for a, link in reduced.links.items()]
            )
            solution = iterate(rest, squares)
            self._substitute(solution, values)
            rest -= reduced.times(solution)
            residuals |= {a: rest[place] for a, place in reduced.places.items()}
        order = range(len(right))
        return Solved([values[a] for a in order], [residuals[a] for a in order])

    def null_vectors(self, random: np.random.Generator, count: int) -> list[np.ndarray]:
        """Random solutions for B = 0: a start keeps its part in each direction that is free."""
        reduced = self._reduced
        weights = np.concatenate([reduced.weights[a] for a in reduced.links])[:, None]
        vectors = random.standard_normal((len(weights), count))
        vectors -= self._converge(reduced.times(vectors), dots(vectors, weights * vectors))
        values = {reduced.largest: np.zeros((len(reduced.inverse), count))}
        self._substitute(vectors, values)
        solution = [values[a] for a in sorted(values)]
        if np.abs(reduced.jacobi * reduced.times(vectors)).max() > _LEVEL_TOLERANCE:
            zeros = [np.zeros((*part.shape, 2)) for part in solution]
            self.refine(solution, self.residuals(zeros, solution))
        return solution

    def suits_each_level(self, residuals: Sequence[np.ndarray], scales: np.ndarray) -> bool:
        """Whether no level's mean residual matters beside the `scales` of the columns."""
        return all(
            (np.abs(residuals[a]) <= _LEVEL_TOLERANCE * self.weights[a][:, :1] * scales).all()
            for a in self._reduced.links
        )

    def residuals(
        self, sums: Sequence[np.ndarray], solution: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """B - DᵀD α, rounded only at the end. B is given as (levels, columns, 2) double-doubles."""
        totals = [right.copy() for right in sums]
        for total, weights, values in zip(totals, self.weights, solution, strict=True):
            every = np.arange(len(total), dtype=np.int32)
            subtract_weighted(total, every, every, weights[:, 0].copy(), values)
            total[:, :, 1] -= weights[:, 1:] * values
        for c in self.crossings:
            for rows, strip in c.strips():
                (i, j), weights = strip.tocoo().coords, strip.data
                subtract_weighted(totals[c.a][rows], i, j, weights, solution[c.b])
                subtract_weighted(totals[c.b], j, i, weights, solution[c.a][rows])
            if c.low_parts is not None:
                totals[c.a][:, :, 1] -= c.low_parts @ solution[c.b]
                totals[c.b][:, :, 1] -= c.low_parts.T @ solution[c.a]
        return [total[:, :, 0] + total[:, :, 1] for total in totals]

    def _substitute(self, solution: np.ndarray, values: dict[int, np.ndarray]) -> None:
        """Complete the `values` of the largest effect, given a solution for the others."""
        reduced = self._reduced
        for a, link in reduced.links.items():
            values[a] = solution[reduced.places[a]]
            for rows in in_strips(len(reduced.inverse)):
                pull = link.weights[rows] @ values[a]
                values[reduced.largest][rows] -= reduced.inverse[rows, None] * pull

    def _converge(self, right: np.ndarray, squares: np.ndarray) -> np.ndarray:
        most = min(1_000 + 10 * len(right), MOST_ITERATIONS)
        attempt = self._attempt(right, _TOLERANCE**2 * squares, most)
        if not attempt.converged:
            raise StreamregError(
                f"The absorbed effects did not converge in {most:,} iterations. Together they "
                "barely determine each other, or the weights are too uneven. Absorb fewer effects."
            )
        self._iterations = max(self._iterations, attempt.iterations)
        return attempt.solution

    def _polish(self, right: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """A solution that has converged takes whatever more digits come at about the same cost."""
        most = 2 * self._iterations + preconditioners.PATIENCE
        return self._attempt(right, _REFINEMENT_TOLERANCE**2 * squares, most).solution

    def _attempt(self, right: np.ndarray, goals: np.ndarray, most: int) -> Attempt:
        reduced = self._reduced
        if self._precondition is None:
            attempt = preconditioners.try_diagonal(reduced, right, goals)
            if attempt.converged:
                return attempt
            self._precondition = preconditioners.factored(self._graph)
        return reduced.solve(right, goals, self._precondition, most)
