"""Scores summed by the labels of some columns, so that memory follows those and not the rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streamreg.design.placement import Placement
from streamreg.kernels.grouping import group
from streamreg.kernels.merging import add_rows
from streamreg.postfit.covariances.scores import Meat, Scores, meat_of
from streamreg.statistics.labels import Labels
from streamreg.statistics.totals import Totals


@dataclass(frozen=True, eq=False)
class Summed:
    """The sums in each combination of some columns' labels."""

    labels: list[Labels]
    #: A dense or CSR array. Its last column is the leverage.
    sums: Any

    @property
    def count(self) -> int:
        return self.sums.shape[0]

    @property
    def leverage(self) -> np.ndarray:
        last = self.sums[:, -1:]
        return (last if isinstance(last, np.ndarray) else last.toarray())[:, 0]

    def meat(self) -> Meat:
        return meat_of(self.sums)[:, :-1, :-1].copy()


@dataclass(frozen=True)
class ScoreTotals:
    #: The scores and then the leverage. A sparse design has the column as a last key.
    totals: Totals
    size: int
    is_sparse: bool

    @classmethod
    def empty(cls, placement: Placement, keys: int) -> Self:
        totals = Totals(keys + 1, 1) if placement.is_sparse else Totals(keys, placement.size + 1)
        return cls(totals, placement.size, placement.is_sparse)

    def add(self, labels: Sequence[Labels], scores: Scores) -> None:
        matrix, kept, totals, size = scores.matrix, scores.rows.kept, self.totals, self.size
        if self.is_sparse:
            values, columns = matrix.entries()
            slots = zip(
                [*(values * scores.totals), scores.total_leverage],
                [*columns, np.full(matrix.length, size)],
                strict=True,
            )
            for entries, places in slots:
                ids = totals.place([*labels, Labels(places)], kept)
                totals.add(ids, kept.take(entries)[:, None])
        else:
            ids = totals.place(labels, kept)
            matrix.add_rows(totals.sums, ids, scores.totals)
            places = ids * np.intp(size + 1) + size
            np.add.at(totals.sums.reshape(-1), places, kept.take(scores.total_leverage))

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        return cls(Totals.merged([p.totals for p in parts]), parts[0].size, parts[0].is_sparse)

    def by(self, keys: Sequence[int]) -> Summed:
        """The sums by some of the keys, given in ascending order."""
        cells, sums, width = self.totals.cells, self.totals.sums, self.size + 1
        if len(keys) == len(cells):
            return Summed(cells, sums)
        groups = group([cells[key].keys for key in keys])
        labels = [Labels(k, cells[at].vocabulary) for at, k in zip(keys, groups.cells, strict=True)]
        if self.is_sparse:
            from scipy.sparse import csr_array

            places = groups.ids, cells[-1].keys % (width + 1)  # References go to a spare.
            table = csr_array((sums[:, 0], places), shape=(groups.size, width + 1))
            return Summed(labels, table[:, :width])
        coarser = np.zeros((groups.size, width))
        add_rows(coarser, groups.ids, sums)
        return Summed(labels, coarser)
