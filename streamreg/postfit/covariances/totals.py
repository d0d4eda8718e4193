"""Scores summed by the labels of some columns, so that memory follows those and not the rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from streamreg.design.placement import Placement
from streamreg.kernels.columns import Selection
from streamreg.kernels.merging import add_rows
from streamreg.kernels.sparse import SparseRows
from streamreg.postfit.covariances.scores import Meat, Scores, meat_of
from streamreg.statistics.labels import Labels, distinct
from streamreg.statistics.merger import Merger
from streamreg.statistics.sparse_sums import SparseSums
from streamreg.statistics.totals import Totals

#: With this many columns for each slot, the sums of an intersection take less room as a list.
_SPARSE_INTERSECTIONS = 3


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


class ScoreTotals(ABC):
    """The scores and then the leverage, summed for each combination of labels."""

    @staticmethod
    def empty(placement: Placement, keys: int) -> ScoreTotals:
        # An intersection of clusters may have only a row or two, and so few of the columns.
        slots = sum(len(slots.numerics) for slots in placement.slots.values())
        if placement.is_sparse or (keys > 1 and placement.size > _SPARSE_INTERSECTIONS * slots):
            return _SparseTotals(placement.size + 1)
        return _DenseTotals(Totals(keys, placement.size + 1))

    @staticmethod
    def merged(parts: Sequence[ScoreTotals]) -> ScoreTotals:
        return parts[0]._joined(parts)

    @abstractmethod
    def add(self, labels: Sequence[Labels], scores: Scores) -> None: ...

    @abstractmethod
    def add_entries(self, labels: Sequence[Labels], values: np.ndarray, at: np.ndarray) -> None:
        """Add rows of `values`, each in the column that `at` gives, unless that is -1."""

    @abstractmethod
    def by(self, keys: Sequence[int]) -> Summed:
        """The sums by some of the keys, given in ascending order."""

    @abstractmethod
    def _joined(self, parts: Sequence[Any]) -> ScoreTotals:
        """The sum of some totals of this kind, which are left as they are."""


@dataclass(frozen=True)
class _DenseTotals(ScoreTotals):
    totals: Totals

    def add(self, labels: Sequence[Labels], scores: Scores) -> None:
        ids = self.totals.place(labels, scores.rows.kept)
        scores.matrix.add_rows(self.totals.sums, ids, scores.totals, scores.total_leverage)

    def add_entries(self, labels: Sequence[Labels], values: np.ndarray, at: np.ndarray) -> None:
        ids = self.totals.place(labels, Selection(len(values)))
        np.add.at(self.totals.sums, (ids[:, None], at), np.where(at < 0, 0.0, values))

    def by(self, keys: Sequence[int]) -> Summed:
        cells, sums = self.totals.cells, self.totals.sums
        if len(keys) == len(cells):
            return Summed(cells, sums)
        ids, labels = distinct([cells[key] for key in keys])
        coarser = np.zeros((len(labels[0].keys), sums.shape[1]))
        add_rows(coarser, ids, sums)
        return Summed(labels, coarser)

    def _joined(self, parts: Sequence[Self]) -> ScoreTotals:
        return _DenseTotals(Totals.merged([part.totals for part in parts]))


class _SparseTotals(ScoreTotals):
    """Only the sums that are not zero, in parts that are merged now and then."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._sums = Merger(SparseSums.merged)

    def add(self, labels: Sequence[Labels], scores: Scores) -> None:
        kept, (values, columns) = scores.rows.kept, scores.matrix.entries()
        shape = kept.size, len(values) + 1
        entries, places = np.empty(shape), np.full(shape, self._width - 1, np.int32)
        for slot, (value, column) in enumerate(zip(values, columns, strict=True)):
            entries[:, slot], places[:, slot] = kept.take(value * scores.totals), kept.take(column)
        entries[:, -1] = kept.take(scores.total_leverage)
        cells = [Labels(kept.take(keys), vocabulary) for keys, vocabulary in labels]
        self.add_entries(cells, entries, places)

    def add_entries(self, labels: Sequence[Labels], values: np.ndarray, at: np.ndarray) -> None:
        rows = SparseRows(values.ravel(), at.ravel(), np.arange(len(values) + 1) * values.shape[1])
        self._sums.add(SparseSums.merged([SparseSums(list(labels), rows, self._width)]))

    def by(self, keys: Sequence[int]) -> Summed:
        total = self._sums.total() if self._sums.parts[1:] else self._sums.parts[0]
        if len(keys) < len(total.labels):
            total = SparseSums.merged([replace(total, labels=[total.labels[key] for key in keys])])
        return Summed(total.labels, total.matrix())

    def _joined(self, parts: Sequence[Self]) -> ScoreTotals:
        total = _SparseTotals(self._width)
        if found := [sums for part in parts for sums in part._sums.parts]:
            total._sums.add(SparseSums.merged(found))
        return total
