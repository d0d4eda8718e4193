"""Fit a generalised linear model: start, step until converged, and set separated rows aside."""

from streamreg.design.design import Design
from streamreg.errors import StreamregError, TemporaryError
from streamreg.irls.estimate import GLMEstimate, Separation
from streamreg.irls.likelihood import Likelihood
from streamreg.irls.linear import Linear, Point
from streamreg.irls.newton import Newton
from streamreg.irls.separation import refusal, separated_by, undetermined
from streamreg.irls.start import find_start
from streamreg.irls.steps import Steps
from streamreg.irls.working import Guess, Separated
from streamreg.passes import Runner

#: A step that moves every row this far towards its response shows a complete separation.
_CLEAR = 1e-3


def fit_glm(
    design: Design, runner: Runner, earlier: Point | None = None, drops_singletons: bool = False
) -> GLMEstimate:
    """Maximise the likelihood. `earlier` is a fit of the same design, to any rows."""
    start = find_start(design, runner, earlier)
    if design.formula.absorbed:
        from streamreg.irls.absorbed import AbsorbedSteps  # SciPy's solvers are slow to import.

        steps: Steps = AbsorbedSteps(design, runner, drops_singletons)
    else:
        steps = Steps(design, runner)
    whole = search = _begun(steps, start.point, start.constant)
    while not search.has_converged:
        search.advance()
        if separated := separated_by(search.previous, search.point, search.found.move):
            search = _without(separated, search, whole)
    if search is not whole and search.first.rank == whole.first.rank:
        whole = search = _with_all_rows(search, whole)
    return _estimate(search, whole)


def _begun(steps: Steps, start: Point | Guess, constant: float) -> Newton:
    """The search from a start, unless that fits worse than a constant, as on an extreme value."""
    search = Newton(steps, start, constant)
    census, family = search.census, steps.design.family
    if census.lowest == census.highest and census.lowest in (0, family.limits[1]):
        raise StreamregError(
            f"The response {search.fit.response_name!r} is {census.lowest:g} in every row, so no "
            "coefficient has a finite estimate. Check the filter and the response's coding."
        )
    if isinstance(start, Guess) or search.found.deviance <= 1.1 * search.null_deviance:
        return search
    constant = census.typical(family)
    return Newton(steps.anew(), Guess(constant), constant)


def _without(separated: Separated, search: Newton, whole: Newton) -> Newton:
    steps, parts = search.steps.anew(whole.first), [*search.separated, separated]
    if search.found.move.against > -_CLEAR:
        try:
            return Newton(steps, Linear.fitted(search.fit), search.constant, parts)
        except TemporaryError:
            raise
        except StreamregError:  # Too few rows are left.
            pass
    raise refusal(whole.first, whole.first_state, parts[0])


def _with_all_rows(rest: Newton, whole: Newton) -> Newton:
    """The `rest` determine everything, so the rows set aside only had extreme values."""
    search = Newton(rest.steps.anew(), Linear.fitted(rest.fit), rest.constant)
    if search.found.deviance > whole.found.deviance:
        whole.steps.passes, search = search.steps.passes, whole
    while not search.has_converged:
        search.advance()
    return search


def _estimate(search: Newton, whole: Newton) -> GLMEstimate:
    fit, found, census = search.fit, search.found, search.census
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
        census.saturated_at(pearson / fit.df_resid),
        search.steps.passes,
        census.is_whole or census.is_whole_weighted,
    )
    separation = None
    if search is not whole:
        names = undetermined(whole.first, search.first, search.first_state)
        separation = Separation(whole.first_state, names, search.separated)
    return GLMEstimate.of(fit, likelihood, found.state, found.expected, separation)
