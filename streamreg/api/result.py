"""A least-squares fit, with all that can be done with it.

What tests, checks or draws is imported on use, so that a plain fit does not wait for it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from streamreg.api.attributes import Forwarded
from streamreg.api.base_result import BaseResult
from streamreg.api.hypotheses import Anova
from streamreg.api.statistics import Statistics
from streamreg.errors import StreamregError, warn
from streamreg.estimation.covariance import Method
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.least_squares import LeastSquares
from streamreg.presentation.fit import least_squares_facts

if TYPE_CHECKING:
    from streamreg.api.diagnostics import Diagnostics
    from streamreg.api.inspection import LeastSquaresInspection
    from streamreg.api.iv_tests import IVTests
    from streamreg.api.wild_bootstrap import WildBootstrap
    from streamreg.postfit.covariances.by_cluster import ByCluster


@dataclass(frozen=True, eq=False, repr=False)
class Result(BaseResult):
    """A fitted model, from `ols`, an `Accumulator` or a saved `Model`. It never changes.

    Attributes have statsmodels' names and meanings, and labelled values are pandas objects.
    Tests, ANOVA and sub-models need no rows. Diagnostics, plots of residuals and robust
    covariances read the rows again, and predictions read the rows that they are given.
    """

    scale = Forwarded[float]("The estimate of the noise's variance.")
    ssr = Forwarded[float]("The residual sum of squares.")
    ess = Forwarded[float]("The explained sum of squares.")
    centered_tss = Forwarded[float]("The response's sum of squares about its mean.")
    uncentered_tss = Forwarded[float]("The response's sum of squares.")
    rsquared = Forwarded[float]("R², which is centred if the model spans a constant.")
    rsquared_adj = Forwarded[float]("R², adjusted for the degrees of freedom.")
    rsquared_within = Forwarded[float]("The share explained of what absorbed effects leave.")
    llf = Forwarded[float]("The Gaussian log-likelihood.")
    aic = Forwarded[float]("Akaike's information criterion.")
    bic = Forwarded[float]("The Bayesian information criterion.")

    @property
    def fvalue(self) -> float:
        """The F statistic of all terms but the constant."""
        warn(self._overall_caveats)
        return self._overall_test.fvalue

    @property
    def f_pvalue(self) -> float:
        """The p-value of `fvalue`."""
        warn(self._overall_caveats)
        return self._overall_test.pvalue

    @property
    def first_stage_f(self) -> dict[str, float]:
        """For each endogenous term, the F statistic of its instruments, given the others."""
        return self._estimate.extras(self._covariance).get("first_stage_f", {})

    def submodel(self, formula: str) -> Result:
        """The fit of some of this model's terms, to the same rows, from the same statistics."""
        return Result.of(
            self._statistics, self._statistics.estimate(formula), self._covariance.method
        )

    def wild_bootstrap(
        self, hypothesis: str, reps: int = 9999, seed: int = 0, distribution: str = "rademacher"
    ) -> WildBootstrap:
        """Test one restriction by the wild cluster bootstrap, which needs few clusters.

        The first call reads the rows twice, unless the model keeps sums by cluster.
        `distribution` is ``"rademacher"`` or ``"webb"``.
        """
        from streamreg.api.wild_bootstrap import WildBootstrap
        from streamreg.postfit.wild_bootstrap import Draws

        draws, fit = Draws(reps, seed, distribution), self._least_squares
        return WildBootstrap.of(hypothesis, draws, fit, self._covariance, lambda: self._by_cluster)

    def iv_tests(self) -> IVTests:
        """Whether the instruments agree, are needed and are strong, under the fit's covariance."""
        from streamreg.api.iv_tests import IVTests

        return IVTests.of(self._statistics, self._estimate, self._covariance, self._gram)

    def anova(self, typ: int = 1) -> Anova:
        """Test each term after those before it (1), or after all that do not contain it (2)."""
        return Anova.of(self._least_squares, self._covariance, self._gram, typ)

    def diagnostics(self) -> Diagnostics:
        """Check the five assumptions and find the most influential rows, in one more pass."""
        return self._inspection.diagnostics()

    @property
    def _facts(self) -> list[tuple[str, str]]:
        return least_squares_facts(self._estimate, self._overall_test)

    @property
    def _measures(self) -> dict[str, Any]:
        return self._estimate.goodness_of_fit | {"fvalue": self.fvalue, "f_pvalue": self.f_pvalue}

    @cached_property
    def _by_cluster(self) -> ByCluster:
        from streamreg.postfit.covariances.kept import kept_by_cluster
        from streamreg.postfit.covariances.robust import by_cluster

        statistics, method = self._statistics, self._covariance.method
        return kept_by_cluster(self._estimate, method, statistics.state.robust) or by_cluster(
            self._estimate, method, statistics.reread("The wild bootstrap")
        )

    @cached_property
    def _inspection(self) -> LeastSquaresInspection:
        from streamreg.api.inspection import LeastSquaresInspection

        fit = self._least_squares
        return LeastSquaresInspection(self._statistics, fit, self._covariance, self._gram)

    @property
    def _least_squares(self) -> LeastSquares:
        if not isinstance(self._estimate, LeastSquares):
            raise StreamregError(f"This needs least squares, not {self._estimate.estimator}.")
        return self._estimate


def results_of(
    statistics: Statistics, formula: str | None, options: Mapping[str, Any]
) -> dict[str, Result]:
    """The result for each response of a model, or of its sub-model `formula`."""
    statistics = statistics.solvable(options)
    method, estimates = statistics.method_for(options), statistics.estimates(formula)
    return {estimate.response_name: _result(statistics, estimate, method) for estimate in estimates}


def result_of(statistics: Statistics, formula: str | None, options: Mapping[str, Any]) -> Result:
    statistics = statistics.solvable(options)
    return _result(statistics, statistics.estimate(formula), statistics.method_for(options))


def _result(statistics: Statistics, estimate: Estimate, method: Method) -> Any:
    """Only its file tells that a saved model has a family, so callers are typed for the usual."""
    if not statistics.fit:
        return Result.of(statistics, estimate, method)
    from streamreg.api.glm_result import GLMResult

    return GLMResult.of(statistics, estimate, method)
