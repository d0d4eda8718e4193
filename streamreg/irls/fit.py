"""Fit a generalised linear model: start, step until converged, and set separated rows aside."""

from collections.abc import Sequence

from streamreg.design.design import Design
from streamreg.errors import StreamregError, TemporaryError
from streamreg.irls.estimate import GLMEstimate, Separation
from streamreg.irls.likelihood import Likelihood
from streamreg.irls.linear import Linear, Point
from streamreg.irls.newton import Newton
from streamreg.irls.separation import Moved, Undetermined, refusal, undetermined
from streamreg.irls.start import find_start
from streamreg.irls.steps import Steps
from streamreg.irls.working import Guess, Separated
from streamreg.passes import Runner
from streamreg.passes.local import keeping_processes

#: A step that moves every row this far towards its response shows a complete separation.
_CLEAR = 1e-3


@keeping_processes()
def fit_glm(
    design: Design, runner: Runner, earlier: Point | None = None, drops_singletons: bool = False
) -> GLMEstimate:
    """Maximise the likelihood. `earlier` is a fit of the same design, to any rows."""
    start = find_start(design, runner, earlier)
    if design.formula.absorbed:
        from streamreg.irls.effects.steps import (
            AbsorbedSteps,  # SciPy's solvers are slow to import.
        )

        steps: Steps = AbsorbedSteps(design, runner, drops_singletons)
    else:
        steps = Steps(design, runner)
    whole = search = _begun(steps, start.point, start.constant, None, ())
    while not search.has_converged:
        search.advance()
        moved = Moved.by(search.previous, search.point, search.found.move)
        if separated := moved or search.faint_rows:
            search = _without(separated, search, whole)
    return _estimate(search if search is whole else _readmitting(search, whole), whole)


def _begun(
    steps: Steps,
    start: Point | Guess,
    constant: float,
    whole: Newton | None,
    separated: Sequence[Separated],
) -> Newton:
    """The search from a start, unless that fits worse than a constant, as on an extreme value."""
    search = Newton(steps.anew(whole.first if whole else None), start, constant, separated)
    responses, family = search.responses, steps.design.family
    if (
        not whole
        and responses.lowest == responses.highest
        and responses.lowest in (0, family.limits[1])
    ):
        raise StreamregError(
            f"The response {search.fit.response_name!r} is {responses.lowest:g} in every row, so "
            "no coefficient has a finite estimate. Check the filter and the response's coding."
        )
    if isinstance(start, Guess) or search.found.deviance <= 1.1 * search.null_deviance:
        return search
    constant = responses.typical(family)
    steps = search.steps.anew(whole.first if whole else None)
    return Newton(steps, Guess(constant), constant, separated)


def _without(separated: Separated, search: Newton, whole: Newton) -> Newton:
    steps, parts = search.steps.anew(whole.first), [*search.separated, separated]
    if search.found.move.against > -_CLEAR:
        try:
            return Newton(steps, Linear.fitted(search.fit), search.constant, parts)
        except TemporaryError:
            raise
        except StreamregError:  # Too few rows are left.
            pass
    raise refusal(whole.first, whole.first_state, search.fit.params)


def _readmitting(rest: Newton, whole: Newton) -> Newton:
    """The fit with those rows back that were set aside only for their extreme values."""
    undetermined = Undetermined.of(rest.separated, whole.first, rest.first, rest.first_state)
    search = _begun(rest.steps, Linear.fitted(rest.fit), rest.constant, whole, [undetermined])
    if search.fit.nobs == rest.fit.nobs or search.first.rank > rest.first.rank:
        rest.steps.passes = search.steps.passes
        return rest
    while not search.has_converged:
        search.advance()
    return search


def _estimate(search: Newton, whole: Newton) -> GLMEstimate:
    fit, found, responses = search.fit, search.found, search.responses
    if fit.rank < search.first.rank:
        raise StreamregError(
            "The fit did not converge: the fitted means are so extreme that terms became "
            "collinear. Look for extreme values, and for terms that nearly decide the response."
        )
    pearson = found.pearson if search.steps.design.family.information else fit.measures.ssr
    likelihood = Likelihood(
        found.deviance,
        search.null_deviance,
        pearson,
        responses.saturated_at(pearson / fit.df_resid),
        search.steps.passes,
        responses.is_whole or responses.is_whole_weighted,
    )
    separation = None
    if fit.nobs < whole.fit.nobs:
        names = undetermined(whole.first, search.first, search.first_state)
        separation = Separation(whole.first_state, names, search.separated)
    return GLMEstimate.of(fit, likelihood, found.state, found.expected, separation)
