"""A fit from the few states that determine it, which is how a saved model keeps one."""

from dataclasses import replace

from streamreg.design.design import Design
from streamreg.estimation.solve import solve
from streamreg.irls.estimate import GLMEstimate, Separation
from streamreg.irls.job import Reweigh
from streamreg.irls.likelihood import Likelihood
from streamreg.irls.separation import undetermined
from streamreg.irls.steps import first_solve
from streamreg.irls.working import Working
from streamreg.passes import Runner
from streamreg.statistics.state import State


def restored(
    design: Design, likelihood: Likelihood, last: State, expected: State, whole: State
) -> GLMEstimate:
    """From the states of `GLMEstimate`, and that of its `Separation` or else an empty one."""
    before = solve(design, whole)[0] if whole.nobs else None
    fit = first_solve(design, last, before)
    separation = Separation(whole, undetermined(before, fit, last)) if before else None
    return GLMEstimate.of(fit, likelihood, last, expected, separation)


def restorable(fit: GLMEstimate, runner: Runner) -> GLMEstimate:
    """The fit as `restored` will give it, but still able to tell the rows that it left out."""
    design, state, separation = fit.coding.design, fit.state, fit.separation
    if fit.effects:  # Steps with absorbed effects keep no state.
        working = Working(fit.linear, separation.rows if separation else ())
        state = runner.run(Reweigh(design, working)).state
    whole = separation.whole if separation else State()
    return replace(
        restored(design, fit.likelihood, state, fit.expected, whole), separation=separation
    )
