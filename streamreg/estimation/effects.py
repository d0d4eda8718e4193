"""Absorbed fixed effects, by the Frisch-Waugh-Lovell theorem, from the state alone.

With D the indicators of all the effects, each column a of the design has its own effects α, which
solve DᵀD α = Dᵀa. The left side is counts of pairs of levels and the right is sums by level.
Least squares on the columns a - Dα then gives the coefficients.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from streamreg.design.coding import Coding, require_rows
from streamreg.design.expression import column
from streamreg.design.levels import label_values
from streamreg.design.matrix import Matrix
from streamreg.design.placement import Placement
from streamreg.design.terms import Term, term_name
from streamreg.errors import StreamregError
from streamreg.estimation.elimination import Elimination, eliminate
from streamreg.estimation.gram import Gram
from streamreg.estimation.level_equations import Crossing, LevelEquations
from streamreg.kernels.effects import copy_sums, cross_products, subtract_rows
from streamreg.kernels.extended import add
from streamreg.statistics.labels import Index, Labels
from streamreg.statistics.moments import Key, Moments
from streamreg.statistics.state import State

if TYPE_CHECKING:
    import pandas as pd

    from streamreg.estimation.estimate import Estimate

_MOST_REFINEMENTS = 3


@dataclass(frozen=True, eq=False)
class Effect:
    """One absorbed term. Its levels are the combinations of its factors' levels that occur."""

    term: Term
    key: Key
    grid: tuple[int, ...]
    #: For an interaction, each level's place in the flattened grid, in ascending order.
    places: Index | None = None

    @property
    def size(self) -> int:
        return self.grid[0] if self.places is None else len(self.places.known)

    def level(self, positions: Sequence[np.ndarray]) -> np.ndarray:
        """The level with each combination of its factors' levels, or -1."""
        if self.places is None:
            return positions[0]
        places = np.ravel_multi_index(positions, self.grid, mode="clip")
        return self.places.find(Labels(np.where(np.min(positions, axis=0) < 0, -1, places)))

    @property
    def positions(self) -> tuple[np.ndarray, ...]:
        """The inverse of `level`."""
        places = np.arange(self.size) if self.places is None else self.places.known
        return np.unravel_index(places, self.grid)


@dataclass(frozen=True, eq=False)
class Effects:
    coding: Coding
    terms: Sequence[Effect]
    #: For each term, the (levels, columns) effects in every shifted column of the design.
    solution: Sequence[np.ndarray]
    #: The products of the columns less their effects.
    within: Gram
    #: The number of cells in each of the state's tables, and its `rounding`.
    cells: Mapping[Key, int]
    rounding: Mapping[str, float]

    @property
    def sizes(self) -> dict[str, int]:
        return {term_name(effect.term): effect.size for effect in self.terms}

    @property
    def degrees_of_freedom(self) -> int:
        """As in fixest: every level, less one reference for each effect after the first."""
        return sum(effect.size - 1 for effect in self.terms) + 1

    def eliminate(self, order: Sequence[int] | np.ndarray, pivots: int) -> Elimination:
        return eliminate(self.within.take(order), pivots)

    def within_squares(self, column: int) -> float:
        return float(self.within.products[0, 0, column, column])

    def absorbs(self, column: int) -> bool:
        return not self.eliminate([column], 1).independent[0, 0]

    def is_nested(self, effect: int, name: str) -> bool | None:
        """Whether each level has one value of a column, or None if the state does not show it."""
        key, factors = self.terms[effect].key, [v.expression for v in self.coding.design.factors]
        if column(name) not in factors:
            return None
        joint = tuple(sorted({*key, factors.index(column(name))}))
        return self.cells[joint] == self.cells[key] if joint in self.cells else None

    def levels(self, matrix: Matrix) -> list[np.ndarray]:
        """Each row's level of each effect, or -1."""
        return [effect.level([matrix.levels(f) for f in effect.key]) for effect in self.terms]

    def remove(self, matrix: Matrix) -> Matrix:
        """A batch's matrix less its effects."""
        columns = matrix.dense()
        for levels, solution in zip(self.levels(matrix), self.solution, strict=True):
            subtract_rows(columns, solution, levels)
        sample = replace(matrix.sample, numbers=list(columns), factors=())
        return Matrix(Placement.dense(len(columns)), sample, matrix.length)

    def identified(self, matrix: Matrix) -> np.ndarray:
        """Which rows have levels whose effects the fit knows in sum.

        The constant's solution keeps its random start in every direction that the data leaves
        free. So it still adds up to 1 in just these rows.
        """
        levels = self.levels(matrix)
        total = sum(solution[own, -1] for own, solution in zip(levels, self.solution, strict=True))
        return (np.min(levels, axis=0) >= 0) & (np.abs(total - 1) < 1e-5)

    def by_level(self, estimate: "Estimate") -> dict[str, "pd.Series"]:
        """The effects in a fit. The first holds the constant, and the others start at zero."""
        import pandas as pd

        values = [solution @ estimate.residual for solution in self.solution]
        shifts = self.within.shift * estimate.residual
        for number in np.flatnonzero(shifts):
            if self.coding.intercepts[number] == []:
                self._add_to_cell(values, dict(self.coding.columns[number].cell), shifts[number])
        values[0] += sum(own[0] for own in values[1:])
        series, design = dict[str, pd.Series](), self.coding.design
        for effect, own in zip(self.terms, values, strict=True):
            positions, indexes = dict(zip(effect.key, effect.positions, strict=True)), []
            for variable in effect.term:
                factor = design.factor(variable)
                labels = label_values(design, variable, self.coding.levels[factor], self.rounding)
                indexes.append(pd.Index(labels, name=variable.name)[positions[factor]])
            index = indexes[0] if len(indexes) == 1 else pd.MultiIndex.from_arrays(indexes)
            series[term_name(effect.term)] = pd.Series(own - own[0] if series else own, index)
        return series

    def _add_to_cell(self, values: list[np.ndarray], cell: dict[int, int], amount: float) -> None:
        """Add to the rows of a cell, through the first effect whose levels tell them apart."""
        effect, own = next(
            (e, v) for e, v in zip(self.terms, values, strict=True) if cell.keys() <= set(e.key)
        )
        inside = np.ones(effect.size, bool)
        for factor, positions in zip(effect.key, effect.positions, strict=True):
            inside &= positions == cell.get(factor, positions)
        own[inside] += amount


