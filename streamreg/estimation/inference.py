"""Standard errors, intervals and Wald tests for linear combinations of coefficients.

Every test is made here, and so by one rule. It compares variances only with other variances of the
same combination, so it depends neither on units nor on how the terms are coded.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # It imports `special`, which is slow, only once a p-value or interval is wanted.

from streamreg.errors import StreamregError
from streamreg.estimation.covariance import Covariance
from streamreg.estimation.doubts import FOR_FEW_CLUSTERS, Doubt, caveat, caveats
from streamreg.estimation.support import Reference, f_tail

#: A multiway variance supports no test if it is less than this share of what was subtracted.
_LEAST_LEFT = 0.1
#: A test is unreliable, or else corrected, if noise passes its level more often than the limit.
UNRELIABLE, _CORRECTED = (0.05, 0.10), (1e-10, 1e-4)


@dataclass(frozen=True, eq=False)
class TTests:
    """Estimates with their standard errors, each tested against zero."""

    values: np.ndarray
    errors: np.ndarray
    #: ``t * sqrt(factor)`` has `df` degrees of freedom. Each is one number, or one for each test.
    df: Any
    doubts: Any = Doubt.NONE
    factor: Any = 1.0

    @property
    def tvalues(self) -> np.ndarray:
        return self.values / self._tested_errors

    @property
    def pvalues(self) -> np.ndarray:
        return 2 * scipy.special.stdtr(self.df, -np.abs(self.tvalues) * np.sqrt(self.factor))

    def intervals(self, alpha: float = 0.05) -> np.ndarray:
        """Lower and upper limits, along a new last axis."""
        margin = critical_value(self.df, alpha) * self._tested_errors / np.sqrt(self.factor)
        return np.stack([self.values - margin, self.values + margin], axis=-1)

    def caveats(self, names: Sequence[str], covariance: Covariance) -> list[str]:
        doubts = np.where(np.isnan(self.values), Doubt.NONE, self.doubts)
        method = covariance.method
        # Instruments, which bring auxiliary regressions, rule out both remedies.
        is_usual = method.cov_type == "cluster" and not (method.cluster[1:] or covariance.auxiliary)
        remedies = [FOR_FEW_CLUSTERS] if is_usual and (doubts == Doubt.UNRELIABLE).any() else []
        return caveats(names, doubts, method.units) + remedies

    @property
    def _tested_errors(self) -> np.ndarray:
        return np.where(self.doubts < Doubt.TOO_FEW, self.errors, np.nan)


def require_level(alpha: float) -> None:
    if not 0 < alpha < 1:
        raise StreamregError(f"alpha must be between 0 and 1, such as 0.05 for 95%, not {alpha}.")


def critical_value(df: float | np.ndarray, alpha: float) -> np.ndarray:
    require_level(alpha)
    distinct, places = np.unique(df, return_inverse=True)
    return -scipy.special.stdtrit(distinct, alpha / 2)[places].reshape(np.shape(df))


def t_tests(covariance: Covariance, directions: np.ndarray, values: np.ndarray) -> TTests:
    """Test each of some combinations. `directions` is ``estimate.root @ restrictions.T``."""
    lengths = np.linalg.norm(directions, axis=0)
    directions = directions / np.where(lengths > 0, lengths, 1.0)

    def variances(core: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->j", directions, np.dot(core, directions))

    variance = variances(covariance.core)
    vanished = variance <= covariance.floor
    cancelled = variance < _LEAST_LEFT * variances(covariance.subtracted)
    ways = [support.each(directions) for support in covariance.support]
    actual = Reference.of(ways, 1, covariance.df) if ways else None
    doubts = _judge(covariance, actual, 1, vanished, cancelled)
    is_corrected = doubts == Doubt.CORRECTED
    factor = np.where(is_corrected, actual.factor[0], 1.0) if actual else 1.0
    df = np.where(is_corrected, actual.df[0], covariance.df) if actual else covariance.df
    # The errors of an exact fit are as good as zero, and are given as such.
    known = ~np.isnan(values) & (~vanished | (covariance.doubt == Doubt.EXACT))
    errors = np.where(known, lengths * np.sqrt(variance.clip(min=0)), np.nan)
    return TTests(values, errors, df, doubts, factor)


@dataclass(frozen=True)
class FTest:
    fvalue: float
    df_num: int
    df_denom: float
    doubt: Doubt = Doubt.NONE
    #: What takes the place of the usual law of F, if that is corrected.
    reference: Reference | None = None

    @property
    def pvalue(self) -> float:
        if self.reference:
            return self.reference.pvalues(self.df_num, self.fvalue).item()
        return float(f_tail(self.df_num, self.df_denom, self.fvalue))

    @property
    def chi2(self) -> float:
        return self.fvalue * self.df_num

    @property
    def law(self) -> str:
        return "χ²" if self.df_denom == np.inf else "F"

    def caveats(self, what: str, covariance: Covariance) -> list[str]:
        return [caveat(self.doubt, what, covariance.method.units)] if self.doubt else []

    def __str__(self) -> str:
        if self.df_denom == np.inf:
            return f"χ²({self.df_num:,}) = {self.chi2:.6g}, p = {self.pvalue:.3g}"
        return f"F({self.df_num:,}, {self.df_denom:,}) = {self.fvalue:.6g}, p = {self.pvalue:.3g}"


def wald_test(covariance: Covariance, directions: np.ndarray, gaps: np.ndarray) -> FTest:
    """Test that some independent combinations, estimated as `gaps`, are all zero.

    `directions` is ``estimate.root @ restrictions.T``. Working in an orthonormal basis of it keeps
    the design's condition number from being squared.
    """
    count = len(gaps)
    if not count:
        return FTest(np.nan, 0, covariance.df)
    basis, triangle = np.linalg.qr(directions)
    distances = np.linalg.solve(triangle.T, gaps)
    if covariance.core.ndim == 0:
        return f_ratio(float(distances @ distances), count, covariance)
    variances, axes = np.linalg.eigh(covariance.between(basis))
    left = basis.T @ (covariance.core - _LEAST_LEFT * covariance.subtracted) @ basis
    vanished, cancelled = variances[:1] <= covariance.floor, np.linalg.eigvalsh(left)[:1] < 0
    supports = covariance.support
    actual = Reference.joint(supports, basis, covariance.df) if supports else None
    doubt = Doubt(_judge(covariance, actual, count, vanished, cancelled).item())
    if doubt >= Doubt.TOO_FEW:
        return FTest(np.nan, count, covariance.df, doubt)
    fvalue = float(((distances @ axes) ** 2 / variances).mean())
    return FTest(fvalue, count, covariance.df, doubt, actual if doubt == Doubt.CORRECTED else None)


def f_ratio(squares: float, count: int, covariance: Covariance) -> FTest:
    """The F test of a sum of squares with `count` degrees of freedom, under plain errors."""
    if not count or covariance.doubt:
        return FTest(np.nan, count, covariance.df, covariance.doubt if count else Doubt.NONE)
    return FTest(float(squares / (count * covariance.core)), count, covariance.df)


def is_beyond_doubt(covariance: Covariance) -> bool:
    """Whether every direction has the usual t test, or at worst one that is called unreliable."""
    if not (covariance.core.ndim and len(covariance.core)):
        return covariance.doubt == Doubt.NONE
    left = covariance.core - _LEAST_LEFT * covariance.subtracted
    axes = np.linalg.eigh(left)[1]
    is_even = not any(len(way.vectors) or way.absorbed.any() for way in covariance.support)
    return (
        is_even
        and (t_tests(covariance, axes, np.zeros(len(axes))).doubts < Doubt.CORRECTED).all().item()
    )


def _judge(
    covariance: Covariance,
    actual: Reference | None,
    restrictions: int,
    vanished: np.ndarray,
    cancelled: np.ndarray,
) -> np.ndarray:
    """The gravest doubt about each test, given its `actual` law if that is not the usual one."""
    found = {Doubt.VANISHED: vanished, Doubt.CANCELLED: cancelled}
    if actual:
        found[Doubt.TOO_FEW] = np.isnan(actual.factor).any(axis=0)
        for doubt, (level, limit) in (Doubt.CORRECTED, _CORRECTED), (Doubt.UNRELIABLE, UNRELIABLE):
            found[doubt] = actual.false_alarms(restrictions, covariance.df, level) > limit
    return np.maximum(np.select(list(found.values()), list(found), Doubt.NONE), covariance.doubt)
