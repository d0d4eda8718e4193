"""Tests of a fit's assumptions about its residuals, each with the size of what it finds.

A test that is not valid for the model is replaced by the reason.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from streamreg.design.compatibility import Feature, conflict
from streamreg.estimation.gram import Gram
from streamreg.estimation.inference import FTest
from streamreg.estimation.least_squares import LeastSquares
from streamreg.kernels.residuals import (
    CONSTANT,
    CUBE,
    RESIDUAL,
    SQUARE,
    VARIANCE,
)
from streamreg.postfit.diagnostics.residuals import Residuals, has_varying_fit


@dataclass(frozen=True)
class Test:
    statistic: float
    pvalue: float
    df: tuple[int, ...]
    effect: float


def obstacle(estimate: LeastSquares, test: Feature) -> str | None:
    """Why a test of residuals is not valid, if it is not."""
    if estimate.is_exact:
        return "the fit is exact, so its residuals are only rounding"
    return conflict(estimate.features, test)


def reset(estimate: LeastSquares, gram: Gram, sums: Residuals) -> Test | str:
    """Ramsey's (1969) F test of the squared and cubed fitted values.

    The effect is the share of the residual sum of squares that they explain.
    """
    if reason := obstacle(estimate, Feature.AUXILIARY_REGRESSION):
        return reason
    total = sums.products[RESIDUAL, RESIDUAL]
    explained, added = _regress(estimate, gram, sums, [SQUARE, CUBE], RESIDUAL)
    if not (added and has_varying_fit(estimate)):
        return "the terms already fit any curve in the fitted values, as one category does"
    if (df := estimate.df_resid - added) <= 0:
        return "there are too few rows"
    rest = total - explained
    test = FTest(float(explained / added / (rest / df)) if rest > 0 else np.inf, added, df)
    return Test(test.fvalue, test.pvalue, (added, df), float(explained / total))


def durbin_watson(estimate: LeastSquares, sums: Residuals) -> Test | str:
    """The effect is the correlation of neighbours. The p-value is for large samples."""
    if reason := obstacle(estimate, Feature.RESIDUAL_TEST):
        return reason
    total = sums.products[RESIDUAL, RESIDUAL]
    correlation = float(1 - (sums.steps + sums.ends[0] ** 2 + sums.ends[1] ** 2) / (2 * total))
    pvalue = 2 * special.ndtr(-abs(correlation) * np.sqrt(estimate.nobs))
    return Test(float(sums.steps / total), float(pvalue), (), correlation)


def breusch_pagan(estimate: LeastSquares, gram: Gram, sums: Residuals) -> Test | str:
    """Koenker's (1981) form: the squared residuals on a constant and the weighted design.

    The effect is the standard deviation of the variance that this predicts, over its mean.
    """
    if reason := obstacle(estimate, Feature.AUXILIARY_REGRESSION):
        return reason
    count, squares = estimate.nobs, sums.products[VARIANCE, VARIANCE]
    mean = sums.products[CONSTANT, VARIANCE] / count
    total = squares - count * mean**2
    uncentred, added = _regress(estimate, gram, sums, [CONSTANT], VARIANCE)
    if (df := estimate.rank + added - 1) <= 0:
        return "the model has no term for the variance to depend on"
    if total <= 1e-12 * squares:
        return Test(0.0, 1.0, (df,), 0.0)
    explained = max(uncentred - count * mean**2, 0.0)
    statistic, effect = float(count * explained / total), float(np.sqrt(explained / count) / mean)
    return Test(statistic, float(special.chdtrc(df, statistic)), (df,), effect)


def shape(sums: Residuals) -> tuple[float, float]:
    """The residuals' skew and kurtosis, which is 3 for a normal distribution."""
    pairs = [CONSTANT, RESIDUAL, VARIANCE, VARIANCE], [RESIDUAL, RESIDUAL, RESIDUAL, VARIANCE]
    mean, second, third, fourth = sums.products[pairs] / sums.nobs
    variance = second - mean**2
    if variance <= 1e-12 * second:
        return np.nan, np.nan
    skew = (third - 3 * mean * second + 2 * mean**3) / variance**1.5
    kurtosis = (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance**2
    return float(skew), float(kurtosis)


def jarque_bera(estimate: LeastSquares, sums: Residuals) -> Test | str:
    """The effect is the root of ``skew² + (kurtosis - 3)² / 4``, which the test multiplies up."""
    if reason := obstacle(estimate, Feature.RESIDUAL_TEST):
        return reason
    skew, kurtosis = shape(sums)
    if np.isnan(skew):
        return "the residuals are all the same"
    effect = float(np.hypot(skew, (kurtosis - 3) / 2))
    statistic = estimate.nobs * effect**2 / 6
    return Test(statistic, float(special.chdtrc(2, statistic)), (2,), effect)


def _regress(
    estimate: LeastSquares, gram: Gram, sums: Residuals, extras: list[int], response: int
) -> tuple[float, int]:
    """What the design and `extras` explain of a column's squares, and how many extras helped."""
    coordinates = np.pad(estimate.whitener @ sums.crossed[:-1], [(0, 0), (0, 1)])
    rest = sums.products + np.triu(sums.products, 1).T - coordinates.T @ coordinates
    # The sums are in float64, and whitening magnifies their rounding by this much.
    magnification = np.linalg.norm(np.abs(estimate.whitener) @ np.sqrt(gram.squares[0]))
    tolerance, added = 1e-10 + 1e-14 * magnification, 0
    explained = coordinates[:, response] @ coordinates[:, response]
    for extra in extras:
        if rest[extra, extra] > tolerance * sums.products[extra, extra]:
            explained += rest[extra, response] ** 2 / rest[extra, extra]
            rest = rest - np.outer(rest[extra], rest[extra]) / rest[extra, extra]
            added += 1
    return float(explained), added
