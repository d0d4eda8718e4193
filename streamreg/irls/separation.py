"""Separation: a direction in which the likelihood rises for ever (Albert and Anderson, 1984).

The rows that it moves are fitted perfectly in the limit, and say nothing of any finite coefficient.
So they are left out, and the coefficients that the other rows do not determine get no estimate.
Each class here is one way to tell such rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streamreg.design.coding import Coding, require_rows
from streamreg.design.matrix import Matrix
from streamreg.design.terms import term_name
from streamreg.errors import StreamregError, listed
from streamreg.estimation.collinearity import dependencies, elimination
from streamreg.estimation.gram import pooled_gram
from streamreg.estimation.least_squares import LeastSquares
from streamreg.irls.linear import Linear, Point
from streamreg.irls.totals import Move
from streamreg.irls.working import Observed, Separated, are_faint
from streamreg.statistics.state import State

#: A separating step moves no row away from its response by more than this share of its largest
#: move. It separates the rows that it moves by so many times more than that.
_AGAINST, _MARGIN = 1e-6, 100
#: A row breaks a relation among columns if it is off by this share of their spread.
_BROKEN = 1e-9


@dataclass(frozen=True, eq=False)
class Moved:
    """The rows that a step takes towards their responses, once steps settle on a direction."""

    step: Linear
    least: float

    @classmethod
    def by(cls, previous: Point | None, point: object, move: Move) -> Self | None:
        if not (isinstance(previous, Linear) and isinstance(point, Linear)):
            return None
        if not previous.is_like(point) or move.towards < 0.01:
            return None
        if move.against > _AGAINST * move.towards:
            return None
        return cls(point.plus(previous, -1), _MARGIN * max(move.against, 1e-9 * move.towards))

    def __call__(self, observed: Observed) -> np.ndarray:
        rows, y, _ = observed
        return rows.design.family.sides(y) * self.step(rows) > self.least


@dataclass(frozen=True, eq=False)
class Faint:
    """The rows that a point fits to within a `bound`. An optimum that only they decide is far."""

    point: Point
    bound: float

    def __call__(self, observed: Observed) -> np.ndarray:
        rows, y, offset = observed
        family, eta = rows.design.family, self.point(rows) + (0 if offset is None else offset)
        return are_faint(family.sides(y), family.terms(y, eta).score, self.bound)


@dataclass(frozen=True, eq=False)
class Undetermined:
    """Of the rows set aside, those that the fit to the `rest` cannot predict.

    The others only have extreme values.
    """

    aside: Sequence[Separated]
    rest: Linear
    #: Each new relation among the columns of the rest, with its tolerance.
    relations: Sequence[tuple[Linear, float]]

    @classmethod
    def of(
        cls, aside: Sequence[Separated], whole: LeastSquares, rest: LeastSquares, state: State
    ) -> Self:
        spreads = pooled_gram(rest.coding, state).spreads[0]
        new = rest.aliases[whole.estimable[~rest.estimable]]
        relations = [(Linear.of(rest, x), _BROKEN * float(np.abs(x) @ spreads)) for x in new]
        return cls(aside, Linear.fitted(rest), relations)

    def __call__(self, observed: Observed) -> np.ndarray:
        matrix = Matrix.of(self.rest.coding, observed.rows)
        signs = [np.abs(relation(observed.rows)) > most for relation, most in self.relations]
        signs += [effect.in_rows(matrix) < 0 for effect in self.rest.effects]
        return np.any([part(observed) for part in self.aside], axis=0) & np.any(signs, axis=0)


def coding_for(whole: LeastSquares, rest: State) -> Coding:
    """The columns of the fit to all rows, with only the absorbed levels that the `rest` have."""
    coding, moments = whole.coding, require_rows(rest)
    design = coding.design
    levels = {f: moments.levels(f) for term in design.formula.absorbed for f in design.key(term)}
    coded = set(design.key(design.coded)) & levels.keys()
    if any(len(levels[factor]) < len(coding.levels[factor]) for factor in coded):
        raise StreamregError("A level that is both absorbed and in a term has no other rows.")
    return replace(coding, levels={**coding.levels, **levels})


def undetermined(whole: LeastSquares, rest: LeastSquares, state: State) -> list[str]:
    """The coefficients that all rows determine, but the `rest`, which have that `state`, do not."""
    is_lost = whole.estimable & ~rest.estimable
    weights = dependencies(rest, elimination(rest, pooled_gram(rest.coding, state)))
    is_involved = (weights[is_lost[~rest.estimable]] != 0).any(axis=0)
    return rest.coding.names(rest.columns[is_lost | is_involved])


def refusal(fit: LeastSquares, state: State, params: np.ndarray) -> StreamregError:
    """For a separation that leaves nothing to fit. It names the terms that do most of it."""
    products = pooled_gram(fit.coding, state).products[0, 0]
    means = products[-1] / products[-1, -1]
    deviations = np.sqrt(np.abs(products.diagonal() / products[-1, -1] - means**2))
    sizes = np.nan_to_num(np.abs(params)) * deviations[fit.columns]
    by_term = {term_name(term): sizes[mask].max() for term, mask in fit.terms.items() if term}
    largest = max(by_term.values(), default=0.0)
    names = [name for name, size in by_term.items() if size > 0.1 * largest]
    return StreamregError(
        f"Complete separation: {fit.response_name!r} is predicted perfectly by "
        f"{listed(names) or 'the effects'}, so no coefficient has a finite estimate. Leave out "
        "a term that is computed from the response, use fewer terms, or add data."
    )
