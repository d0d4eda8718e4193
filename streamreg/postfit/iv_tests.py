"""Tests of a two-stage fit: whether its instruments agree, and whether it needs them at all.

Each is a Wald test in an auxiliary regression over the fit's own matrix, so it follows any
covariance, and is judged by the same rule as a test of coefficients.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import numpy as np
from scipy import special

from streamreg.estimation.covariance import Covariance
from streamreg.estimation.doubts import Doubt
from streamreg.estimation.gram import Gram
from streamreg.estimation.inference import UNRELIABLE, FTest, wald_test
from streamreg.estimation.instruments import TwoStage
from streamreg.estimation.least_squares import LeastSquares, regress
from streamreg.kernels.elimination import congruence
from streamreg.statistics.state import State

#: A combination of first-stage residuals is collinear below this share of their squares.
_COLLINEAR = 1e-12

#: Gives an auxiliary regression the same kind of covariance as the fit has.
CovarianceOf = Callable[[LeastSquares], Covariance]


@dataclass(frozen=True)
class ChiSquareTest:
    statistic: float
    df: int
    doubt: Doubt = Doubt.NONE
    #: The small-sample factor, which the statistic leaves out by convention.
    correction: float = 1.0

    @property
    def is_corrected(self) -> bool:
        """Whether that factor is too large to ignore, as with the effects of a short panel."""
        level, limit = UNRELIABLE
        return bool(
            special.chdtrc(self.df, special.chdtri(self.df, level) / self.correction) > limit
        )

    @property
    def pvalue(self) -> float:
        statistic = self.statistic / self.correction if self.is_corrected else self.statistic
        return float(special.chdtrc(self.df, statistic))


def overidentification(fit: TwoStage, gram: Gram, covariance_of: CovarianceOf) -> ChiSquareTest:
    """Sargan's (1958) test, which under a robust covariance is Hansen's (1982) J.

    The J of two-step GMM equals the score test of the instruments' directions that the fitted
    terms do not use, with the two-stage residuals (Wooldridge, 1995).
    """
    stage, within = fit.first_stages[0], fit.effects.within(gram)
    count = len(stage.root) - len(fit.root)
    if not count:
        return ChiSquareTest(np.nan, 0)
    products = _products(stage.whitener, np.vstack([fit.whitener, fit.residual]), within)
    unused = np.linalg.qr(products[:, :-1], mode="complete").Q[:, -count:]
    scored = _regression(fit, stage.whitener, fit.residual, within)
    covariance = covariance_of(scored)
    if count > covariance.df and not covariance.method.unit:
        # With as many restrictions as clusters, J is their number whatever the data.
        return ChiSquareTest(np.nan, count, Doubt.VANISHED)
    test = wald_test(covariance, unused, unused.T @ products[:, -1])
    is_robust = covariance.method.is_robust
    correction = covariance.correction if is_robust else scored.nobs / scored.df_resid
    # The residuals are not fitted in these directions, so few clusters make the test cautious.
    doubt = test.doubt if test.doubt >= Doubt.TOO_FEW else Doubt.NONE
    return ChiSquareTest(test.fvalue * count * correction, count, doubt, correction)


def wu_hausman(fit: TwoStage, gram: Gram, state: State, covariance_of: CovarianceOf) -> FTest:
    """The F test of the first stages' residuals, when they are added to the least-squares fit."""
    effects, coding, within = fit.effects, fit.coding, fit.effects.within(gram)
    (plain,) = regress(effects, gram, state, fit.columns, np.array([fit.response]))
    instruments, endogenous = coding.having("regressor", "instrument"), coding.having("endogenous")
    stages = regress(effects, gram, state, instruments, endogenous)
    residuals = [stage.residual for stage in stages if not stage.is_exact]
    if not residuals or fit.df_resid <= len(residuals):
        return FTest(np.nan, 0, fit.df_resid)
    controls = _orthonormal(np.array(residuals), within, _COLLINEAR)
    controls -= _products(controls, plain.whitener, within) @ plain.whitener
    controls = _orthonormal(controls, within, 0.0)
    gaps = _products(controls, plain.residual[None], within)[:, 0]
    whitener = np.vstack([plain.whitener, controls])
    augmented = _regression(fit, whitener, plain.residual - gaps @ controls, within)
    return wald_test(covariance_of(augmented), augmented.root[:, -len(gaps) :], gaps)


def _regression(
    fit: LeastSquares, whitener: np.ndarray, residual: np.ndarray, within: Gram
) -> LeastSquares:
    """A regression on an orthonormal basis, with as much of an estimate as a covariance needs."""
    ssr = max(_products(residual[None], residual[None], within).item(), 0.0)
    shared = {field.name: getattr(fit, field.name) for field in fields(LeastSquares)}
    return replace(
        LeastSquares(**shared),
        root=np.eye(len(whitener)),
        whitener=whitener,
        residual=residual,
        measures=replace(fit.measures, ssr=ssr, rank=len(whitener) + fit.effects.rank),
        is_exact=fit.is_exact or ssr <= _COLLINEAR * fit.measures.ssr,
    )


def _products(left: np.ndarray, right: np.ndarray, gram: Gram) -> np.ndarray:
    """The cross products of two sets of combinations of the matrix's columns."""
    return congruence(np.vstack([left, right]), gram.products[0])[0, : len(left), len(left) :]


def _orthonormal(combinations: np.ndarray, gram: Gram, least: float) -> np.ndarray:
    """A basis of some combinations, without directions that have less than `least` of a square."""
    products = _products(combinations, combinations, gram)
    norms = np.sqrt(products.diagonal())
    values, vectors = np.linalg.eigh(products / np.outer(norms, norms))
    kept = values > least
    return (vectors[:, kept] / np.sqrt(values[kept])).T / norms @ combinations
