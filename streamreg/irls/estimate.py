"""A generalised linear model's estimate: the last least-squares step, and its likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from streamreg.design.compatibility import Feature, family_features
from streamreg.design.design import Design
from streamreg.design.families import Family
from streamreg.design.rows import Rows
from streamreg.errors import Caveat, listed
from streamreg.estimation.covariance import Covariance, Method
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.inference import FTest
from streamreg.estimation.least_squares import LeastSquares
from streamreg.irls.likelihood import Likelihood
from streamreg.irls.linear import Linear
from streamreg.irls.working import Separated, Working
from streamreg.kernels.elimination import congruence
from streamreg.sources.base import Batch
from streamreg.statistics.state import State

#: A logit's bias is about one over the rows in a level.
_FEW_ROWS = 50


@dataclass(frozen=True, eq=False)
class Separation:
    """What is left out because some terms predict it perfectly."""

    #: A state of all the rows.
    whole: State
    #: The coefficients that have no finite estimate.
    names: Sequence[str]
    #: What tells the rows. A saved model does not keep it.
    rows: Sequence[Separated] = ()


@dataclass(frozen=True, eq=False)
class GLMEstimate(Estimate):
    """Its `root` is that of the observed information, which is the bread of a sandwich."""

    likelihood: Likelihood
    last: LeastSquares
    #: The state of the last step, and that under the expected weights if those are others.
    state: State
    expected: State
    separation: Separation | None

    @classmethod
    def of(
        cls,
        last: LeastSquares,
        likelihood: Likelihood,
        state: State,
        expected: State,
        separation: Separation | None,
    ) -> Self:
        """From the fit of the working response, less the offset, in the `state` of a last step."""
        shared = {field.name: getattr(last, field.name) for field in fields(Estimate)}
        if separation:
            shared["params"] = np.where(np.isin(last.names, separation.names), np.nan, last.params)
        return cls(
            **shared,
            likelihood=likelihood,
            last=last,
            state=state,
            expected=expected,
            separation=separation,
        )

    @property
    def relations(self) -> dict[str, np.ndarray]:
        return self.last.relations

    @property
    def n_separated(self) -> int:
        return self.separation.whole.nobs - self.nobs if self.separation else 0

    @property
    def family(self) -> Family:
        return self.coding.design.family

    @property
    def estimator(self) -> str:
        return f"{self.family.title} regression"

    @property
    def features(self) -> dict[Feature, str]:
        return super().features | family_features(self.coding.design.definition)

    @cached_property
    def linear(self) -> Linear:
        """What gives η less the offset in each row of a batch."""
        return Linear.fitted(self)

    def rows(self, design: Design, batch: Batch, expect_nan: bool = True) -> Rows:
        separated = self.separation.rows if self.separation else ()
        return Working(self.linear, separated).rows(design, batch, expect_nan)

    @property
    def scale(self) -> float:
        return self.likelihood.pearson_chi2 / self.df_resid if self.family.has_scale else 1.0

    @property
    def goodness_of_fit(self) -> dict[str, float]:
        found, scale = self.likelihood, self.scale
        llf, llnull = (
            found.saturated - deviance / (2 * scale) if scale else np.inf
            for deviance in (found.deviance, found.null_deviance)
        )
        return {
            "deviance": found.deviance,
            "null_deviance": found.null_deviance,
            "pearson_chi2": found.pearson_chi2,
            "scale": scale,
            "llf": llf,
            "llnull": llnull,
            "aic": 2 * self.rank - 2 * llf,
            "bic": float(np.log(self.nobs)) * self.rank - 2 * llf,
        }

    @property
    def default_method(self) -> Method:
        """Plain errors rest on the variance of a count, which says nothing of other responses."""
        return Method() if self.likelihood.is_whole or self.family.has_scale else Method("HC1")

    def has_residual_squares(self, ssr: float) -> bool:
        # A later pass is one small step further on than the last of the fit.
        tolerance = 1e-6 * ssr**0.5 + 1e-13 * self.last.magnitude
        return abs(ssr**0.5 - self.last.measures.ssr**0.5) <= tolerance

    def plain_covariance(self) -> Covariance:
        """The inverse of the expected information, as in statsmodels and R."""
        core = np.array(self.scale)
        if self.expected.moments and len(self.root):
            products = self.effects.placement.products(self.expected.moments)[0][0]
            information = congruence(np.ascontiguousarray(self.whitener), products)[0]
            core = core * np.linalg.inv(information)
        return self.vetted(Covariance(Method(), core, self.df_resid))

    def vetted(self, covariance: Covariance) -> Covariance:
        """Its tests are by the normal law."""
        is_exact = self.last.is_exact and (covariance.method.is_robust or self.family.has_scale)
        vetted = self.last.vetted if is_exact else super().vetted
        return replace(vetted(covariance), df=np.inf)

    def overall_test(self, covariance: Covariance) -> FTest:
        return Estimate.overall_test(self.last, covariance)

    def notes(self, covariance: Covariance) -> list[str]:
        if not self.separation:
            notes = super().notes(covariance)
        else:
            names = self.separation.names
            others = replace(self, params=np.where(np.isin(self.names, names), 0.0, self.params))
            count, lost = self.n_separated, listed(names) or "some effects"
            notes = [
                *Estimate.notes(others, covariance),
                Caveat(
                    f"Separation: rows that are predicted perfectly are left out ({count:,}). "
                    f"That leaves no finite estimate for {lost}."
                    + (" Another reference level may help." if "Intercept" in names else "")
                ),
            ]
        rows = self.nobs / max(self.effects.sizes.values()) if self.effects else np.inf
        if self.family.name == "binomial" and rows < _FEW_ROWS:
            notes.append(
                Caveat(
                    f"With about {rows:.0f} rows to a level, a logit's coefficients are biased "
                    "away from zero: the incidental parameter problem. "
                    "Least squares with the same effects has no such bias."
                )
            )
        if not (covariance.method.is_robust or self.default_method == Method()):
            notes.append(
                Caveat("The response is no count, so plain errors do not apply. Use robust ones.")
            )
        return notes

    def extras(self, covariance: Covariance) -> dict[str, Any]:
        family = self.family
        named = {"family": family.name, "link": family.link, "passes": self.likelihood.passes}
        return named | self.effects.extras | {"n_separated": self.n_separated}
