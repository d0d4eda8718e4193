"""Absorb effects again, when the same rows get other weights and another response.

A pass sums the columns less their earlier effects, so the solve is only for a correction. As the
weights settle that shrinks, and with it the error of a loose solve and the rounding of float64.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np

from streamreg.design.matrix import Matrix
from streamreg.design.placement import Placement
from streamreg.design.rows import Rows
from streamreg.estimation.absorption.equations import LevelEquations
from streamreg.estimation.effects import Effects
from streamreg.estimation.estimate import Coefficients
from streamreg.estimation.gram import Gram
from streamreg.irls.effects.pattern import LevelSums, Pattern
from streamreg.kernels.columns import Selection
from streamreg.kernels.effects import subtract_rows
from streamreg.kernels.elimination import congruence
from streamreg.kernels.extended import add
from streamreg.passes.blas import single_threaded
from streamreg.statistics.measure import Sample, measure


@dataclass(eq=False)
class Remainders:
    """Weighted sums of the columns less some effects. In place of the constant's, it has 1."""

    by_level: LevelSums
    #: Their cross products, as (2, columns, columns) double-doubles.
    products: np.ndarray

    @classmethod
    def empty(cls, pattern: Pattern, columns: int) -> Self:
        return cls(LevelSums.empty(pattern, columns), np.zeros((2, columns, columns)))

    def add(
        self, pattern: Pattern, solution: Sequence[np.ndarray], rows: Rows, matrix: Matrix
    ) -> None:
        kept, levels, columns = rows.kept, pattern.levels(rows), matrix.dense()
        if len(kept.positions):
            columns = columns.take(kept.positions, axis=1)
        for at, values in zip(levels, solution, strict=True):
            subtract_rows(columns, values, at)
        columns[-1] = 1.0
        assert matrix.sample.weights is not None
        weights = kept.take(matrix.sample.weights)
        self.by_level.add(pattern, levels, weights, columns)
        dense = Placement.dense(len(columns) - 1)
        moments = measure(
            Sample(list(columns[:-1]), [], Selection(kept.size), weights), dense.layout
        )
        products = self.products[:, :-1, :-1]
        products[...] = add(tuple(products), tuple(dense.products(moments)[0][0]))

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        products = reduce(add, (tuple(part.products) for part in parts))
        return cls(LevelSums.merged([part.by_level for part in parts]), np.stack(products))


class Reabsorber:
    """Starts from a fit under any positive weights, which settles all that is a matter of rank."""

    def __init__(self, fit: Coefficients, pattern: Pattern) -> None:
        # The weights were no counts of rows, so they did not show the singletons.
        self.pattern, self.effects = pattern, replace(fit.effects, singletons=None)
        assert fit.effects.remainder is not None
        self._first = fit.effects.remainder
        self._equations: LevelEquations | None = None
        #: Gives each column from those that are estimable, so that no loose solve parts them.
        self._relations = np.eye(len(fit.residual))
        self._relations[fit.columns[~fit.estimable]] -= fit.aliases
        self._relations[:, -1] = 0

    def absorb(self, found: Remainders, tolerance: float) -> tuple[Effects, Gram]:
        """Correct `effects` by the sums of what they left. The Gram is of that too."""
        sums, relations = found.by_level.sums, self._relations
        weights = [right[:, -1:].copy() for right in sums]
        equations = LevelEquations(weights, found.by_level.crossings(self.pattern))
        squares = found.products[0].diagonal()
        free = np.flatnonzero(relations.diagonal())
        with single_threaded():
            if self._equations:
                equations = equations.following(self._equations)
            rights = [right.take(free, axis=1) for right in sums]
            changes, residuals = equations.approach(rights, tolerance, squares[free])
            parts = zip(changes, rights, residuals, strict=True)
            fitted = np.sum([change.T @ (right + left) for change, right, left in parts], axis=0)
            solution = [
                values + change @ relations[:, free].T
                for values, change in zip(self.effects.solution, changes, strict=True)
            ]
            # Rounding in the rows is in proportion to the effects that were taken from them.
            sizes = squares + sum(w[:, 0] @ x**2 for w, x in zip(weights, solution, strict=True))
        products = found.products[:, free[:, None], free]
        within = np.stack(add(tuple(products), (-(fitted + fitted.T) / 2, np.zeros_like(fitted))))
        first = self._first
        gram = replace(
            first,
            products=found.products[None],
            squares=sizes[None],
            weights=first.weights * (weights[0].sum() / first.weights[0, -1]),
        )
        within = congruence(np.ascontiguousarray(relations[:, free]), within)
        self._equations = equations
        self.effects = replace(
            self.effects,
            solution=solution,
            remainder=replace(gram, products=within[None]),
            weights=[part[:, 0] for part in weights],
        )
        return self.effects, gram