def absorb(coding: Coding, gram: Gram, state: State) -> Effects:
    moments = require_rows(state).about(coding.placement.origin)
    terms = [_effect(coding, moments, term) for term in coding.design.formula.absorbed]
    size = len(coding.columns)
    sums = [_level_sums(coding, moments, effect) for effect in terms]
    crossings = []
    for (a, first), (b, second) in combinations(enumerate(terms), 2):
        held = tuple(sorted({*first.key, *second.key}))
        ours, theirs = (_cell_levels(coding, moments, held, effect) for effect in (first, second))
        crossings.append(Crossing(a, b, ours, theirs, moments.tables[held].sums))
    equations = LevelEquations(sums, crossings)

    random = np.random.default_rng(0)
    solution = [np.zeros((effect.size, size)) for effect in terms]
    for own in solution:
        own[:, -1] = random.standard_normal(len(own))
    residuals = equations.rough_residuals(solution)
    for _ in range(_MOST_REFINEMENTS):
        was_easy = equations.improve(solution, residuals)
        residuals = equations.residuals(solution)
        # This is (A - Dα)ᵀ(A - Dα), whose error is of second order in that of α.
        products = gram.products[0, 0], gram.products[0, 1]
        for own, right, residual in zip(solution, sums, residuals, strict=True):
            half = cross_products(own, right, residual) / -2
            products = add(add(products, (half[0], half[1])), (half[0].T, half[1].T))
        within = replace(gram, products=np.stack(products)[None])
        remainders = eliminate(within, size - 1).remainders[0, 0]
        if was_easy and (remainders > 1e-6 * gram.squares[0])[:-1].all():
            break
    cells = {key: len(table.sums) for key, table in moments.tables.items()}
    return Effects(coding, terms, solution, within, cells, state.rounding)


def _effect(coding: Coding, moments: Moments, term: Term) -> Effect:
    key = coding.design.key(term)
    grid = tuple(len(coding.levels[factor]) for factor in key)
    if len(key) == 1:
        return Effect(term, key, grid)
    if prod(grid) >= 2**62:
        raise StreamregError(f"{term_name(term)!r} joins too many levels. Store it as one column.")
    places = np.ravel_multi_index(coding.placement.positions(moments, key, key), grid)
    return Effect(term, key, grid, Index(np.sort(places)))


def _cell_levels(coding: Coding, moments: Moments, held: Key, effect: Effect) -> np.ndarray:
    """An effect's level in each cell of a table."""
    return effect.level(coding.placement.positions(moments, held, effect.key))


def _level_sums(coding: Coding, moments: Moments, effect: Effect) -> np.ndarray:
    """DᵀWA for one effect, as (levels, columns, 2) double-doubles."""
    placement = coding.placement
    sums = np.zeros((effect.size, placement.size, 2))
    for key, slots in placement.slots.items():
        held = tuple(sorted({*effect.key, *key}))
        levels, columns = (
            _cell_levels(coding, moments, held, effect),
            placement.columns(moments, held, key),
        )
        pairs = moments.layout.locate(held, 0, slots.numerics)
        copy_sums(moments.tables[held].sums, pairs, levels, columns, sums)
    return sums
