"""Newton's method on the deviance, a pass for each step.

Every rule here is about changes in η, which has no units.
"""

from collections.abc import Callable

import numpy as np

from streamreg.design.coding import Coding
from streamreg.design.design import Design
from streamreg.errors import StreamregError
from streamreg.estimation.gram import gram_of
from streamreg.estimation.solve import solve, solve_coded
from streamreg.irls.estimate import GLMEstimate, Likelihood
from streamreg.irls.job import Reweigh, Sums
from streamreg.irls.linear import Linear
from streamreg.irls.working import Guess, Working
from streamreg.passes import Runner

MAX_PASSES = 100


def fit_glm(design: Design, runner: Runner, start: GLMEstimate | None = None) -> GLMEstimate:
    """Maximise the likelihood. `start` is an earlier fit of the same design, to any rows."""
    run: Callable[[Reweigh], Sums] = runner.run
    first = run(Reweigh(design, Working(start.linear if start else Guess(0.0)), None, 0.0, True))
    fit = solve(design, first.state)[0]
    coding: Coding = fit.coding
    point, step, base = Linear.fitted(fit), None, None
    family, census = design.family, first.census
    constant = float(family.linear(np.array(census.response / census.weight)))
    for passes in range(2, MAX_PASSES):
        found = run(Reweigh(design, Working(point), step, constant))
        constant += found.null.score / found.null.curvature
        if base and step and max(found.move) > 0.1 and not found.deviance <= base:
            point, step = point.plus(step, -0.5), step.plus(step, -0.5)
            continue
        fit = solve_coded(coding, gram_of(coding, found.state).pooled(), found.state)[0]
        if step and max(found.move) < 1e-4:
            pearson = found.pearson if family.information else fit.measures.ssr
            saturated = census.saturated_at(pearson / fit.df_resid)
            is_whole = census.is_whole or census.is_whole_weighted
            likelihood = Likelihood(
                found.deviance, found.null.deviance, pearson, saturated, passes, is_whole
            )
            return GLMEstimate.of(fit, likelihood, found.state, found.expected)
        step = Linear.fitted(fit).plus(point, -1)
        point, base = Linear.fitted(fit), found.deviance
    raise StreamregError(f"The fit did not converge in {MAX_PASSES} passes.")
