"""The fit of a generalised linear model, with all that can be done with it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from streamreg.api.attributes import Forwarded
from streamreg.api.base_result import BaseResult
from streamreg.api.hypotheses import WaldTestResult
from streamreg.api.ratios import Ratios
from streamreg.errors import StreamregError, listed
from streamreg.irls.estimate import GLMEstimate
from streamreg.presentation.glm import glm_facts

if TYPE_CHECKING:
    from streamreg.api.glm_inspection import GLMInspection


@dataclass(frozen=True, eq=False, repr=False)
class GLMResult(BaseResult):
    """A generalised linear model, from `glm` or a saved `Model`. It never changes.

    Attributes have the names and meanings of statsmodels' GLM, and tests are by the normal and χ²
    laws. Robust covariances and the plot of calibration read the rows again, and predictions read
    the rows that they are given.
    """

    _estimate: GLMEstimate

    deviance = Forwarded[float]("Twice the log-likelihood lost to a perfect fit, at a scale of 1.")
    null_deviance = Forwarded[float]("The deviance of a constant and the offset alone.")
    pearson_chi2 = Forwarded[float]("The sum of the squared residuals over their variances.")
    scale = Forwarded[float]("1, or for the gamma family `pearson_chi2` over `df_resid`.")
    llf = Forwarded[float]("The log-likelihood.")
    llnull = Forwarded[float]("The log-likelihood of a constant and the offset alone.")
    aic = Forwarded[float]("Akaike's information criterion.")
    bic = Forwarded[float]("The Bayesian information criterion: statsmodels' ``bic_llf``.")

    @property
    def family(self) -> str:
        """``"binomial"``, ``"poisson"`` or ``"gamma"``."""
        return self._estimate.family.name

    @property
    def link(self) -> str:
        """``"logit"``, ``"probit"`` or ``"log"``."""
        return self._estimate.family.link

    @property
    def passes(self) -> int:
        """How often the fit read all the rows, apart from the pass for robust errors."""
        return self._estimate.likelihood.passes

    def pseudo_rsquared(self, kind: str = "cs") -> float:
        """Cox and Snell's (``"cs"``), McFadden's (``"mcf"``), or the share of ``"deviance"``."""
        kinds = self._pseudo_rsquared
        if kind not in list(kinds):
            raise StreamregError(f"There is no pseudo-R² {kind!r}. Choose from {listed(kinds)}.")
        return kinds[kind]

    def ratios(self, alpha: float = 0.05) -> Ratios:
        """exp(coefficient) with its interval: odds ratios, rate ratios or ratios of means."""
        return Ratios.of(self._estimate, self._tests, alpha, self._notes)

    def wald_test(
        self, hypothesis: str | Sequence[str] | None = None, *, regex: str | None = None
    ) -> WaldTestResult:
        """`f_test`, with its `statistic` on the scale of χ²."""
        restrictions = self._restrictions(hypothesis, regex)
        return WaldTestResult.of(restrictions, self._estimate, self._covariance)

    @property
    def _pseudo_rsquared(self) -> dict[str, float]:
        llf, llnull = np.float64(self.llf), np.float64(self.llnull)
        with np.errstate(all="ignore"):  # A response that does not vary leaves them undefined.
            return {
                "cs": float(-np.expm1(2 * (llnull - llf) / self.nobs)),
                "mcf": float(1 - llf / llnull),
                "deviance": float(1 - np.float64(self.deviance) / self.null_deviance),
            }

    @property
    def _facts(self) -> list[tuple[str, str]]:
        return glm_facts(self._estimate, self._overall_test, self.pseudo_rsquared("deviance"))

    @property
    def _measures(self) -> dict[str, Any]:
        test = self._overall_test
        return self._estimate.goodness_of_fit | {
            "pseudo_rsquared": self._pseudo_rsquared,
            "chi2": test.chi2,
            "chi2_pvalue": test.pvalue,
            "offset": self._statistics.design.definition.offset,
        }

    @cached_property
    def _inspection(self) -> GLMInspection:
        from streamreg.api.glm_inspection import GLMInspection

        return GLMInspection(self._statistics, self._estimate, self._covariance, self._gram)
