"""HC0 to HC3, as in MacKinnon and White (1985): cross products weighted by squared residuals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streamreg.errors import StreamregError
from streamreg.estimation.covariance import Covariance, Method
from streamreg.estimation.estimate import Estimate
from streamreg.postfit.covariances.scores import Scores, whitened
from streamreg.statistics.measure import measure
from streamreg.statistics.merger import Merger
from streamreg.statistics.moments import Moments, merge


@dataclass(frozen=True)
class Heteroskedastic:
    estimate: Estimate
    method: Method

    def __post_init__(self) -> None:
        if self._power and (self.estimate.effects or self.estimate.first_stages):
            raise StreamregError(
                f"{self.method} needs each row's leverage, which is not available with absorbed "
                "effects or instruments. Use HC1, or cluster."
            )

    @property
    def _power(self) -> int:
        return {"HC2": 1, "HC3": 2}.get(self.method.cov_type, 0)

    def start(self) -> Merger[Moments]:
        return Merger(partial(merge, layout=self.estimate.placement.layout))

    def add(self, merger: Merger[Moments], scores: Scores) -> None:
        weights = scores.factors * scores.totals
        if self._power:
            weights /= self._free_share(scores) ** self._power
        merger.add(
            measure(replace(scores.matrix.sample, weights=weights), self.estimate.placement.layout)
        )

    def _free_share(self, scores: Scores) -> np.ndarray:
        """One less each row's leverage."""
        rows, leverage = scores.rows, self.estimate.leverage(scores.matrix)
        free = 1 - (leverage if rows.weights is None else leverage * rows.weights)
        for row in np.flatnonzero(rows.kept.take(free) < 1e-10)[:1]:
            raise StreamregError(
                f"{self.method} is undefined, as {rows.place(row)} has leverage 1: it alone "
                "decides a coefficient. Leave it out with a filter, or use HC1."
            )
        return free

    def close(self, merger: Merger[Moments]) -> Moments | None:
        return merger.total() if merger else None

    def merge(self, parts: Sequence[Moments | None]) -> Moments | None:
        moments = list(filter(None, parts))
        return merge(moments, self.estimate.placement.layout) if moments else None

    def covariance(self, moments: Moments) -> Covariance:
        estimate = self.estimate
        meat = estimate.placement.products(moments)[0][0]
        correction = estimate.nobs / estimate.df_resid if self.method.cov_type == "HC1" else 1.0
        return Covariance(self.method, correction * whitened(estimate, meat), estimate.df_resid)
