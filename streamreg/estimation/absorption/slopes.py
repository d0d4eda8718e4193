"""The equations of effects of which one has varying slopes.

Each slope is one more column of D, which is its part of the level's orthogonal basis. So the
effect's block of DᵀD is still diagonal. Its levels come first, and then their slopes on each
variable in turn. A slope that does not exist has weight 1 and nothing else, and so comes out as 0.
"""

from dataclasses import replace

import numpy as np

from streamreg.design.coding import Coding, code_columns
from streamreg.design.contrasts import Block
from streamreg.errors import StreamregError
from streamreg.estimation.absorption.crossing import Crossing
from streamreg.estimation.absorption.equations import LevelEquations
from streamreg.estimation.absorption.levels import Levels
from streamreg.estimation.elimination import eliminate
from streamreg.estimation.gram import Gram, pooled_gram
from streamreg.estimation.slopes import Basis
from streamreg.statistics.state import State

#: Slopes fit rounding if they pass their column by this factor, and their error in all the rows
#: reaches this share of one row's value.
_MOST_CANCELLING, _LEAST_NOISE = 30.0, 0.03


def find_basis(levels: Levels, state: State) -> Basis:
    """A slope exists by the rule that makes a coefficient estimable, applied within its level."""
    design, moments, at = levels.design, levels.moments, levels.design.formula.sloped
    effect, variables = levels.effects[at], [slope.variable for slope in design.formula.slopes]
    blocks = [Block((x,), "regressor", ((x, False),)) for x in variables]
    coding = code_columns(replace(design, strict=False), state, blocks)
    # A coding has the constant last.
    pooled = pooled_gram(coding, state).take(np.roll(np.arange(len(coding.columns)), 1))
    numerics = np.array([0, *(design.numbers[x.expression] for x in variables)])
    pairs = moments.layout.locate(effect.key, numerics[:, None], numerics)
    cells = np.argsort(levels.in_cells(effect.key, effect))
    products = np.moveaxis(moments.tables[effect.key].sums[cells[:, None, None], pairs], 3, 1)
    squares = np.diagonal(products[:, 0], axis1=1, axis2=2)
    gram = replace(
        pooled,
        products=products,
        squares=squares,
        weights=np.broadcast_to(squares[:, :1], squares.shape),
        shift=moments.origin[numerics],
    )
    solved = eliminate(gram, len(numerics))
    exists = solved.independent.T
    return Basis(at, numerics, gram.shift, gram.rounding, solved.rows, exists, gram.noise)


def with_slope_noise(
    within: Gram, coding: Coding, basis: Basis, solution: np.ndarray, rows: int
) -> Gram:
    """Let rank decisions allow for the rounding of the slopes' variables.

    That rounding can also part a trend from other effects that hold it. The solve then fits the
    rounding itself, with slopes far larger than the column that they explain, and is refused.
    """
    solution = solution.reshape(*basis.exists.shape, -1)
    noise, squares = basis.noise_in(solution), within.squares[0]
    weights = np.diagonal(basis.rows[:, 0], axis1=1, axis2=2).T * basis.exists
    fitted = np.einsum("ki,kic,kic->c", weights[1:], solution[1:], solution[1:])
    cancels = fitted > _MOST_CANCELLING**2 * squares
    shows = noise**2 * rows > _LEAST_NOISE**2 * squares
    if (cancels & shows).any():
        names = ", ".join(repr(slope.variable.name) for slope in coding.design.formula.slopes)
        raise StreamregError(
            f"The slopes on {names} and the other effects hold the same trend but for the rounding "
            "of stored values, which would be fitted as if it were data. Put the slopes on an "
            "exact measure of time, such as the number of the period, or compute them in float64."
        )
    noise[coding.having("response")] = 0
    return replace(within, slope_noise=noise)


def sums_with_slopes(levels: Levels, basis: Basis) -> np.ndarray:
    """`Levels.sums` for the effect and its slopes."""
    effect = levels.effects[basis.effect]
    sums = np.stack([levels.sums(effect, numeric) for numeric in basis.numerics])
    basis.convert(sums, np.arange(effect.size, dtype=np.int32))
    return sums.reshape(-1, *sums.shape[2:])


def equations_with_slopes(levels: Levels, basis: Basis, plain: LevelEquations) -> LevelEquations:
    """From the `plain` equations of the same effects."""
    squares = np.diagonal(basis.rows, axis1=2, axis2=3).transpose(2, 0, 1)
    weights = list(plain.weights)
    weights[basis.effect] = np.where(basis.exists[:, :, None], squares, [1.0, 0.0]).reshape(-1, 2)
    crossings = [
        _crossing(levels, basis, c.b) if c.a == basis.effect else c for c in plain.crossings
    ]
    return LevelEquations(weights, crossings, plain)


def _crossing(levels: Levels, basis: Basis, other: int) -> Crossing:
    first, second = levels.effects[basis.effect], levels.effects[other]
    key, moments = tuple(sorted({*first.key, *second.key})), levels.moments
    rows, columns = levels.in_cells(key, first), levels.in_cells(key, second)
    stored = moments.tables[key].sums
    sums = np.stack([stored[:, at, None] for at in moments.layout.locate(key, 0, basis.numerics)])
    basis.convert(sums, rows)
    starts = first.size * np.arange(len(sums), dtype=np.int32)
    pairs = (starts[:, None] + rows).ravel(), np.tile(columns, len(sums))
    return Crossing.of_pairs(basis.effect, other, pairs, sums.reshape(-1, 2))
