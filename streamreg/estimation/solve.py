"""From a state to the estimates that its formula asks for."""

from collections.abc import Sequence

from streamreg.design.coding import code_columns
from streamreg.design.contrasts import Block
from streamreg.design.design import Design
from streamreg.estimation.estimate import Estimate, regress
from streamreg.estimation.gram import gram_of
from streamreg.statistics.state import State


def solve(design: Design, state: State, blocks: Sequence[Block] | None = None) -> list[Estimate]:
    """One estimate for each response, over all groups and folds together."""
    coding = code_columns(design, state, blocks)
    gram = gram_of(coding, state).pooled()
    effects = None
    if design.formula.absorbed:
        from streamreg.estimation.effects import absorb  # SciPy's solvers are slow to import.

        effects = absorb(coding, gram, state)
    if len(coding.having("endogenous")):
        from streamreg.estimation.instruments import two_stage

        return two_stage(coding, gram, state, effects)
    regressors, responses = coding.having("regressor"), coding.having("response")
    return regress(coding, gram, state, regressors, responses, effects)
