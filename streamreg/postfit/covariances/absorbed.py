"""The variance that small absorbed levels hide from robust errors.

Residuals add up to zero within a level. So where a level has two rows, or two clusters as a matched
pair does, each has lost half its variance. With s the weighted sum of the design's rows over one
unit within one level, and W the level's weight, the share that is lost is the sum of ``s sᵀ / W``.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from streamreg.design.design import Design
from streamreg.design.expression import column
from streamreg.design.matrix import Matrix
from streamreg.estimation.covariance import Method
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.support import Support
from streamreg.kernels.columns import Selection
from streamreg.passes import Runner
from streamreg.postfit.covariances.heteroskedastic import RowSums
from streamreg.postfit.covariances.scores import Scores, whitened
from streamreg.postfit.covariances.totals import ScoreTotals
from streamreg.sources.base import Batch, Request
from streamreg.statistics.labels import Labels

#: A level that outweighs this many typical units hides too little to make a test unreliable.
_MOST_UNITS = 5


def allowing_for_effects(
    support: Support,
    estimate: Estimate,
    runner: Runner,
    design: Design,
    cluster: Sequence[str] = (),
    nested: Collection[int] = (),
) -> Support:
    """The support of rows, or of one way of clusters. It takes a pass if some levels are small."""
    effects, factors = estimate.effects, {}
    for effect, weights in enumerate(effects.weights):
        is_small = weights <= (_MOST_UNITS + 1e-6) * weights.sum() / support.count
        if is_small.any() and effect not in {*nested, *effects.overlap.spanned}:
            factors[effect] = is_small / np.sqrt(weights)
    if not (factors and len(estimate.root)):
        return support
    job = _SumWithinLevels(design, estimate, cluster, factors)
    identity = np.eye(len(estimate.root))
    left = reduce(np.matmul, (identity - job.lost(sums) for sums in runner.run(job)))
    # The covariance's small-sample factor makes up for each level evenly, wherever it is.
    levels = min(sum(map(np.count_nonzero, factors.values())), effects.rank_beyond(nested))
    free = estimate.nobs - len(estimate.root)
    factor = free / (free - levels)
    rest_share = factor * support.rest_share
    correction = rest_share * estimate.nobs / free * (1 + bool(cluster) / (support.count - 1))
    absorbed = correction * (identity - (left + left.T) / 2)
    return replace(
        support, shares=factor * support.shares, rest_share=rest_share, absorbed=absorbed
    )


@dataclass(frozen=True, eq=False)
class _SumWithinLevels:
    """The job that sums, for some effects, the scores that the residual 1 / √W would give."""

    design: Design
    estimate: Estimate
    cluster: Sequence[str]
    #: By effect, 1 / √W for each small level, and 0 for the others.
    factors: Mapping[int, np.ndarray]

    @property
    def request(self) -> Request:
        return self.design.request

    @property
    def bulky(self) -> bool:
        return bool(self.cluster)

    def scan(self, batches: Iterable[Batch]) -> list[Any]:
        estimate, effects = self.estimate, self.estimate.effects
        totals: list[Any] = [
            ScoreTotals.empty(effects.placement, len(self.cluster) + 1)
            if self.cluster
            else RowSums.empty(estimate, Method("HC0"))
            for _ in self.factors
        ]
        for batch in batches:
            rows = self.estimate.rows(self.design, batch)
            if not rows.kept.size:
                continue
            plain = Matrix.of(estimate.coding, rows)
            levels, matrix = effects.levels(plain), effects.remove(plain)
            clusters = [rows.labels(column(name)) for name in self.cluster]
            is_kept = np.zeros(plain.length, bool)
            is_kept[rows.kept.take(np.arange(plain.length))] = True
            for total, (effect, by_level) in zip(totals, self.factors.items(), strict=True):
                factors = by_level[levels[effect]]
                if not (used := Selection.where(is_kept & (factors > 0))).size:
                    continue
                factors *= 1.0 if rows.weights is None else rows.weights
                part = replace(matrix, sample=replace(matrix.sample, rows=used))
                scores = Scores(
                    estimate, np.zeros(plain.length), replace(rows, kept=used), part, factors
                )
                if clusters:
                    total.add([*clusters, Labels(levels[effect])], scores)
                else:
                    total.add(scores)
        return totals

    def merge(self, parts: Sequence[list[Any]]) -> list[Any]:
        return [sums[0].merged(sums) for sums in zip(*parts, strict=True)]

    def lost(self, sums: Any) -> np.ndarray:
        """The share that one effect takes, as a matrix in the orthonormal basis."""
        if not self.cluster:
            return sums.covariance(self.estimate).core
        return whitened(self.estimate, sums.by(range(len(self.cluster) + 1)).meat())
