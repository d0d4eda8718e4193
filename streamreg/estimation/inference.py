"""Standard errors, intervals and Wald tests for linear combinations of coefficients."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from streamreg.errors import StreamregError
from streamreg.estimation.covariance import Covariance


@dataclass(frozen=True, eq=False)
class TTests:
    """Estimates with their standard errors, each tested against zero."""

    values: np.ndarray
    errors: np.ndarray
    df: int | np.ndarray

    @property
    def tvalues(self) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.values / self.errors

    @property
    def pvalues(self) -> np.ndarray:
        return 2 * special.stdtr(self.df, -np.abs(self.tvalues))

    def intervals(self, alpha: float = 0.05) -> np.ndarray:
        """Lower and upper limits, along a new last axis."""
        margin = critical_value(self.df, alpha) * self.errors
        return np.stack([self.values - margin, self.values + margin], axis=-1)


def critical_value(df: int | np.ndarray, alpha: float) -> np.ndarray:
    if not 0 < alpha < 1:
        raise StreamregError(f"alpha must be between 0 and 1, such as 0.05 for 95%, not {alpha}.")
    return -special.stdtrit(df, alpha / 2)


@dataclass(frozen=True)
class FTest:
    fvalue: float
    df_num: int
    df_denom: int

    @property
    def pvalue(self) -> float:
        return float(special.fdtrc(self.df_num, self.df_denom, self.fvalue))

    def __str__(self) -> str:
        return f"F({self.df_num:,}, {self.df_denom:,}) = {self.fvalue:.6g}, p = {self.pvalue:.3g}"


def wald_test(covariance: Covariance, directions: np.ndarray, gaps: np.ndarray) -> FTest:
    """Test that some independent combinations, estimated as `gaps`, are all zero.

    `directions` is ``estimate.root @ restrictions.T``. Working in an orthonormal basis of it keeps
    the design's condition number from being squared. F is NaN if their covariance is singular.
    """
    count = len(gaps)
    if not count:
        return FTest(np.nan, 0, covariance.df)
    basis, triangle = np.linalg.qr(directions)
    distances = np.linalg.solve(triangle.T, gaps)
    if covariance.core.ndim == 0:
        return f_ratio(float(distances @ distances), count, covariance)
    variances, axes = np.linalg.eigh(covariance.between(basis))
    if variances[0] <= 1e-12 * variances[-1]:
        return FTest(np.nan, count, covariance.df)
    return FTest(float(((distances @ axes) ** 2 / variances).mean()), count, covariance.df)


def f_ratio(squares: float, count: int, covariance: Covariance) -> FTest:
    """The F test of a sum of squares with `count` degrees of freedom, under plain errors."""
    with np.errstate(divide="ignore", invalid="ignore"):
        fvalue = float(squares / (count * covariance.core)) if count else np.nan
    return FTest(fvalue, count, covariance.df)
