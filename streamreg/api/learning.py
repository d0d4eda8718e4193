"""The passes that come before a fit, for what its transforms cannot learn from the state."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamreg.design.design import Design
from streamreg.design.expression import Expression
from streamreg.design.quantiles import quantiles
from streamreg.design.transform_options import Spline
from streamreg.design.transforms.learned import Learned, Use
from streamreg.design.transforms.splines import Knots
from streamreg.design.values import DistinctValues, SumPowers, Values
from streamreg.errors import StreamregError
from streamreg.estimation.standardising import exact_products, polynomials
from streamreg.passes import Runner
from streamreg.passes.sampling import first_rows
from streamreg.sources.streams import openings


def learn(design: Design, runner: Runner, is_growing: bool) -> Design:
    """A design that can be summed. It `is_growing` if more rows may come than the runner's."""
    if (term := design.unexpandable) and is_growing:
        raise StreamregError(
            f"{term!r} cannot follow new rows, as only sums and products of center, scale and poly "
            "can. Give the numbers yourself, as in I((x - 12.5) / 3.2)."
        )
    learned = Learned(
        _shifts(design, runner), _knots(design, runner, design.splines), {}, is_growing
    )
    design = replace(design, learned=learned)
    if design.following and not is_growing and (term or design.definition.family):
        return _standardised(
            design, _repeatable(runner, term or design.following[0].transform.name)
        )
    return design


def _repeatable(runner: Runner, name: str) -> Runner:
    if not runner.source.repeatable:
        raise StreamregError(
            f"{name!r} needs an earlier pass over the rows, and a stream has only one. Give the "
            "numbers yourself, such as a spline's knots with lower_bound and upper_bound."
        )
    return runner


def _named(uses: Sequence[Use]) -> list[tuple[str, Expression]]:
    return [(use.transform.name, use.subject) for use in uses]


def _shifts(design: Design, runner: Runner) -> dict[Expression, float]:
    """Medians of the first usable rows. As values of the data, they keep whole numbers exact."""
    subjects, values = (
        [use.subject for use in design.following],
        Values(design, _named(design.following)),
    )
    for source in openings(runner.source) if subjects else ():
        part = replace(runner, source=source)
        sample = list(map(values, first_rows(part, design.request)))
        columns = [np.concatenate([x for x, _ in each]) for each in zip(*sample, strict=True)]
        if not (columns and len(columns[0])):  # The usable rows may lie deeper.
            columns = quantiles(part.run, design.long_request, values, [[0.5]] * len(subjects))
        if not np.isnan(medians := [np.quantile(x, 0.5, method="lower") for x in columns]).any():
            return dict(zip(subjects, map(float, medians), strict=True))
    return dict.fromkeys(subjects, 0.0)


def _standardised(design: Design, runner: Runner) -> Design:
    uses, found = design.following, {}
    shifts, degrees = zip(
        *((design.learned.shifts[use.subject], use.transform.degree) for use in uses), strict=True
    )
    sums = runner.run(SumPowers(Values(design, _named(uses)), shifts, degrees))
    for use, moments in zip(uses, sums, strict=True):
        if moments is None:  # The fit will say that it has no rows.
            return design
        found[use] = polynomials(
            design, use, exact_products(moments, (), range(len(moments.origin)))
        )
    return replace(design, learned=replace(design.learned, polynomials=found))


def _knots(design: Design, runner: Runner, splines: dict[Use, Spline]) -> dict[Use, Knots]:
    """B-splines take quantiles of the rows, and natural splines those of the distinct values."""
    lacking = [
        use
        for use, s in splines.items()
        if isinstance(s.knots, int) or None in (s.lower_bound, s.upper_bound)
    ]
    found = {use: np.full(2, np.nan) for use in splines}
    if lacking:
        runner = _repeatable(runner, lacking[0].transform.name)
        found |= _quantiles(design, runner, {use: splines[use] for use in lacking})
    knots = {use: _placed(spline, found[use], use in lacking) for use, spline in splines.items()}
    centred = [use for use, spline in splines.items() if spline.is_centred]
    return knots | {use: _with_means(design, runner, use, knots[use]) for use in centred}


def _quantiles(design: Design, runner: Runner, splines: dict[Use, Spline]) -> dict[Use, np.ndarray]:
    """The least value, those at the inner knots that are to be placed, and the greatest."""

    def values(uses: Sequence[Use]) -> Values:
        return Values(design, _named(uses), [_limits(splines[use]) for use in uses])

    def shares(spline: Spline) -> list[float]:
        return np.linspace(
            0, 1, (spline.knots if isinstance(spline.knots, int) else 0) + 2
        ).tolist()

    wanted = [[0.0, 1.0] if spline.is_natural else shares(spline) for spline in splines.values()]
    places = quantiles(runner.run, design.long_request, values([*splines]), wanted)
    found = dict(zip(splines, places, strict=True))
    if natural := [u for u, s in splines.items() if s.is_natural and isinstance(s.knots, int)]:
        for use, hashes in zip(natural, runner.run(DistinctValues(values(natural))), strict=True):
            distinct = DistinctValues.unhashed(hashes) if len(hashes) else [np.nan]
            inner = np.quantile(distinct, shares(splines[use])[1:-1])
            found[use] = np.insert(found[use], 1, inner)
    return found


def _limits(spline: Spline) -> tuple[float, float]:
    """Of the values that place knots. formulaic counts all of them for extended B-splines."""
    if spline.extrapolation == "extend" and not spline.is_natural:
        return -np.inf, np.inf
    lower, upper = spline.lower_bound, spline.upper_bound
    return -np.inf if lower is None else lower, np.inf if upper is None else upper


def _placed(spline: Spline, found: np.ndarray, is_learned: bool) -> Knots:
    if is_learned and np.isnan(found[0]):  # Without rows any knots will do.
        return Knots(tuple(map(float, range(spline.inner_knots + 2))))
    inner = found[1:-1].tolist() if isinstance(spline.knots, int) else spline.knots
    lower = float(found[0] if spline.lower_bound is None else spline.lower_bound)
    upper = float(found[-1] if spline.upper_bound is None else spline.upper_bound)
    if not (knots := Knots((lower, *inner, upper))).suit(spline):
        raise StreamregError(
            f"The knots of {spline.name!r} must lie between two distinct bounds, which are "
            f"{lower:g} and {upper:g} here. Give other knots, or lower_bound and upper_bound."
        )
    return knots


def _with_means(design: Design, runner: Runner, use: Use, knots: Knots) -> Knots:
    assert isinstance(use.transform, Spline)
    # As in formulaic, rows beyond the bounds count in the means before they are set to zero.
    beyond = None if use.transform.extrapolation == "zero" else use.transform.extrapolation
    free = Use(use.subject, replace(use.transform, is_centred=False, extrapolation=beyond))
    count = len(knots.places)
    design = replace(design, learned=Learned(knots={free: knots}))
    values = Values(design, [(use.transform.name, free.column(k)) for k in range(count)])
    sums = _repeatable(runner, use.transform.name).run(
        SumPowers(values, [0.0] * count, [1] * count)
    )
    grams = [
        exact_products(moments, (), [0, 1]) if moments else np.ones((2, 2)) for moments in sums
    ]
    return replace(knots, means=tuple(float(gram[0, 1] / gram[0, 0]) for gram in grams))
