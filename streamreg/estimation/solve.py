"""From a state to the estimates that its formula asks for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamreg.design.coding import Coding, code_columns
from streamreg.design.contrasts import Block
from streamreg.design.design import Design
from streamreg.estimation.effects import Effects
from streamreg.estimation.gram import Gram, pooled_gram
from streamreg.estimation.instruments import two_stage
from streamreg.estimation.least_squares import LeastSquares, regress
from streamreg.estimation.references import references_last, with_baselines
from streamreg.statistics.state import State


def solve(
    design: Design, state: State, blocks: Sequence[Block] | None = None
) -> list[LeastSquares]:
    """One estimate for each response, over all groups and folds together."""
    coding = code_columns(design, state, blocks)
    gram = pooled_gram(coding, state)
    estimates = solve_coded(coding, gram, state)
    if not estimates[0].not_estimable:
        return estimates
    if (recoded := references_last(coding, estimates[0].effects.within(gram))) is not coding:
        coding, gram = recoded, pooled_gram(recoded, state)
        estimates = solve_coded(coding, gram, state)
    first = estimates[0]
    coding = with_baselines(coding, gram, first.columns[np.isnan(first.params)], first.aliases)
    return [replace(estimate, coding=coding) for estimate in estimates]


def solve_coded(coding: Coding, gram: Gram, state: State) -> list[LeastSquares]:
    """Like `solve`, with the columns as they are."""
    effects = Effects(coding)
    if coding.design.formula.absorbed:
        from streamreg.estimation.absorption import absorb  # SciPy's solvers are slow to import.

        effects = absorb(coding, gram, state)
    if len(coding.having("endogenous")):
        return two_stage(effects, gram, state)
    return regress(effects, gram, state, coding.having("regressor"), coding.having("response"))
