"""Errors clustered in one way or two (Cameron, Gelbach and Miller, 2011), as fixest gives them.

A pass sums the scores within each cluster, or each intersection of two, so its memory follows
their number and not the rows'.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from streamreg.design.expression import column
from streamreg.design.matrix import Matrix
from streamreg.errors import StreamregError
from streamreg.estimation.covariance import Covariance, Method
from streamreg.estimation.estimate import Estimate
from streamreg.kernels.columns import Selection
from streamreg.kernels.grouping import group
from streamreg.postfit.covariances.scores import Meat, Scores, add_meat, meat_of, whitened
from streamreg.statistics.labels import Labels
from streamreg.statistics.totals import Totals


@dataclass
class Sums:
    #: Scores by cluster. A sparse design's have their column as one more key.
    scores: Totals
    #: The pairs of a level and a cluster, for each effect and way in which it may yet be nested.
    pairs: dict[tuple[int, int], Totals]


@dataclass(frozen=True)
class Clustered:
    estimate: Estimate
    method: Method

    @cached_property
    def _known_nesting(self) -> dict[tuple[int, int], bool | None]:
        """Whether each effect is nested in each way of clustering, where the fit shows it."""
        effects, ways = self.estimate.effects, enumerate(self.method.cluster)
        if effects is None:
            return {}
        return {
            (effect, way): effects.is_nested(effect, name)
            for effect, (way, name) in product(range(len(effects.sizes)), ways)
        }

    def start(self) -> Sums:
        placement, ways = self.estimate.placement, len(self.method.cluster)
        scores = Totals(ways + 1, 1) if placement.is_sparse else Totals(ways, placement.size)
        unknown = [pair for pair, nested in self._known_nesting.items() if nested is None]
        return Sums(scores, {pair: Totals(2, 0) for pair in unknown})

    def add(self, sums: Sums, scores: Scores) -> None:
        rows, matrix, kept = scores.rows, scores.matrix, scores.rows.kept
        clusters = [rows.labels(column(name)) for name in self.method.cluster]
        if matrix.placement.is_sparse:
            for values, columns in zip(*matrix.entries(), strict=True):
                ids = sums.scores.place([*clusters, Labels(columns)], kept)
                sums.scores.add(ids, kept.take(values * scores.totals)[:, None])
        else:
            ids = sums.scores.place(clusters, kept)
            matrix.add_rows(sums.scores.sums, ids, scores.totals)
        if (effects := self.estimate.effects) and sums.pairs:
            levels = effects.levels(Matrix.of(self.estimate.coding, rows))
            for (effect, way), pairs in sums.pairs.items():
                pairs.place([Labels(levels[effect]), clusters[way]], kept)
            self._forget_crossed(sums)

    def _forget_crossed(self, sums: Sums) -> None:
        """An effect with more pairs than levels is not nested."""
        sizes = list(self.estimate.effects.sizes.values()) if self.estimate.effects else []
        sums.pairs = {at: pairs for at, pairs in sums.pairs.items() if len(pairs) <= sizes[at[0]]}

    def close(self, sums: Sums) -> Sums:
        return sums

    def merge(self, parts: Sequence[Sums]) -> Sums:
        shared = [at for at in parts[0].pairs if all(at in part.pairs for part in parts)]
        pairs = {at: Totals.merged([part.pairs[at] for part in parts]) for at in shared}
        sums = Sums(Totals.merged([part.scores for part in parts]), pairs)
        self._forget_crossed(sums)
        return sums

    def covariance(self, sums: Sums) -> Covariance:
        estimate, names = self.estimate, self.method.cluster
        keys = [labels.keys for labels in sums.scores.cells]
        counts, meats = zip(
            *(self._meat(sums.scores, [key]) for key in keys[: len(names)]), strict=True
        )
        if (fewest := min(counts)) < 2:
            raise StreamregError(
                f"{names[counts.index(fewest)]!r} has one value in the fit's rows, and clustering "
                "needs at least two. Cluster by another column, or use HC1."
            )
        meat = meats[0]
        if len(names) == 2:
            meat = add_meat(add_meat(*meats), -self._meat(sums.scores, keys[:2])[1])
        rank = estimate.rank - self._nested_levels(sums)
        correction = (estimate.nobs - 1) / (estimate.nobs - rank) * fewest / (fewest - 1)
        core = correction * whitened(estimate, meat)
        repair = _repair(estimate, core) if len(names) == 2 else None
        repaired = repair is not None
        return Covariance(
            self.method, core + repair if repaired else core, fewest - 1, counts, repaired
        )

    def _meat(self, totals: Totals, keys: list[np.ndarray]) -> tuple[int, Meat]:
        """The number of clusters that some of the totals' keys form, and their meat."""
        size = self.estimate.placement.size
        if len(keys) == len(totals.cells):
            return len(totals), meat_of(totals.sums)
        groups = group(keys)
        if self.estimate.placement.is_sparse:
            from scipy.sparse import csr_array

            places = groups.ids, totals.cells[-1].keys % (size + 1)  # References go to a spare.
            scores: Any = csr_array((totals.sums[:, 0], places), shape=(groups.size, size + 1))
            return groups.size, meat_of(scores[:, :size])
        coarser = Totals(1, size)
        coarser.add(coarser.place([Labels(groups.ids)], Selection(len(totals))), totals.sums)
        return groups.size, meat_of(coarser.sums)

    def _nested_levels(self, sums: Sums) -> int:
        """The effects' degrees of freedom that clusters already account for."""
        sizes = list(self.estimate.effects.sizes.values()) if self.estimate.effects else []
        nested = {at[0] for at, known in self._known_nesting.items() if known or at in sums.pairs}
        return sum(sizes[effect] - 1 for effect in nested)


def _repair(estimate: Estimate, core: np.ndarray) -> np.ndarray | None:
    """What to add to a core to raise the covariance's negative eigenvalues to zero, if any."""
    spectrum = np.linalg.eigvalsh(core)
    if not len(spectrum) or spectrum[0] >= -1e-12 * spectrum[-1]:
        return None
    root = estimate.root[:, ~np.isnan(estimate.params)]
    values, vectors = np.linalg.eigh(root.T @ core @ root)
    lift = np.linalg.solve(root.T, vectors * np.sqrt((-values).clip(min=0)))
    return lift @ lift.T
