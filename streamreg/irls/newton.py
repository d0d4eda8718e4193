"""Newton's method on the deviance, a pass for each step.

Every rule here is about changes in η, which has no units.
"""

import numpy as np

from streamreg.design.design import Design
from streamreg.errors import StreamregError
from streamreg.irls.estimate import GLMEstimate, Likelihood
from streamreg.irls.job import Reweigh
from streamreg.irls.linear import Linear
from streamreg.irls.steps import Steps
from streamreg.irls.working import Guess, Working
from streamreg.passes import Runner

MAX_PASSES = 100


def fit_glm(
    design: Design, runner: Runner, start: GLMEstimate | None = None, drops_singletons: bool = False
) -> GLMEstimate:
    """Maximise the likelihood. `start` is an earlier fit of the same design, to any rows."""
    if design.formula.absorbed:
        from streamreg.irls.absorbed import AbsorbedSteps  # SciPy's solvers are slow to import.

        steps: Steps = AbsorbedSteps(design, runner, drops_singletons)
    else:
        steps = Steps(design, runner)
    return maximise(steps, start.linear if start else steps.start())


def maximise(steps: Steps, start: Linear | Guess) -> GLMEstimate:
    design = steps.design
    first = steps.run(Reweigh(design, Working(start), takes_census=True))
    point, step, base = Linear.fitted(steps.solve(first.state)), None, None
    family, census = design.family, first.census
    constant = float(family.linear(np.array(census.response / census.weight)))
    while steps.passes < MAX_PASSES:
        found = steps.run(Reweigh(design, Working(point), step, constant))
        constant += found.null.score / found.null.curvature
        if base and step and max(found.move) > 0.1 and not found.deviance <= base:
            point, step = point.plus(step, -0.5), step.plus(step, -0.5)
            continue
        fit = steps.solve(found.state)
        if step and max(found.move) < 1e-4:
            pearson = found.pearson if family.information else fit.measures.ssr
            saturated = census.saturated_at(pearson / fit.df_resid)
            is_whole = census.is_whole or census.is_whole_weighted
            likelihood = Likelihood(
                found.deviance, found.null.deviance, pearson, saturated, steps.passes, is_whole
            )
            return GLMEstimate.of(fit, likelihood, found.state, found.expected)
        step = Linear.fitted(fit).plus(point, -1)
        point, base = Linear.fitted(fit), found.deviance
    raise StreamregError(f"The fit did not converge in {MAX_PASSES} passes.")
