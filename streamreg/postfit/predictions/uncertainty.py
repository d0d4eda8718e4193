"""What turns fitted values into intervals."""

from dataclasses import dataclass

import numpy as np

from streamreg.design.compatibility import Feature, require_compatible
from streamreg.design.matrix import Matrix
from streamreg.estimation.covariance import Covariance
from streamreg.estimation.doubts import Doubt
from streamreg.estimation.inference import critical_value, untestable
from streamreg.estimation.least_squares import LeastSquares
from streamreg.postfit.quadratic import QuadraticForm


@dataclass(frozen=True, eq=False)
class _SignedForm:
    """The quadratic form of a symmetric matrix in the orthonormal basis, as a difference."""

    positive: QuadraticForm
    negative: QuadraticForm | None = None

    @classmethod
    def of(cls, symmetric: np.ndarray, whitener: np.ndarray) -> "_SignedForm":
        if symmetric.ndim == 0:
            return cls(QuadraticForm(np.sqrt(symmetric) * whitener))
        values, axes = np.linalg.eigh(symmetric)
        root, is_negative = (axes * np.sqrt(np.abs(values))).T @ whitener, values < 0
        negative = QuadraticForm(root[is_negative]) if is_negative.any() else None
        return cls(QuadraticForm(root[~is_negative]), negative)

    def __call__(self, matrix: Matrix) -> np.ndarray:
        return self.positive(matrix) - (self.negative(matrix) if self.negative else 0.0)


@dataclass(frozen=True, eq=False)
class Uncertainty:
    form: _SignedForm
    #: A row that is negative in one of these has no interval, as it would have no test.
    conditions: list[_SignedForm]
    #: The variance of a new row's noise, at weight 1.
    scale: float
    critical: float

    @classmethod
    def of(cls, estimate: LeastSquares, covariance: Covariance, alpha: float) -> "Uncertainty":
        require_compatible(estimate.features, Feature.INTERVALS)
        matrices = untestable(covariance) if covariance.method.is_robust else []
        conditions = [_SignedForm.of(matrix, estimate.whitener) for matrix in matrices]
        critical = float(critical_value(covariance.df, alpha))
        return cls(
            _SignedForm.of(covariance.core, estimate.whitener),
            [condition for condition in conditions if condition.negative],
            estimate.measures.scale,
            critical if covariance.doubt < Doubt.TOO_FEW else np.nan,
        )

    def variance(self, matrix: Matrix) -> np.ndarray:
        """That of each row's fitted value, or NaN where the covariance cannot tell."""
        variance = self.form(matrix).clip(min=0)
        for condition in self.conditions:
            variance[condition(matrix) < 0] = np.nan
        return variance
