"""The design matrix of one batch, for passes that work row by row.

A row has one entry in each slot however many levels there are, so dummy columns are never built.
Every array here spans the whole batch, and means something only in its kept rows.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from streamreg.design.coding import Coding
from streamreg.design.placement import Placement
from streamreg.design.rows import Rows
from streamreg.kernels.columns import Columns
from streamreg.kernels.matrix import (
    NO_CELLS,
    NO_VALUES,
    add_slot_products,
    add_slots,
    scatter_slots,
)
from streamreg.statistics.labels import Labels
from streamreg.statistics.measure import Sample
from streamreg.statistics.moments import Key

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class Matrix:
    """The columns of a `Placement`, less its origin."""

    placement: Placement
    sample: Sample
    length: int

    @classmethod
    def of(cls, coding: Coding, rows: Rows) -> Matrix:
        """A batch's matrix. Numeric columns that the rows' design lacks are zero."""
        placement, length = coding.placement, rows.batch.data.num_rows
        design, given = coding.design, rows.sample
        if rows.design == design:
            return cls(placement, given, length)
        numbers = dict(zip(list(rows.design.numerics)[1:], given.numbers, strict=True))
        labels = {v.expression: x for v, x in zip(rows.design.factors, given.factors, strict=True)}

        def any_level(factor: int) -> Labels:
            return Labels(np.zeros(length, np.int32), placement.levels[factor][:1].tolist())

        sample = Sample(
            [
                numbers[x] if x in numbers else np.full(length, placement.origin[number])
                for x, number in list(design.numbers.items())[1:]
            ],
            [labels.get(v.expression) or any_level(f) for f, v in enumerate(design.factors)],
            given.rows,
            given.weights,
        )
        return cls(placement, sample, length)

    def levels(self, factor: int) -> np.ndarray:
        """Each row's position among a factor's fitted levels, or -1 for an unseen one."""
        return self.sample.positions(factor, self.placement.indexes[factor])

    def cells(self, key: Key) -> np.ndarray:
        """Each row's place in the flattened grid of some factors' levels."""
        if len(key) == 1:
            return self.levels(key[0]).clip(min=0)
        grid = self.placement.slots[key].columns.shape[:-1]
        cells = np.ravel_multi_index([self.levels(factor) for factor in key], grid, mode="clip")
        return cells.astype(np.int32)

    def __matmul__(self, vector: np.ndarray) -> np.ndarray:
        columns, result = self.sample.columns, np.zeros(self.length)
        spare = np.append(vector, 0.0)
        for key, slots in self.placement.slots.items():
            coefficients = spare[slots.grid]
            if coefficients.any():
                cells = self.cells(key) if key else NO_CELLS
                origin = self.placement.origin
                add_slots(columns, origin, slots.numerics, coefficients, cells, result)
        return result

    def add_rows(
        self, sums: np.ndarray, ids: np.ndarray, factors: np.ndarray, last: np.ndarray
    ) -> None:
        """``np.add.at(sums, ids, np.c_[matrix * factors[:, None], last][kept rows])``"""
        kept = self.sample.rows
        for key, slots in self.placement.slots.items():
            cells = kept.take(self.cells(key)) if key else NO_CELLS
            used = np.union1d(0, slots.numerics)
            columns = Columns([*(self.sample.numbers[number - 1] for number in used[1:]), factors])
            origin, numerics = self.placement.origin[used], used.searchsorted(slots.numerics)
            extra = NO_VALUES if key else kept.take(last)
            scatter_slots(columns, origin, kept, numerics, slots.grid, cells, ids, sums, extra)

    def add_crossed(self, extras: np.ndarray, crossed: np.ndarray) -> None:
        """``crossed[:-1] += matrix[kept rows].T @ extras.T``, for four extra columns.

        Reference levels go to the spare last row.
        """
        columns, origin, kept = self.sample.columns, self.placement.origin, self.sample.rows
        for key, slots in self.placement.slots.items():
            cells = kept.take(self.cells(key)) if key else NO_CELLS
            add_slot_products(
                columns, origin, kept, slots.numerics, slots.grid, cells, extras, crossed
            )

    def _shifted(self, number: int, out: np.ndarray) -> np.ndarray:
        """Put a numeric column less its origin in `out`."""
        if not number:
            out[:] = 1
            return out
        with np.errstate(all="ignore"):
            return np.subtract(self.sample.numbers[number - 1], self.placement.origin[number], out)

    def values(self, numerics: np.ndarray) -> np.ndarray:
        """Some numeric columns less their origin, as a (columns, rows) array."""
        values = np.empty((len(numerics), self.length))
        for out, number in zip(values, numerics, strict=True):
            self._shifted(number, out)
        return values

    def entries(self) -> tuple[np.ndarray, np.ndarray]:
        """The value and the column in each slot of each row, as (slots, rows) arrays."""
        columns = []
        for key, slots in self.placement.slots.items():
            grid = slots.grid.T
            columns.append(grid[:, self.cells(key)] if key else grid.repeat(self.length, axis=1))
        numerics = np.concatenate([slots.numerics for slots in self.placement.slots.values()])
        return self.values(numerics), np.concatenate(columns)

    def dense(self) -> np.ndarray:
        """The transposed matrix: a (columns, rows) array."""
        dense, rows = np.zeros((self.placement.size + 1, self.length)), np.arange(self.length)
        for key, slots in self.placement.slots.items():
            cells = self.cells(key) if key else NO_CELLS
            for number, grid in zip(slots.numerics, slots.grid.T, strict=True):
                if key:
                    places = grid.take(cells) * self.length + rows
                    dense.ravel()[places] = self._shifted(number, np.empty(self.length))
                else:
                    self._shifted(number, dense[grid.item()])
        return dense[:-1]

    def sparse(self) -> csr_array:
        """The (rows, columns) matrix."""
        from scipy.sparse import csr_array

        values, columns = self.entries()
        bounds = np.arange(0, values.size + 1, len(values))
        data = np.where(columns < 0, 0.0, values).T.ravel(), columns.clip(min=0).T.ravel(), bounds
        return csr_array(data, shape=(self.length, self.placement.size))
