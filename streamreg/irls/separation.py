"""Separation: a direction in which the likelihood rises for ever (Albert and Anderson, 1984).

Newton's steps settle on such a direction, since all else converges. The rows that it moves are
fitted perfectly in the limit, and say nothing of any finite coefficient. So they are left out, and
the coefficients that the other rows do not determine get no estimate.
"""

from dataclasses import replace

import numpy as np

from streamreg.design.coding import Coding, require_rows
from streamreg.design.terms import term_name
from streamreg.errors import StreamregError, listed
from streamreg.estimation.collinearity import dependencies, elimination
from streamreg.estimation.gram import gram_of
from streamreg.estimation.least_squares import LeastSquares
from streamreg.irls.linear import Linear, Point
from streamreg.irls.totals import Move
from streamreg.irls.working import Separated
from streamreg.statistics.state import State

#: A separating step moves no row away from its response by more than this share of its largest
#: move. It separates the rows that it moves by so many times more than that.
_AGAINST, _MARGIN = 1e-6, 100


def separated_by(previous: Point | None, point: object, move: Move) -> Separated | None:
    """The rows that a step separates, if it does."""
    if not (isinstance(previous, Linear) and isinstance(point, Linear)):
        return None
    if previous.coding is not point.coding or move.towards < 0.01:
        return None
    if move.against > _AGAINST * move.towards:
        return None
    return Separated(point.plus(previous, -1), _MARGIN * max(move.against, 1e-9 * move.towards))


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
    weights = dependencies(rest, elimination(rest, gram_of(rest.coding, state).pooled()))
    is_involved = (weights[is_lost[~rest.estimable]] != 0).any(axis=0)
    return rest.coding.names(rest.columns[is_lost | is_involved])


def refusal(fit: LeastSquares, state: State, separated: Separated) -> StreamregError:
    """For a separation that leaves nothing to fit. It names the terms that do most of it."""
    gram, columns = gram_of(fit.coding, state).pooled(), fit.columns
    weights = gram.weights[0, columns].clip(min=np.finfo(float).tiny)
    sizes = np.abs(separated.direction.vector[columns]) * np.sqrt(
        gram.squares[0, columns] / weights
    )
    by_term = {term_name(term): sizes[mask].max() for term, mask in fit.terms.items() if term}
    largest = max(by_term.values(), default=0.0)
    names = [name for name, size in by_term.items() if size > 0.1 * largest]
    return StreamregError(
        f"Complete separation: {fit.response_name!r} is predicted perfectly by "
        f"{listed(names) or 'the effects'}, so no coefficient has a finite estimate. Leave out "
        "a term that is computed from the response, use fewer terms, or add data."
    )
