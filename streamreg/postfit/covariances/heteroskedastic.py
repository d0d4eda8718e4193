"""HC0 to HC3, as in MacKinnon and White (1985): cross products weighted by squared residuals."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from streamreg.errors import StreamregError
from streamreg.estimation.covariance import Covariance, Method
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.support import HIGH_LEVERAGE, Support
from streamreg.postfit.covariances.leverage import heavy_places, repeats, whitened_rows
from streamreg.postfit.covariances.scores import Reread, Scores, whitened
from streamreg.statistics.measure import measure
from streamreg.statistics.merger import Merger
from streamreg.statistics.moments import Layout, Moments, merge

#: The power of one less a row's leverage by which its squared residual is divided.
_POWERS = {"HC2": 1, "HC3": 2}


@dataclass(frozen=True)
class RowSums:
    method: Method
    layout: Layout
    moments: Merger[Moments]
    #: The rows of high leverage, each as often as it repeats.
    heavy: list[np.ndarray] = field(default_factory=list)

    @classmethod
    def empty(cls, estimate: Estimate, method: Method) -> Self:
        return cls._of(method, estimate.effects.placement.layout)

    @classmethod
    def _of(cls, method: Method, layout: Layout) -> Self:
        return cls(method, layout, Merger(partial(merge, layout=layout)))

    def add(self, scores: Scores) -> None:
        weights = scores.factors * scores.totals
        if power := _POWERS.get(self.method.cov_type):
            weights /= self._free_share(scores) ** power
        self.moments.add(measure(replace(scores.matrix.sample, weights=weights), self.layout))
        if len(places := heavy_places(scores.rows, scores.leverage, HIGH_LEVERAGE)):
            repeated = places.repeat(repeats(scores.rows, places))
            self.heavy.append(whitened_rows(scores, repeated))

    def _free_share(self, scores: Scores) -> np.ndarray:
        """One less each row's leverage."""
        rows, free = scores.rows, 1 - scores.leverage
        if (decisive := rows.kept.take(free) < 1e-10).any():
            raise StreamregError(
                f"{self.method} is undefined, as {rows.place(int(decisive.argmax()))} has leverage "
                "1: it alone decides a coefficient. Leave it out with a filter, or use HC1."
            )
        return free

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        total = cls._of(parts[0].method, parts[0].layout)
        for part in parts:
            total.heavy.extend(part.heavy)
            if part.moments:
                total.moments.add(part.moments.total())
        return total

    def covariance(self, estimate: Estimate) -> Covariance:
        meat = estimate.effects.placement.products(self.moments.total())[0][0]
        return row_covariance(estimate, self.method, whitened(estimate, meat))

    def support(self, estimate: Estimate, reread: Reread) -> list[Support]:
        heavy = np.vstack([np.empty((0, len(estimate.root))), *self.heavy])
        return [row_support(estimate, self.method, heavy)]


def row_covariance(estimate: Estimate, method: Method, core: np.ndarray) -> Covariance:
    """From the cross products of the scores in the orthonormal basis."""
    correction = estimate.nobs / estimate.df_resid if method.cov_type == "HC1" else 1.0
    return Covariance(method, correction * core, estimate.df_resid, correction=correction)


def row_support(estimate: Estimate, method: Method, heavy: np.ndarray) -> Support:
    """From the rows of high leverage in the orthonormal basis."""
    count, free = estimate.nobs, (1 - np.square(heavy).sum(axis=1)).clip(min=0)
    # The effects' share of the leverage is not known by row, and counts as even.
    rest_share = estimate.df_resid / count if method.cov_type == "HC0" else 1.0
    shares = free * rest_share * count / (count - len(estimate.root))
    if power := _POWERS.get(method.cov_type):
        shares = free ** (1.0 - power)
    return Support(heavy, np.arange(len(heavy)), shares, rest_share, count).trimmed()
