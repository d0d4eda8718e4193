"""Where each numeric column goes in a design matrix, in each cell of its factors."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from streamreg.kernels.grouping import group
from streamreg.kernels.merging import place_products
from streamreg.statistics.labels import Index, LabelArray
from streamreg.statistics.moments import Key, Layout, Moments


class Slots(NamedTuple):
    """The entries that a row has for one set of factors."""

    #: The numeric column in each slot.
    numerics: np.ndarray
    #: Its column in the matrix, indexed by each factor's level and then by slot. A reference
    #: level has -1, so arrays indexed by this have a spare last entry.
    columns: np.ndarray

    @property
    def grid(self) -> np.ndarray:
        """`columns` with the levels flattened, as (cells, slots)."""
        return self.columns.reshape(-1, len(self.numerics))


@dataclass(frozen=True, eq=False)
class Placement:
    size: int
    slots: Mapping[Key, Slots]
    #: The labels of each factor, in ascending order.
    levels: Mapping[int, LabelArray]
    #: What is subtracted from each numeric column.
    origin: np.ndarray
    #: The factors by which products are kept apart.
    grouped: Key = ()

    @classmethod
    def dense(cls, size: int) -> Placement:
        """Numeric columns 1 to `size`, side by side."""
        slots = Slots(np.arange(1, size + 1), np.arange(size))
        return cls(size, {(): slots}, {}, np.zeros(size + 1))

    @property
    def is_sparse(self) -> bool:
        """Whether rows have so few of the columns that a sparse matrix is the faster."""
        return self.size > 8 * sum(len(slots.numerics) for slots in self.slots.values())

    @cached_property
    def indexes(self) -> Mapping[int, Index]:
        return {factor: Index(labels) for factor, labels in self.levels.items()}

    @cached_property
    def layout(self) -> Layout:
        """The products that this matrix needs, over all groups together."""
        terms = [(key, tuple(np.unique(s.numerics).tolist())) for key, s in self.slots.items()]
        return Layout(len(self.origin), tuple(terms))

    def products(self, moments: Moments) -> tuple[np.ndarray, np.ndarray]:
        """AᵀWA as (groups, 2, size, size) double-doubles, and the weight under each column.

        Groups come in the order of the cells of ``moments.tables[self.grouped]``.
        """
        moments = moments.about(self.origin)
        groups = len(moments.tables[self.grouped].sums)
        products = np.zeros((groups, 2, self.size, self.size))
        weights = np.zeros((groups, self.size + 1))
        for (key, left), (other, right) in combinations_with_replacement(self.slots.items(), 2):
            table_key = tuple(sorted({*self.grouped, *key, *other}))
            table = moments.tables[table_key]
            at = self._groups(moments, table_key)
            i, j = self.columns(moments, table_key, key), self.columns(moments, table_key, other)
            pairs = moments.layout.locate(table_key, left.numerics[:, None], right.numerics)
            place_products(products, at.astype(np.intp), i.copy(), j.copy(), table.sums, pairs)
            if key == other:
                weights[at[:, None], i] = table.sums[:, :1, 0]
        return products, weights[:, :-1]

    def positions(self, moments: Moments, table_key: Key, key: Key) -> tuple[np.ndarray, ...]:
        """The level of each factor of `key`, in each cell of a table."""
        cells = moments.tables[table_key].cells
        return tuple(self.indexes[factor].find(cells[table_key.index(factor)]) for factor in key)

    def columns(self, moments: Moments, table_key: Key, key: Key) -> np.ndarray:
        """The matrix column of each slot of `key`, in each cell of a table."""
        columns = self.slots[key].columns
        shape = len(moments.tables[table_key].sums), columns.shape[-1]
        return np.broadcast_to(columns[self.positions(moments, table_key, key)], shape)

    def _groups(self, moments: Moments, table_key: Key) -> np.ndarray:
        table, whole = moments.tables[table_key], moments.tables[self.grouped]
        if table_key == self.grouped:
            return np.arange(len(table.sums))
        if not self.grouped:
            return np.zeros(len(table.sums), np.intp)
        known, wanted = (
            self.positions(moments, key, self.grouped) for key in (self.grouped, table_key)
        )
        ids = group([np.concatenate(both) for both in zip(known, wanted, strict=True)]).ids
        return np.argsort(ids[: len(whole.sums)])[ids[len(whole.sums) :]]
