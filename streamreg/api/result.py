"""A fitted model. Attributes have statsmodels' names and meanings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar, Unpack

import numpy as np

from streamreg.api.options import ResultOptions, check_options, only
from streamreg.api.statistics import Statistics
from streamreg.api.uses import Uses
from streamreg.errors import StreamregError, listed
from streamreg.estimation import inference
from streamreg.estimation.covariance import Covariance, CovarianceOptions, Method, choose_method
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.solve import solve
from streamreg.presentation.fit import fit_as_dict, summarise_fit
from streamreg.presentation.shown import Shown
from streamreg.presentation.summary import Summary

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")


class _FromEstimate(Generic[T]):
    """An attribute that the result's estimate has under the same name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, result: Result | None, owner: type) -> T:
        return self if result is None else getattr(result.estimate, self._name)  # type: ignore[return-value]


@dataclass(frozen=True, eq=False, repr=False)
class Result(Uses, Shown):
    held: Statistics
    estimate: Estimate
    covariance: Covariance

    nobs = _FromEstimate[int]()
    df_model = _FromEstimate[int]()
    df_resid = _FromEstimate[int]()
    scale = _FromEstimate[float]()
    ssr = _FromEstimate[float]()
    ess = _FromEstimate[float]()
    centered_tss = _FromEstimate[float]()
    uncentered_tss = _FromEstimate[float]()
    rsquared = _FromEstimate[float]()
    rsquared_adj = _FromEstimate[float]()
    rsquared_within = _FromEstimate[float]()
    llf = _FromEstimate[float]()
    aic = _FromEstimate[float]()
    bic = _FromEstimate[float]()
    not_estimable = _FromEstimate[list[str]]()

    @property
    def params(self) -> pd.Series:
        """The coefficients, with NaN for those that are not estimable."""
        return self._named(self.estimate.params)

    @property
    def bse(self) -> pd.Series:
        return self._named(self._tests.errors)

    @property
    def tvalues(self) -> pd.Series:
        return self._named(self._tests.tvalues)

    @property
    def pvalues(self) -> pd.Series:
        return self._named(self._tests.pvalues)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Lower and upper confidence limits, in columns 0 and 1."""
        return self._named(self._tests.intervals(alpha))

    def cov_params(self) -> pd.DataFrame:
        return self._named(self.covariance.matrix(self.estimate), self.estimate.names)

    def to_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The table of coefficients."""
        t = self._tests
        table = np.column_stack([t.values, t.errors, t.tvalues, t.pvalues, t.intervals(alpha)])
        return self._named(table, ["params", "bse", "tvalues", "pvalues", "ci_lower", "ci_upper"])

    @property
    def fvalue(self) -> float:
        return inference.overall_test(self.estimate, self.covariance).fvalue

    @property
    def f_pvalue(self) -> float:
        return inference.overall_test(self.estimate, self.covariance).pvalue

    @property
    def cov_type(self) -> str:
        return self.covariance.method.cov_type

    @property
    def n_missing(self) -> int:
        """How many rows were left out for a missing value."""
        return self.held.state.incomplete

    @property
    def missing(self) -> dict[str, int]:
        """How many of those lack each column."""
        return dict(self.held.state.missing)

    @property
    def first_stage_f(self) -> dict[str, float]:
        """For each endogenous term, the F statistic of its instruments."""
        tests = inference.first_stage_tests(self.estimate, self.covariance)
        stages = zip(self.estimate.first_stages, tests, strict=True)
        return {stage.response_name: test.fvalue for stage, test in stages}

    def fixef(self) -> dict[str, pd.Series]:
        """The absorbed effects, by level."""
        if self.estimate.effects is None:
            raise StreamregError("The model absorbs no effects. Name them after |: 'y ~ x | firm'.")
        return self.estimate.effects.by_level(self.estimate)

    def get_robustcov_results(
        self, kind: str | None = None, /, **options: Unpack[ResultOptions]
    ) -> Result:
        """The same coefficients under another covariance: HC1, unless one is named."""
        check_options(options, ResultOptions)
        named = options.get("cov_type")
        if kind and named:
            raise StreamregError(f"Name one covariance, not both {kind!r} and {named!r}.")
        kind = kind or named or (None if options.get("cluster") else "HC1")
        method = choose_method(**only(options, CovarianceOptions) | {"cov_type": kind})
        held = self.held.running(options)
        return Result(held, self.estimate, held.covariance(self.estimate, method))

    def submodel(self, formula: str) -> Result:
        """The fit of some of this model's terms, to the same rows, from the same statistics."""
        estimate = _only(_estimates(self.held, formula))
        return Result(self.held, estimate, self.held.covariance(estimate, self.covariance.method))

    def summary(self, alpha: float = 0.05) -> Summary:
        return summarise_fit(self.estimate, self.covariance, self.held.state, alpha)

    def to_dict(self) -> dict[str, Any]:
        """The attributes by name, in Python's own types."""
        return fit_as_dict(self.estimate, self.covariance, self.held.state)

    @cached_property
    def _tests(self) -> inference.TTests:
        return inference.coefficient_tests(self.estimate, self.covariance)

    def _named(self, values: np.ndarray, columns: Sequence[str] | None = None) -> Any:
        import pandas as pd

        if values.ndim == 1:
            return pd.Series(values, self.estimate.names, copy=True)
        return pd.DataFrame(values, self.estimate.names, columns)


def results_of(
    held: Statistics, formula: str | None, options: Mapping[str, Any]
) -> dict[str, Result]:
    """The result for each response of a model, or of its sub-model `formula`."""
    method = _method(held, options)
    return {
        estimate.response_name: Result(held, estimate, held.covariance(estimate, method))
        for estimate in _estimates(held, formula)
    }


def result_of(held: Statistics, formula: str | None, options: Mapping[str, Any]) -> Result:
    estimate = _only(_estimates(held, formula))
    return Result(held, estimate, held.covariance(estimate, _method(held, options)))


def _method(held: Statistics, options: Mapping[str, Any]) -> Method:
    given = only(options, CovarianceOptions)
    return choose_method(**given) if any(v is not None for v in given.values()) else held.method


def _estimates(held: Statistics, formula: str | None) -> list[Estimate]:
    if formula is None:
        return solve(held.design, held.state)
    from streamreg.design.submodel import submodel_blocks

    return solve(held.design, held.state, submodel_blocks(held.design, formula))


def _only(estimates: list[Estimate]) -> Estimate:
    if len(estimates) > 1:
        raise StreamregError(
            f"The formula has several responses: {listed(e.response_name for e in estimates)}. "
            "Use ols_many() or results() for a fit of each, or I(a + b) for their sum."
        )
    return estimates[0]
