"""From a state to the estimates that its formula asks for. Only this chooses an estimator."""

from collections.abc import Sequence

from streamreg.design.coding import code_columns
from streamreg.design.contrasts import Block
from streamreg.design.design import Design
from streamreg.estimation.effects import Effects
from streamreg.estimation.gram import gram_of
from streamreg.estimation.instruments import two_stage
from streamreg.estimation.least_squares import LeastSquares, regress
from streamreg.statistics.state import State


def solve(
    design: Design, state: State, blocks: Sequence[Block] | None = None
) -> list[LeastSquares]:
    """One estimate for each response, over all groups and folds together."""
    coding = code_columns(design, state, blocks)
    gram, effects = gram_of(coding, state).pooled(), Effects(coding)
    if design.formula.absorbed:
        from streamreg.estimation.absorption import absorb  # SciPy's solvers are slow to import.

        effects = absorb(coding, gram, state)
    if len(coding.having("endogenous")):
        return two_stage(effects, gram, state)
    return regress(effects, gram, state, coding.having("regressor"), coding.having("response"))
