"""The verdict on each of a fit's five assumptions, and its most influential rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from streamreg.design.compatibility import Feature, conflict
from streamreg.estimation.collinearity import collinearity
from streamreg.estimation.covariance import Method
from streamreg.estimation.gram import Gram
from streamreg.estimation.least_squares import LeastSquares
from streamreg.postfit.diagnostics import assumptions, verdicts
from streamreg.postfit.diagnostics.residuals import Influence, Residuals
from streamreg.postfit.diagnostics.verdicts import Check

ROW_ORDER = "rows as they are stored, and files in the order in which they were read"
_ASSUMPTIONS = "linearity", "independence", "equal_variance", "normality", "collinearity"


@dataclass(frozen=True, eq=False)
class Findings:
    linearity: Check
    independence: Check
    equal_variance: Check
    normality: Check
    collinearity: Check
    #: The rows that are highest in Cook's distance and in leverage, or why those are unknown.
    highest: Mapping[str, Sequence[Influence]]
    no_influence: str | None

    @classmethod
    def of(cls, estimate: LeastSquares, method: Method, gram: Gram, sums: Residuals) -> Self:
        features = estimate.features
        overlap = conflict(features, Feature.VIF) or collinearity(estimate, gram)
        serial, normal = (
            assumptions.durbin_watson(estimate, sums),
            assumptions.jarque_bera(estimate, sums),
        )
        return cls(
            verdicts.linearity(assumptions.reset(estimate, gram, sums)),
            verdicts.independence(serial, estimate, method, ROW_ORDER),
            verdicts.equal_variance(assumptions.breusch_pagan(estimate, gram, sums), method),
            verdicts.normality(normal, *assumptions.shape(sums), estimate),
            verdicts.collinearity(overlap, estimate),
            sums.highest,
            conflict(features, Feature.INFLUENCE),
        )

    @property
    def checks(self) -> dict[str, Check]:
        return {name: getattr(self, name) for name in _ASSUMPTIONS}
