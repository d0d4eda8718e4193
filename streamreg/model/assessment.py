"""What new rows did to a fit, from their statistics alone."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import isfinite, sqrt

import numpy as np

from streamreg.errors import listed
from streamreg.estimation.least_squares import LeastSquares
from streamreg.model.changes import Changes, Prediction
from streamreg.statistics.moments import Moments
from streamreg.statistics.state import State
from streamreg.store.records import Part, Step

#: Rows fit far worse if their errors are this many times the earlier ones.
_FAR_WORSE = 3
#: Fewer rows than this must be worse still, and fewer degrees of freedom are no yardstick.
_FEW = 10


@dataclass(frozen=True)
class _Errors:
    """The squared errors with which one response's previous fit predicts some rows."""

    response: str
    squares: float
    rows: int
    #: The previous fit's residual variance and its degrees of freedom.
    scale: float
    df: int
    #: How much of `squares` could be rounding.
    rounding: float

    @property
    def prediction(self) -> Prediction:
        return Prediction(sqrt(max(self.squares, 0) / self.rows), sqrt(self.scale))

    @property
    def is_far_worse(self) -> bool:
        allowed = _FAR_WORSE**2 * self.scale * max(self.rows, _FEW) + self.rounding
        return self.df >= _FEW and self.squares > allowed


def shifts(
    last: Step, params: Mapping[str, float], errors: Mapping[str, float]
) -> dict[str, float]:
    """How far each coefficient has moved since the last step, in its standard errors."""
    return {
        name: (value - earlier) / errors[name]
        for name, value in params.items()
        if (earlier := last.params.get(name)) is not None and isfinite(value) and errors[name] > 0
    }


def assess(
    changes: Changes,
    new: Iterable[tuple[Part, State]],
    previous: Sequence[LeastSquares],
    last: Step,
    fits: Sequence[LeastSquares],
) -> Changes:
    """Add to `changes` what some new parts brought.

    Args:
        previous: The fits before the change, or none if they cannot predict from statistics.
        last: The model before the change.
        fits: The fits after it.
    """
    added = left_out = 0
    empty: dict[str, Mapping[str, int]] = {}
    predicted: list[tuple[Part, list[_Errors]]] = []
    for part, state in new:
        added, left_out = added + state.nobs, left_out + state.incomplete
        if state.moments:
            predicted.append((part, _predict(previous, state.moments, state.nobs)))
        else:
            empty[part.name] = state.missing
    worse = [(repr(p.name), x) for p, errors in predicted for x in errors if x.is_far_worse]
    whole = []
    if predicted and all(errors for _, errors in predicted):
        whole = list(map(_pooled, zip(*(errors for _, errors in predicted), strict=True)))
    elif fits and fits[0].nobs == last.nobs + added and not fits[0].decay:
        whole = _growth(last, fits)
        name = listed((part.name for part, _ in predicted), most=3)
        worse = worse or [(name, errors) for errors in whole if errors.is_far_worse]
    notices = [
        *([_empty_notice(empty)] if empty else []),
        *([_worse_notice(worse)] if worse else []),
    ]
    return replace(
        changes,
        rows_added=added,
        rows_left_out=left_out,
        predictions={errors.response: errors.prediction for errors in whole},
        notices=[*changes.notices, *notices],
    )


def _predict(fits: Sequence[LeastSquares], moments: Moments, rows: int) -> list[_Errors]:
    """The errors of some fits on other rows, unless those have levels that the fits lack."""
    if not fits or any(
        not set(levels.tolist()).issuperset(moments.levels(factor).tolist())
        for factor, levels in fits[0].coding.levels.items()
    ):
        return []
    products = fits[0].coding.placement.products(moments)[0].sum(axis=(0, 1))
    norms = np.sqrt(np.abs(np.diagonal(products)))
    return [
        _Errors(
            fit.response_name,
            float(fit.residual @ products @ fit.residual),
            rows,
            fit.scale,
            fit.df_resid,
            1e-14 * float(np.abs(fit.residual) @ norms) ** 2,
        )
        for fit in fits
    ]


def _pooled(errors: Sequence[_Errors]) -> _Errors:
    squares, rows = sum(x.squares for x in errors), sum(x.rows for x in errors)
    return replace(errors[0], squares=squares, rows=rows)


def _growth(last: Step, fits: Sequence[LeastSquares]) -> list[_Errors]:
    """The errors of rows with new levels or effects, as in Chow's (1960) test of a forecast.

    They are what the rows add to the residual sum of squares, and to its degrees of freedom.
    """
    return [
        _Errors(
            fit.response_name,
            fit.measures.ssr - earlier,
            fit.df_resid - last.df_resid,
            earlier / last.df_resid,
            last.df_resid,
            1e-14 * fit.magnitude**2,
        )
        for fit in fits
        # Two-stage least squares does not minimise that sum.
        if not fit.auxiliary
        and (earlier := last.ssr.get(fit.response_name)) is not None
        and fit.df_resid > last.df_resid > 0
    ]


def _empty_notice(empty: Mapping[str, Mapping[str, int]]) -> str:
    missing = {name for counts in empty.values() for name in counts}
    cause = f"values of {listed(sorted(missing))} are missing" if missing else "none is usable"
    return f"No rows came from {listed(empty, most=3)}: {cause}."


def _worse_notice(worse: Sequence[tuple[str, _Errors]]) -> str:
    name, errors = max(worse, key=lambda entry: entry[1].squares / entry[1].rows)
    rmse, previous = errors.prediction.rmse, errors.prediction.previous_rmse
    others = len({name for name, _ in worse}) - 1
    return (
        f"The rows of {name} fit far worse than the earlier ones: the previous fit misses "
        f"{errors.response!r} by {rmse:.4g}, against {previous:.4g} (root mean squares). "
        + (f"So do those of {others:,} more. " if others else "")
        + "Check their units and coding, and remove them if they are wrong."
    )
