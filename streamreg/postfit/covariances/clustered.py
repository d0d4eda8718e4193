"""Errors clustered in up to three ways (Cameron, Gelbach and Miller, 2011), with fixest's factors.

A multiway covariance can have negative eigenvalues. Raising them to zero, as fixest does, would
make every variance depend on the units and coding of all the terms. So it is left as it is, and
each test is judged by its own variance.

A pass sums the scores within each cluster, or each intersection of several, so its memory follows
their number and not the rows'.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import chain, combinations, product
from typing import Self

import numpy as np

from streamreg.design.expression import column
from streamreg.design.matrix import Matrix
from streamreg.errors import StreamregError
from streamreg.estimation.covariance import Covariance, Method
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.support import HIGH_LEVERAGE, Support
from streamreg.postfit.covariances.clusters import Clusters
from streamreg.postfit.covariances.leverage import heaviest
from streamreg.postfit.covariances.scores import Reread, Scores, add_meat, whitened
from streamreg.postfit.covariances.totals import ScoreTotals, Summed
from streamreg.statistics.labels import Labels
from streamreg.statistics.totals import Totals


@dataclass
class ClusterSums:
    method: Method
    #: The columns of each way.
    ways: Sequence[tuple[str, ...]]
    #: By all of those columns together.
    scores: ScoreTotals
    #: The number of levels of each absorbed effect.
    sizes: tuple[int, ...]
    #: The pairs of a level and a cluster, for each effect and way in which it may yet be nested.
    pairs: dict[tuple[int, int], Totals]

    @classmethod
    def empty(cls, estimate: Estimate, method: Method) -> Self:
        ways = method.ways(estimate.coding.design)
        scores = ScoreTotals.empty(estimate.effects.placement, len(set(chain(*ways))))
        unknown = [at for at, nested in _known_nesting(estimate, ways).items() if nested is None]
        pairs = {(effect, way): Totals(1 + len(ways[way]), 0) for effect, way in unknown}
        return cls(method, ways, scores, tuple(estimate.effects.sizes.values()), pairs)

    @property
    def _columns(self) -> list[str]:
        return sorted(set(chain(*self.ways)))

    def add(self, scores: Scores) -> None:
        rows = scores.rows
        labels = {name: rows.labels(column(name)) for name in self._columns}
        self.scores.add(list(labels.values()), scores)
        if self.pairs:
            levels = scores.estimate.effects.levels(Matrix.of(scores.estimate.coding, rows))
            for (effect, way), pairs in self.pairs.items():
                clusters = [labels[name] for name in self.ways[way]]
                pairs.place([Labels(levels[effect]), *clusters], rows.kept)
            self._forget_crossed()

    def _forget_crossed(self) -> None:
        """An effect with more pairs than levels is not nested."""
        self.pairs = {
            at: pairs for at, pairs in self.pairs.items() if len(pairs) <= self.sizes[at[0]]
        }

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        first = parts[0]
        shared = [at for at in first.pairs if all(at in part.pairs for part in parts)]
        pairs = {at: Totals.merged([part.pairs[at] for part in parts]) for at in shared}
        scores = ScoreTotals.merged([part.scores for part in parts])
        total = cls(first.method, first.ways, scores, first.sizes, pairs)
        total._forget_crossed()
        return total

    def covariance(self, estimate: Estimate) -> Covariance:
        counts = tuple(way.count for way in self.by_way)
        fewest = min(counts)
        rank = len(estimate.root) + estimate.effects.rank_beyond(self.nested(estimate))
        correction = (estimate.nobs - 1) / (estimate.nobs - rank) * fewest / (fewest - 1)
        added = [way.meat() for way in self.by_way]
        if len(added) == 1:
            core = correction * whitened(estimate, added[0])
            return Covariance(self.method, core, fewest - 1, counts, correction=correction)
        added += [self._by(*ways).meat() for ways in combinations(self.ways, 3)]
        shared = reduce(add_meat, (self._by(*ways).meat() for ways in combinations(self.ways, 2)))
        core, subtracted = (
            correction * whitened(estimate, meat)
            for meat in (reduce(add_meat, [*added, -shared]), shared)
        )
        return Covariance(self.method, core, fewest - 1, counts, subtracted, correction)

    def support(self, estimate: Estimate, reread: Reread) -> list[Support]:
        placement, fewest = estimate.effects.placement, min(way.count for way in self.by_way)
        heavy = [
            Clusters.of(sorted(way), sums.labels, heaviest(sums.leverage, HIGH_LEVERAGE, placement))
            for way, sums in zip(self.ways, self.by_way, strict=True)
        ]
        # The effects' leverage is not counted, and so neither is their part of the correction.
        count, rank = estimate.nobs, len(estimate.root)
        correction = (count - 1) / (count - rank) * fewest / (fewest - 1)
        supports = []
        for clusters, sums in zip(reread(heavy), self.by_way, strict=True):
            vectors, units, leverage = high_directions(clusters, rank)
            shares = correction * (1 - leverage).clip(min=0)
            supports.append(Support(vectors, units, shares, 1.0, sums.count).trimmed())
        return supports

    @cached_property
    def by_way(self) -> list[Summed]:
        """The sums in each way's clusters, once all rows are added."""
        summed = list(map(self._by, self.ways))
        if 1 in (counts := [way.count for way in summed]):
            raise StreamregError(
                f"{self.method.cluster[counts.index(1)]!r} has one value in the fit's rows, and "
                "clustering needs at least two. Cluster by another column, or use HC1."
            )
        return summed

    def _by(self, *ways: tuple[str, ...]) -> Summed:
        return self.scores.by(sorted(map(self._columns.index, set(chain(*ways)))))

    def nested(self, estimate: Estimate) -> set[int]:
        """The effects whose degrees of freedom the clusters already account for."""
        nesting = _known_nesting(estimate, self.ways)
        return {at[0] for at, known in nesting.items() if known or at in self.pairs}


def high_directions(
    clusters: Sequence[np.ndarray], rank: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Those of some clusters' principal rows that have high leverage, their clusters, and it."""
    vectors = np.vstack([np.empty((0, rank)), *clusters])
    units = np.repeat(np.arange(len(clusters)), list(map(len, clusters)))
    leverage = np.square(vectors).sum(axis=1)
    is_high = leverage > HIGH_LEVERAGE
    return vectors[is_high], units[is_high], leverage[is_high]


def _known_nesting(
    estimate: Estimate, ways: Sequence[tuple[str, ...]]
) -> dict[tuple[int, int], bool | None]:
    """Whether each effect is nested in each way of clustering, where the fit shows it."""
    effects, known = estimate.effects, {}
    for effect, way in product(range(len(effects.terms)), range(len(ways))):
        answers = {effects.is_nested(effect, name) for name in ways[way]}
        known[effect, way] = False if False in answers else None if None in answers else True
    return known
