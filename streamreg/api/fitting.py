"""Fit a model to data in one call."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack

from streamreg.api.first_pass import first_pass
from streamreg.api.keywords import keywords
from streamreg.api.options import FitOptions, GLMOptions, check_options, only
from streamreg.api.result import Result, result_of, results_of
from streamreg.api.statistics import Statistics
from streamreg.design.compatibility import Feature
from streamreg.design.definition import FamilyOptions, column_names
from streamreg.design.recency import RecencyOptions
from streamreg.errors import StreamregError
from streamreg.estimation.covariance import CovarianceOptions

if TYPE_CHECKING:
    from streamreg.api.glm_result import GLMResult
    from streamreg.api.grouped import GroupedResult

_RECENCY = RecencyOptions.__annotations__


@keywords(FitOptions, refused=["by", "folds", *_RECENCY])
def ols(formula: str | None = None, data: Any = None, **options: Unpack[FitOptions]) -> Result:
    """Fit a linear model by least squares, in one pass over the data.

    Args:
        formula: Such as ``"tip ~ fare + np.log(dist) + C(vendor)"``. Effects to absorb follow
            a bar, as in ``"y ~ x | firm + year"``. Endogenous terms and their instruments
            come last, as in ``"y ~ x | firm | price ~ cost"`` or ``"y ~ x | price ~ cost"``.
        data: A file, folder, glob or URL, a table or frame, or an iterable of them.
        target: The response, instead of a formula. Its terms are `features`, by default all
            other columns, and a constant unless `intercept` is False.
        weights: A column of precision weights.
        frequency: A column that says how often each row is repeated.
        filter: A condition for rows, such as ``"fare > 0 and vendor != 'DDS'"``.
        singletons: ``"drop"`` leaves out rows that are alone in a level of an absorbed effect.
        cov_type: ``"nonrobust"``, ``"HC0"`` to ``"HC3"``, ``"CRV3"`` with `cluster`, or
            ``"HAC"`` or ``"DK"`` with `time` and `maxlags`. In a panel, HAC also takes `unit`.
        cluster: Up to three ways to cluster the errors, each a column or such as ``"a^b"``.
        scheduler: ``"threads"``, ``"processes"``, ``"sync"``, a Dask client or its address.
        progress: Whether long runs show a bar. By default they do in a terminal or notebook.
        storage_options: Settings for the fsspec file system of a URL.

    Raises:
        StreamregError: For any input that cannot be used, with the cause and the remedy.
    """
    return result_of(single_call(formula, data, options, Feature.ONE_RESULT), None, {})


@keywords(FitOptions, refused=["by", "folds", *_RECENCY])
def ols_many(
    formula: str | None = None, data: Any = None, **options: Unpack[FitOptions]
) -> dict[str, Result]:
    """Like `ols`, for each response of a formula such as ``y1 + y2 ~ x``, on the same rows."""
    return results_of(single_call(formula, data, options), None, {})


@keywords(
    FitOptions, refused=["folds", "singletons", *_RECENCY, *CovarianceOptions.__annotations__]
)
def ols_by(
    formula: str | None = None, data: Any = None, **options: Unpack[FitOptions]
) -> GroupedResult:
    """Like `ols`, for each group of rows that share their values of the columns `by`."""
    from streamreg.api.grouped import grouped_result

    return grouped_result(single_call(formula, data, options, Feature.GROUPS))


@keywords(GLMOptions, refused=["by", "folds", *_RECENCY])
def glm(formula: str | None = None, data: Any = None, **options: Unpack[GLMOptions]) -> GLMResult:
    """Fit a generalised linear model by maximum likelihood, in a few passes over the data.

    Args:
        family: ``"binomial"``, ``"poisson"`` or ``"gamma"``.
        link: ``"logit"`` or ``"probit"`` for the binomial family. The others have ``"log"``.
        offset: A term whose coefficient is 1, such as ``"np.log(days)"``.

    The other arguments are those of `ols`.
    """
    from streamreg.api.glm import maximum_likelihood
    from streamreg.api.glm_result import GLMResult

    check_options(options, GLMOptions)
    statistics = maximum_likelihood(formula, data, options)
    return GLMResult.of(statistics, statistics.estimate(), statistics.method)


def any_call(
    formula: str | None, data: Any, options: Mapping[str, Any], *uses: Feature
) -> Statistics:
    """`single_call`, or the fit of a generalised linear model if `options` ask for one."""
    if not only(options, FamilyOptions):
        return single_call(formula, data, options, *uses)
    from streamreg.api.glm import maximum_likelihood

    return maximum_likelihood(formula, data, options)


def single_call(
    formula: str | None, data: Any, options: Mapping[str, Any], *uses: Feature
) -> Statistics:
    """The statistics for least squares, by group only if that is among the `uses`."""
    check_options(options, FitOptions)
    if (Feature.GROUPS in uses) != bool(column_names("by", options.get("by"))):
        raise StreamregError("One fit for each group takes ols_by, with by naming the columns.")
    return first_pass(formula, data, options, Feature.SINGLE_CALL, *uses)
