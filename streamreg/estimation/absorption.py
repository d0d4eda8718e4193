"""Absorbed fixed effects, by the Frisch-Waugh-Lovell theorem, from the state alone.

With D the indicators of all the effects, each column a of the design has its own effects α, which
solve DᵀD α = Dᵀa. The left side is counts of pairs of levels and the right is sums by level.
Least squares on the columns a - Dα then gives the coefficients.
"""

from dataclasses import replace
from functools import partial
from itertools import combinations
from math import prod

import numpy as np

from streamreg.design.coding import Coding, require_rows
from streamreg.design.terms import Term, term_name
from streamreg.errors import StreamregError
from streamreg.estimation.effects import Effect, Effects
from streamreg.estimation.elimination import eliminate
from streamreg.estimation.gram import Gram
from streamreg.estimation.level_equations import MOST_REFINEMENTS, Crossing, LevelEquations
from streamreg.estimation.overlap import Overlap, Sets
from streamreg.kernels.effects import copy_sums, cross_products
from streamreg.kernels.extended import add
from streamreg.statistics.labels import Index
from streamreg.statistics.moments import Key, Moments
from streamreg.statistics.state import State

#: The rank is sought with as many null vectors as cost this many pairs of levels, within limits.
_RANK_EFFORT = 1 << 24
_FEWEST_DRAWS, _MOST_DRAWS = 4, 256


def absorb(coding: Coding, gram: Gram, state: State) -> Effects:
    moments = require_rows(state).about(coding.placement.origin)
    terms = [_effect(coding, moments, term) for term in coding.design.formula.absorbed]
    size = len(coding.columns)
    sums = [_level_sums(coding, moments, effect) for effect in terms]
    crossings = []
    for (a, first), (b, second) in combinations(enumerate(terms), 2):
        table = tuple(sorted({*first.key, *second.key}))
        ours, theirs = (_cell_levels(coding, moments, table, effect) for effect in (first, second))
        crossings.append(Crossing(a, b, ours, theirs, moments.tables[table].sums))
    equations = LevelEquations([right[:, -1:].copy() for right in sums], crossings)

    solution = [np.zeros((effect.size, size)) for effect in terms]
    residuals = [right[:, :, 0].copy() for right in sums]
    for _ in range(MOST_REFINEMENTS):
        was_easy = equations.improve(solution, residuals)
        residuals = equations.residuals(sums, solution)
        # This is (A - Dα)ᵀ(A - Dα), whose error is of second order in that of α.
        products = gram.products[0, 0], gram.products[0, 1]
        for effects, right, residual in zip(solution, sums, residuals, strict=True):
            half = cross_products(effects, right, residual) / -2
            products = add(add(products, (half[0], half[1])), (half[0].T, half[1].T))
        within = replace(gram, products=np.stack(products)[None])
        remainders = eliminate(within, size - 1).remainders[0, 0]
        if was_easy and (remainders > 1e-6 * gram.squares[0])[:-1].all():
            break
    cells = {key: len(table.sums) for key, table in moments.tables.items()}
    return Effects(coding, terms, solution, within, _overlap(equations), cells, state.rounding)


def _overlap(equations: LevelEquations) -> Overlap:
    sizes, crossings = [len(weights) for weights in equations.weights], equations.crossings
    sets = {
        frozenset((c.a, c.b)): Sets.of({c.a: c.a_levels, c.b: c.b_levels}, sizes) for c in crossings
    }
    affordable = _RANK_EFFORT // (1 + sum(len(c.weights) for c in crossings))
    draw = partial(equations.null_vectors, np.random.default_rng(0))
    return Overlap(sizes, sets).completed(draw, min(max(affordable, _FEWEST_DRAWS), _MOST_DRAWS))


def _effect(coding: Coding, moments: Moments, term: Term) -> Effect:
    key = coding.design.key(term)
    grid = tuple(len(coding.levels[factor]) for factor in key)
    if len(key) == 1:
        return Effect(term, key, grid)
    if prod(grid) >= 2**62:
        raise StreamregError(f"{term_name(term)!r} joins too many levels. Store it as one column.")
    places = np.ravel_multi_index(coding.placement.positions(moments, key, key), grid)
    return Effect(term, key, grid, Index(np.sort(places)))


def _cell_levels(coding: Coding, moments: Moments, table: Key, effect: Effect) -> np.ndarray:
    """An effect's level in each cell of a table."""
    return effect.level(coding.placement.positions(moments, table, effect.key))


def _level_sums(coding: Coding, moments: Moments, effect: Effect) -> np.ndarray:
    """DᵀWA for one effect, as (levels, columns, 2) double-doubles."""
    placement = coding.placement
    sums = np.zeros((effect.size, placement.size, 2))
    for key, slots in placement.slots.items():
        table = tuple(sorted({*effect.key, *key}))
        levels, columns = (
            _cell_levels(coding, moments, table, effect),
            placement.columns(moments, table, key),
        )
        pairs = moments.layout.locate(table, 0, slots.numerics)
        copy_sums(moments.tables[table].sums, pairs, levels, columns, sums)
    return sums
