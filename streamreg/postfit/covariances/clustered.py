"""Errors clustered in one way or two (Cameron, Gelbach and Miller, 2011), as fixest gives them.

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
from streamreg.kernels.columns import Selection
from streamreg.kernels.grouping import group
from streamreg.postfit.covariances.scores import Meat, Scores, add_meat, meat_of, whitened
from streamreg.statistics.labels import Labels
from streamreg.statistics.totals import Totals


@dataclass
class ClusterSums:
    method: Method
    #: Scores by cluster. A sparse design's have their column as one more key.
    scores: Totals
    #: The number of levels of each absorbed effect.
    sizes: tuple[int, ...]
    #: The pairs of a level and a cluster, for each effect and way in which it may yet be nested.
    pairs: dict[tuple[int, int], Totals]

    @classmethod
    def empty(cls, estimate: Estimate, method: Method) -> Self:
        placement, ways = estimate.effects.placement, len(method.cluster)
        scores = Totals(ways + 1, 1) if placement.is_sparse else Totals(ways, placement.size)
        unknown = [at for at, nested in _known_nesting(estimate, method).items() if nested is None]
        sizes = tuple(estimate.effects.sizes.values())
        return cls(method, scores, sizes, {at: Totals(2, 0) for at in unknown})

    def add(self, scores: Scores) -> None:
        rows, matrix, kept = scores.rows, scores.matrix, scores.rows.kept
        clusters = [rows.labels(column(name)) for name in self.method.cluster]
        if matrix.placement.is_sparse:
            for values, columns in zip(*matrix.entries(), strict=True):
                ids = self.scores.place([*clusters, Labels(columns)], kept)
                self.scores.add(ids, kept.take(values * scores.totals)[:, None])
        else:
            ids = self.scores.place(clusters, kept)
            matrix.add_rows(self.scores.sums, ids, scores.totals)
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
        meat = meats[0]
        if len(names) == 2:
            meat = add_meat(add_meat(*meats), -self._meat(placement, keys[:2])[1])
        rank = estimate.rank - self._nested_levels(estimate)
        correction = (estimate.nobs - 1) / (estimate.nobs - rank) * fewest / (fewest - 1)
        core = correction * whitened(estimate, meat)
        repair = _repair(estimate, core) if len(names) == 2 else None
        repaired = repair is not None
        return Covariance(
            self.method, core + repair if repaired else core, fewest - 1, counts, repaired
        )

    def _meat(self, placement: Placement, keys: list[np.ndarray]) -> tuple[int, Meat]:
        """The number of clusters that some of the totals' keys form, and their meat."""
        totals, size = self.scores, placement.size
        if len(keys) == len(totals.cells):
            return len(totals), meat_of(totals.sums)
        groups = group(keys)
        if placement.is_sparse:
            from scipy.sparse import csr_array

            places = groups.ids, totals.cells[-1].keys % (size + 1)  # References go to a spare.
            scores: Any = csr_array((totals.sums[:, 0], places), shape=(groups.size, size + 1))
            return groups.size, meat_of(scores[:, :size])
        coarser = Totals(1, size)
        coarser.add(coarser.place([Labels(groups.ids)], Selection(len(totals))), totals.sums)
        return groups.size, meat_of(coarser.sums)

    def _nested_levels(self, estimate: Estimate) -> int:
        """The effects' degrees of freedom that clusters already account for."""
        nesting = _known_nesting(estimate, self.method)
        nested = {at[0] for at, known in nesting.items() if known or at in self.pairs}
        return sum(self.sizes[effect] - 1 for effect in nested)


def _known_nesting(estimate: Estimate, method: Method) -> dict[tuple[int, int], bool | None]:
    """Whether each effect is nested in each way of clustering, where the fit shows it."""
    effects = estimate.effects
    return {
        (effect, way): effects.is_nested(effect, name)
        for effect, (way, name) in product(range(len(effects.terms)), enumerate(method.cluster))
    }


def _repair(estimate: Estimate, core: np.ndarray) -> np.ndarray | None:
    """What to add to a core to raise the covariance's negative eigenvalues to zero, if any."""
    spectrum = np.linalg.eigvalsh(core)
    if not len(spectrum) or spectrum[0] >= -1e-12 * spectrum[-1]:
        return None
    root = estimate.root[:, ~np.isnan(estimate.params)]
    values, vectors = np.linalg.eigh(root.T @ core @ root)
    lift = np.linalg.solve(root.T, vectors * np.sqrt((-values).clip(min=0)))
    return lift @ lift.T
