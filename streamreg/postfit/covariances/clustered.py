"""Errors clustered in one way or two (Cameron, Gelbach and Miller, 2011), with fixest's factors.

A two-way covariance can have negative eigenvalues. Raising them to zero, as fixest does, would make
every variance depend on the units and coding of all the terms. So it is left as it is, and each
test is judged by its own variance.

A pass sums the scores within each cluster, or each intersection of two, so its memory follows
their number and not the rows'.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np

from streamreg.design.expression import column
from streamreg.design.matrix import Matrix
from streamreg.design.placement import Placement
from streamreg.errors import StreamregError
from streamreg.estimation.covariance import Covariance, Method
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.support import HIGH_LEVERAGE
from streamreg.kernels.columns import Selection
from streamreg.kernels.grouping import group
from streamreg.postfit.covariances.scores import Meat, Scores, add_meat, meat_of, whitened
from streamreg.statistics.labels import Index, Labels
from streamreg.statistics.totals import Totals

#: The most cross products that are summed by cluster to judge the tests.
_MOST_PRODUCTS = 1 << 23


@dataclass
class ClusterSums:
    method: Method
    #: By cluster, the scores and then the leverage. A sparse design has the column as a last key.
    scores: Totals
    #: The number of levels of each absorbed effect.
    sizes: tuple[int, ...]
    #: The pairs of a level and a cluster, for each effect and way in which it may yet be nested.
    pairs: dict[tuple[int, int], Totals]

    @classmethod
    def empty(cls, estimate: Estimate, method: Method) -> Self:
        placement, ways = estimate.effects.placement, len(method.cluster)
        scores = Totals(ways + 1, 1) if placement.is_sparse else Totals(ways, placement.size + 1)
        unknown = [at for at, nested in _known_nesting(estimate, method).items() if nested is None]
        sizes = tuple(estimate.effects.sizes.values())
        return cls(method, scores, sizes, {at: Totals(2, 0) for at in unknown})

    def add(self, scores: Scores) -> None:
        rows, matrix, kept = scores.rows, scores.matrix, scores.rows.kept
        clusters = [rows.labels(column(name)) for name in self.method.cluster]
        size = matrix.placement.size
        leverage = scores.leverage if rows.frequency is None else scores.leverage * rows.frequency
        if matrix.placement.is_sparse:
            values, columns = matrix.entries()
            slots = zip(
                [*(values * scores.totals), leverage],
                [*columns, np.full(matrix.length, size)],
                strict=True,
            )
            for entries, places in slots:
                ids = self.scores.place([*clusters, Labels(places)], kept)
                self.scores.add(ids, kept.take(entries)[:, None])
        else:
            ids = self.scores.place(clusters, kept)
            matrix.add_rows(self.scores.sums, ids, scores.totals)
            np.add.at(
                self.scores.sums.reshape(-1), ids * np.intp(size + 1) + size, kept.take(leverage)
            )
        if self.pairs:
            levels = scores.estimate.effects.levels(Matrix.of(scores.estimate.coding, rows))
            for (effect, way), pairs in self.pairs.items():
                pairs.place([Labels(levels[effect]), clusters[way]], kept)
            self._forget_crossed()

    def _forget_crossed(self) -> None:
        """An effect with more pairs than levels is not nested."""
        self.pairs = {
            at: pairs for at, pairs in self.pairs.items() if len(pairs) <= self.sizes[at[0]]
        }

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        shared = [at for at in parts[0].pairs if all(at in part.pairs for part in parts)]
        pairs = {at: Totals.merged([part.pairs[at] for part in parts]) for at in shared}
        scores = Totals.merged([part.scores for part in parts])
        total = cls(parts[0].method, scores, parts[0].sizes, pairs)
        total._forget_crossed()
        return total

    def covariance(self, estimate: Estimate) -> Covariance:
        names, placement = self.method.cluster, estimate.effects.placement
        keys = [labels.keys for labels in self.scores.cells]
        counts, meats = zip(
            *(self._meat(placement, [key]) for key in keys[: len(names)]), strict=True
        )
        if (fewest := min(counts)) < 2:
            raise StreamregError(
                f"{names[counts.index(fewest)]!r} has one value in the fit's rows, and clustering "
                "needs at least two. Cluster by another column, or use HC1."
            )
        rank = len(estimate.root) + estimate.effects.rank_beyond(self._nested(estimate))
        correction = (estimate.nobs - 1) / (estimate.nobs - rank) * fewest / (fewest - 1)
        if len(names) == 1:
            return Covariance(
                self.method, correction * whitened(estimate, meats[0]), fewest - 1, counts
            )
        shared = self._meat(placement, keys[:2])[1]
        core, subtracted = (
            correction * whitened(estimate, meat)
            for meat in (add_meat(add_meat(*meats), -shared), shared)
        )
        return Covariance(self.method, core, fewest - 1, counts, subtracted)

    def heavy_clusters(self, placement: Placement) -> dict[str, Index]:
        """By the column of each way, the clusters whose rows together have a high leverage."""
        cells, leverage, heavy = self.scores.cells, self.scores.sums[:, -1], {}
        if placement.is_sparse:
            leverage = leverage * (cells[-1].keys == placement.size)
        most = max(_MOST_PRODUCTS // (1 if placement.is_sparse else placement.size**2), 2)
        for name, (keys, vocabulary) in zip(self.method.cluster, cells, strict=False):
            ids, (labels,) = group([keys])
            totals = np.bincount(ids, leverage)
            high = np.flatnonzero(totals > HIGH_LEVERAGE)
            chosen = np.sort(labels[high[np.argsort(-totals[high], kind="stable")[:most]]])
            heavy[name] = Index(
                chosen.astype(np.int64)
                if vocabulary is None
                else np.array([vocabulary[k] for k in chosen], object)
            )
        return heavy

    def _meat(self, placement: Placement, keys: list[np.ndarray]) -> tuple[int, Meat]:
        """The number of clusters that some of the totals' keys form, and their meat."""
        totals, size = self.scores, placement.size
        if len(keys) == len(totals.cells):
            return len(totals), meat_of(totals.sums)[:, :size, :size].copy()
        groups = group(keys)
        if placement.is_sparse:
            from scipy.sparse import csr_array

            places = groups.ids, totals.cells[-1].keys % (size + 2)  # References go to a spare.
            scores: Any = csr_array((totals.sums[:, 0], places), shape=(groups.size, size + 2))
            return groups.size, meat_of(scores[:, :size])
        coarser = Totals(1, size + 1)
        coarser.add(coarser.place([Labels(groups.ids)], Selection(len(totals))), totals.sums)
        return groups.size, meat_of(coarser.sums)[:, :size, :size].copy()

    def _nested(self, estimate: Estimate) -> set[int]:
        """The effects whose degrees of freedom the clusters already account for."""
        nesting = _known_nesting(estimate, self.method)
        return {at[0] for at, known in nesting.items() if known or at in self.pairs}


def _known_nesting(estimate: Estimate, method: Method) -> dict[tuple[int, int], bool | None]:
    """Whether each effect is nested in each way of clustering, where the fit shows it."""
    effects = estimate.effects
    return {
        (effect, way): effects.is_nested(effect, name)
        for effect, (way, name) in product(range(len(effects.terms)), enumerate(method.cluster))
    }
