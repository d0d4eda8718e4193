"""Whether a design has enough rows or clusters behind a robust test.

A sandwich sums the squared scores of independent *units*: rows, or clusters. Residuals are
orthogonal to the design, so it misses the variance of a unit that decides a coefficient, and with
few such units it is noisy. Both follow from the design alone if the noise is independent and of
equal variance (Bell and McCaffrey, 2002; Young, 2016). For a joint test the covariance is matched
to a Wishart matrix (Tipton and Pustejovsky, 2015).

Vectors are in the estimate's orthonormal basis, in which the units' cross products add up to the
identity. Only their large eigenvalues are kept, and the rest counts as evenly spread.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import scipy

from streamreg.statistics.fourth import LEAST_LEVERAGE

#: The least leverage that is kept. It is no ratio of small counts, which balanced designs have.
HIGH_LEVERAGE = 0.061
assert HIGH_LEVERAGE > LEAST_LEVERAGE
#: There is no test if the covariance is expected to see less than this share of the variance.
LEAST_SHARE = 0.3
#: The most values that the vectors of one `Support` hold. The highest leverages come first.
_MOST_VALUES = 1 << 23


class Accuracy(NamedTuple):
    """Of the covariance of some orthonormal directions, relative to the true one."""

    #: The share of the variance that it sees: on average, and in the worst direction.
    share: np.ndarray
    least: np.ndarray
    #: A bound on the summed variances of its entries.
    variance: np.ndarray


@dataclass(frozen=True, eq=False)
class Support:
    #: Eigenvectors of units' cross products, as rows, each as long as the root of its leverage.
    vectors: np.ndarray
    #: The unit of each, and the share of its variance that the covariance sees.
    units: np.ndarray
    shares: np.ndarray
    #: That share for all the rest, and how many units it is spread over.
    rest_share: float
    count: float
    #: The share of the variance that absorbed effects take with them: a matrix, or 0.
    absorbed: np.ndarray = field(default_factory=lambda: np.array(0.0))

    def trimmed(self) -> Support:
        most = _MOST_VALUES // max(self.vectors.shape[1], 1)
        kept = np.argsort(-np.square(self.vectors).sum(axis=1), kind="stable")[:most]
        return replace(
            self, vectors=self.vectors[kept], units=self.units[kept], shares=self.shares[kept]
        )

    def seen(self, basis: np.ndarray) -> np.ndarray:
        """The expected covariance of some orthonormal directions, over the true one."""
        parts = self.vectors @ basis
        lost = parts.T * (self.rest_share - self.shares) @ parts
        return (
            self.rest_share * np.eye(basis.shape[1]) - lost - basis.T @ np.dot(self.absorbed, basis)
        )

    def each(self, directions: np.ndarray) -> Accuracy:
        """For each of some directions of length 1, on its own."""
        order = np.argsort(self.units, kind="stable")
        starts = np.unique(self.units[order], return_index=True)[1]
        squares = np.square(self.vectors[order] @ directions)
        seen, whole = (
            np.add.reduceat(factors[order, None] * squares, starts)
            for factors in (self.shares, self._inflation)
        )
        rest = self.rest_share * (1 - squares.sum(axis=0)).clip(min=0)
        alone = seen.sum(axis=0) + rest
        share = alone - np.einsum("ij,ij->j", directions, np.dot(self.absorbed, directions))
        variance = 2 * ((seen * whole).sum(axis=0) + rest**2 / self._rest_df)
        return Accuracy(share, share, variance * share / np.where(alone > 0, alone, 1.0))

    def together(self, basis: np.ndarray) -> Accuracy:
        """For some orthonormal directions, as one joint test."""
        parts, seen = self.vectors @ basis, np.linalg.eigvalsh(self.seen(basis))
        rest = self.rest_share * (np.eye(len(seen)) - parts.T @ parts)
        variance = (np.trace(rest) ** 2 + np.square(rest).sum()) / self._rest_df
        inflation, lengths = self._inflation, np.square(parts).sum(axis=1)
        for unit in np.unique(self.units):
            mask = self.units == unit
            products = np.outer(lengths[mask], lengths[mask]) + np.square(
                parts[mask] @ parts[mask].T
            )
            variance += self.shares[mask] @ products @ inflation[mask]
        alone = self.shares @ lengths + np.trace(rest)
        variance *= seen.sum() / (alone or 1.0)
        return Accuracy(*np.array([[seen.mean()], [seen[0]], [variance]]))

    @property
    def _inflation(self) -> np.ndarray:
        """The share that would be seen if residuals were the noise itself.

        The covariance P of the units' scores is at most what it would be then, the diagonal Γ. So
        ``trace(P²)``, which has terms for every pair of units, is at most ``trace(P Γ)``.
        """
        return self.shares / (1 - np.square(self.vectors).sum(axis=1)).clip(min=1e-9)

    @property
    def _rest_df(self) -> float:
        """The scores add up to zero, which takes one degree of freedom."""
        return max(self.count - 1, 1)


class Reference(NamedTuple):
    """Under a null hypothesis of q restrictions, ``factor`` times F has the law F(q, ``df``).

    The first axis has rival laws for each test, of which the most cautious counts.
    """

    factor: np.ndarray
    df: np.ndarray

    @classmethod
    def of(cls, ways: Sequence[Accuracy], restrictions: int, most_df: float) -> Reference:
        """From each way of clustering. The factor is NaN where there can be no test."""
        q, share = restrictions, np.min([way.share for way in ways], axis=0)
        with np.errstate(divide="ignore", invalid="ignore"):
            wishart = q * (q + 1) / sum(way.variance / way.share**2 for way in ways)
        wishart = np.fmax(wishart, q)
        is_enough = np.min([way.least for way in ways], axis=0) >= LEAST_SHARE
        factor = np.where(is_enough, share * (wishart - q + 1) / wishart, np.nan)
        return cls(factor[None], np.minimum(wishart - q + 1, most_df)[None])

    @classmethod
    def joint(cls, supports: Sequence[Support], basis: np.ndarray, most_df: float) -> Reference:
        """For one test of some orthonormal directions.

        A Wishart matrix is equally noisy in every direction. If one is far noisier, the tail of F
        is that of its own t² over q, so each of the least supported directions gives a rival.
        """
        count = basis.shape[1]
        whole = cls.of([support.together(basis) for support in supports], count, most_df)
        axes = np.hstack([basis @ np.linalg.eigh(support.seen(basis))[1] for support in supports])
        alone = cls.of([support.each(axes) for support in supports], 1, most_df)
        return cls(
            np.vstack([whole.factor, count * alone.factor.T]), np.vstack([whole.df, alone.df.T])
        )

    def pvalues(self, restrictions: int, fvalues: np.ndarray | float) -> np.ndarray:
        return f_tail(restrictions, self.df, self.factor * fvalues).max(axis=0)

    def false_alarms(self, restrictions: int, df: float, level: float) -> np.ndarray:
        """How often noise has a p-value below `level`, if F is read as F(`restrictions`, `df`)."""
        if np.isinf(df):
            return self.pvalues(
                restrictions, scipy.special.chdtri(restrictions, level) / restrictions
            )
        return self.pvalues(restrictions, scipy.special.fdtri(restrictions, df, 1 - level))


def f_tail(restrictions: int, df: np.ndarray | float, fvalues: np.ndarray | float) -> np.ndarray:
    """The chance of a greater F. SciPy has none for an infinite `df`, where F is a scaled χ²."""
    limit = scipy.special.chdtrc(restrictions, restrictions * fvalues)
    return np.where(np.isinf(df), limit, scipy.special.fdtrc(restrictions, df, fvalues))
