"""Absorbed fixed effects, by the Frisch-Waugh-Lovell theorem, from the state alone.

With D the indicators of all the effects, each column a of the design has its own effects α, which
solve DᵀD α = Dᵀa. The left side is counts of pairs of levels and the right is sums by level.
Least squares on the columns a - Dα then gives the coefficients.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from streamreg.design.coding import Coding
from streamreg.estimation.absorption.equations import MOST_REFINEMENTS, LevelEquations
from streamreg.estimation.absorption.levels import Levels
from streamreg.estimation.absorption.singletons import without_singletons
from streamreg.estimation.absorption.slopes import (
    equations_with_slopes,
    find_basis,
    sums_with_slopes,
    with_slope_noise,
)
from streamreg.estimation.effects import Effects
from streamreg.estimation.elimination import eliminate
from streamreg.estimation.gram import Gram
from streamreg.estimation.overlap import Overlap
from streamreg.estimation.slopes import Basis
from streamreg.kernels.effects import cross_products
from streamreg.kernels.extended import add
from streamreg.kernels.memory import release_free_memory
from streamreg.passes.blas import single_threaded
from streamreg.statistics.state import State

#: The rank is sought with as many null vectors as cost this many pairs of levels, within limits.
_RANK_EFFORT = 1 << 26
_FEWEST_DRAWS, _MOST_DRAWS = 8, 256
#: With fewer pairs of levels than this, residuals in double-double cost too little to avoid.
_FEW_PAIRS = 1 << 20
#: Beyond this many bytes, a solve's freed memory is worth handing back.
_LARGE_STATE = 1 << 25


def absorb(coding: Coding, gram: Gram, state: State) -> Effects:
    effects = _absorb(coding, gram, state)
    _make_room(state)  # Any further pass runs on other threads, which would not reuse it.
    return effects


def _make_room(state: State) -> None:
    if state.nbytes > _LARGE_STATE:
        release_free_memory()


def _absorb(coding: Coding, gram: Gram, state: State) -> Effects:
    levels = Levels.of(coding, state)
    sums = [levels.sums(effect) for effect in levels.effects]
    equations = plain = LevelEquations([right[:, -1].copy() for right in sums], levels.crossings())
    if basis := find_basis(levels, state) if coding.design.formula.slopes else None:
        sums[basis.effect] = sums_with_slopes(levels, basis)
        equations = equations_with_slopes(levels, basis, plain)
    _make_room(state)
    with single_threaded():
        solution, within = _remove_effects(equations, sums, gram)
        if basis:
            within = with_slope_noise(within, coding, basis, solution[basis.effect], state.nobs)
        overlap = _overlap(plain, equations, basis)
    cells = {key: len(table) for key, table in levels.moments.tables.items()}
    singletons = None if coding.design.is_weighted else _singletons(plain)
    return Effects(
        coding,
        levels.effects,
        _slopes_last(solution, basis),
        within,
        overlap,
        singletons,
        cells,
        state.rounding,
        [weights[:, 0].copy() for weights in plain.weights],
        basis,
    )


def _slopes_last(values: list[np.ndarray], basis: Basis | None) -> list[np.ndarray]:
    """An array for each effect, and then one for the slopes on each variable."""
    if basis is None:
        return values
    levels, *slopes = np.split(values[basis.effect], len(basis.numerics))
    return [*values[: basis.effect], levels, *values[basis.effect + 1 :], *slopes]


def _singletons(equations: LevelEquations) -> int:
    """How many rows are singletons, if the levels' weights are counts."""
    counts = [weights[:, 0] for weights in equations.weights]
    return int(counts[0].sum() - without_singletons(counts, equations.crossings)[0].sum())


def _remove_effects(
    equations: LevelEquations, sums: Sequence[np.ndarray], gram: Gram
) -> tuple[list[np.ndarray], Gram]:
    """The effects in each column, and the products of what they leave."""
    squares = gram.squares[0]
    scales = np.sqrt(squares / np.where(gram.weights[0] > 0, gram.weights[0], 1))

    def is_good(least: np.ndarray) -> bool:
        """Whether the solution is close, and leaves each column more than `least` squares."""
        remainders = eliminate(within, len(squares) - 1).remainders[0, 0]
        is_large = bool((remainders > least)[:-1].all())
        return is_large and equations.suits_each_level(residuals, scales)

    solution, residuals = equations.solve([right[:, :, 0] for right in sums])
    if equations.is_easy and _pairs(equations) >= _FEW_PAIRS:
        # Rounding in float64 is in proportion to the effects, which may be large and cancel.
        sizes = sum(
            np.einsum("i,ij,ij->j", weights[:, 0], values, values)
            for weights, values in zip(equations.weights, solution, strict=True)
        )
        within = _within(gram, solution, sums, residuals)
        if is_good(1e-2 * np.maximum(sizes, squares)):
            return solution, within
    for refinement in range(MOST_REFINEMENTS):
        if refinement:
            equations.refine(solution, residuals)
        residuals = equations.residuals(sums, solution)
        within = _within(gram, solution, sums, residuals)
        if (equations.is_easy or refinement) and is_good(1e-6 * squares):
            break
    return solution, within


def _within(
    gram: Gram,
    solution: Sequence[np.ndarray],
    sums: Sequence[np.ndarray],
    residuals: Sequence[np.ndarray],
) -> Gram:
    """(A - Dα)ᵀ(A - Dα), whose error is of second order in that of α."""
    products = gram.products[0, 0], gram.products[0, 1]
    for effects, right, residual in zip(solution, sums, residuals, strict=True):
        half = cross_products(effects, right, residual) / -2
        products = add(add(products, (half[0], half[1])), (half[0].T, half[1].T))
    return replace(gram, products=np.stack(products)[None])


def _pairs(equations: LevelEquations) -> int:
    return sum(crossing.weights.size for crossing in equations.crossings)


def _stayers_settle_rank(equations: LevelEquations) -> bool:
    """Whether it is plain that each effect after the two largest adds all its levels but one.

    A worker who stays in one firm shows the differences between the years in which they are seen.
    So if such workers connect all years, no null vector varies by year. Likewise for each further
    effect, with those who stay in one level of all that are larger.
    """
    links = [c for c in equations.crossings if c.a == equations.crossings[0].a]
    stays = np.array(True)
    for larger, link in pairwise(links):
        stays = stays & larger.is_lone
        if not link.connects(stays):
            return False
    return True


def _overlap(plain: LevelEquations, equations: LevelEquations, basis: Basis | None) -> Overlap:
    sizes = [len(weights) for weights in plain.weights]
    sets = {frozenset((c.a, c.b)): c.sets() for c in plain.crossings}
    overlap = Overlap(sizes, sets, {basis.effect: basis.slopes} if basis and basis.slopes else {})
    if not overlap.slopes and _stayers_settle_rank(plain):
        return overlap
    most = min(max(_RANK_EFFORT // (1 + _pairs(equations)), _FEWEST_DRAWS), _MOST_DRAWS)
    draw = partial(equations.null_vectors, np.random.default_rng(0))
    return overlap.completed(lambda count: _slopes_last(draw(count), basis), most)
