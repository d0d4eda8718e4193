"""Fit a model to data in one call."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack

from streamreg.api.options import FitOptions, check_options, open_runner, specify
from streamreg.api.result import Result, result_of, results_of
from streamreg.api.statistics import Statistics, hold
from streamreg.errors import StreamregError

if TYPE_CHECKING:
    from streamreg.api.grouped import GroupedResult


def ols(formula: str | None = None, data: Any = None, **options: Unpack[FitOptions]) -> Result:
    """Fit a linear model by least squares, in one pass over the data.

    Args:
        formula: Such as ``"tip ~ fare + np.log(dist) + C(vendor)"``. Or give `target`,
            `features` and `intercept` instead.
        data: A file, folder, glob or URL, a table or frame, or an iterable of them.
        weights: A column of precision weights.
        frequency: A column that says how often each row is repeated.
        filter: A condition for rows, such as ``"fare > 0 and vendor != 'DDS'"``.
        cov_type: ``"nonrobust"``, ``"HC0"`` to ``"HC3"``, or ``"HAC"`` with `time` and `maxlags`.
        cluster: One or two columns by which to cluster the errors.
        scheduler: ``"threads"``, ``"processes"``, ``"sync"``, a Dask client or its address.
        progress: Whether long runs show a bar. By default they do in a terminal or notebook.
        storage_options: Settings for the fsspec file system of a URL.

    Raises:
        StreamregError: For any input that cannot be used, with the cause and the remedy.
    """
    return result_of(first_pass(formula, data, options, grouped=False), None, {})


def ols_many(
    formula: str | None = None, data: Any = None, **options: Unpack[FitOptions]
) -> dict[str, Result]:
    """Like `ols`, for each response of a formula such as ``y1 + y2 ~ x``, on the same rows."""
    return results_of(first_pass(formula, data, options, grouped=False), None, {})


def ols_by(
    formula: str | None = None, data: Any = None, **options: Unpack[FitOptions]
) -> "GroupedResult":
    """Like `ols`, for each group of rows that share their values of the columns `by`."""
    from streamreg.api.grouped import grouped_result

    return grouped_result(first_pass(formula, data, options, grouped=True))


def first_pass(
    formula: str | None, data: Any, options: Mapping[str, Any], grouped: bool
) -> Statistics:
    check_options(options, FitOptions)
    definition, method = specify(formula, options)
    if grouped != bool(definition.by):
        raise StreamregError("One fit for each group takes ols_by, with by naming the columns.")
    if definition.folds is not None:
        raise StreamregError(
            "folds serve to cross-validate a penalty, and this fit has none. Leave them out, or "
            "give them to ridge, lasso, elastic_net, an accumulator or a saved model."
        )
    return hold(definition, method, open_runner(data, options))
