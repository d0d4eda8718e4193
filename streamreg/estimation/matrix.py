"""The design matrix of one batch, for passes that work row by row.

A row has one entry in each slot however many levels there are, so dummy columns are never built.
Every array here spans the whole batch, and means something only in its kept rows.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from streamreg.design.rows import Rows
from streamreg.estimation.coding import Coding
from streamreg.estimation.placement import Placement
from streamreg.statistics.columns import EVERY_ROW, TILE, Columns, load
from streamreg.statistics.compiled import kernel, pointer
from streamreg.statistics.labels import Labels
from streamreg.statistics.measure import Sample
from streamreg.statistics.moments import Key
from streamreg.statistics.scatter import PLACES, add_columns, locate
from streamreg.statistics.tiles import HIGH, complete, load_tile, weigh, workspace

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: Rows of one column that are read together: enough for the processor to fetch ahead unasked.
_STRETCH = 16 * TILE
_NO_CELLS = np.empty(0, np.int32)


@dataclass(frozen=True, eq=False)
class Matrix:
    """The columns of a `Placement`, less its origin."""

    placement: Placement
    sample: Sample
    length: int

    @classmethod
    def of(cls, coding: Coding, rows: Rows) -> "Matrix":
        """A batch's matrix. Numeric columns that the rows' own design lacks are zero."""
        placement, length = coding.placement, rows.batch.data.num_rows
        design, own = coding.design, rows.sample
        if rows.design == design:
            return cls(placement, own, length)
        numbers = dict(zip(list(rows.design.numerics)[1:], own.numbers, strict=True))
        labels = {v.expression: x for v, x in zip(rows.design.factors, own.factors, strict=True)}

        def any_level(factor: int) -> Labels:
            return Labels(np.zeros(length, np.int32), placement.levels[factor][:1].tolist())

        sample = Sample(
            [
                numbers[x] if x in numbers else np.full(length, placement.origin[number])
                for x, number in list(design.numbers.items())[1:]
            ],
            [labels.get(v.expression) or any_level(f) for f, v in enumerate(design.factors)],
            own.rows,
            own.weights,
        )
        return cls(placement, sample, length)

    @cached_property
    def _levels(self) -> dict[int, np.ndarray]:
        return {}

    def levels(self, factor: int) -> np.ndarray:
        """Each row's position among a factor's fitted levels, or -1 for an unseen one."""
        if factor not in self._levels:
            labels = self.sample.factors[factor]
            self._levels[factor] = self.placement.indexes[factor].find(labels)
        return self._levels[factor]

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
                cells = self.cells(key) if key else _NO_CELLS
                origin = self.placement.origin
                _add_slots(columns.table, origin, slots.numerics, coefficients, cells, result)
        return result

    def add_rows(self, sums: np.ndarray, ids: np.ndarray, factors: np.ndarray) -> None:
        """``np.add.at(sums, ids, (matrix * factors[:, None])[kept rows])``"""
        kept = self.sample.rows
        for key, slots in self.placement.slots.items():
            cells = kept.take(self.cells(key)) if key else _NO_CELLS
            used = np.union1d(0, slots.numerics)
            columns = Columns([*(self.sample.numbers[number - 1] for number in used[1:]), factors])
            origin, numerics = self.placement.origin[used], used.searchsorted(slots.numerics)
            tiled = columns.table, origin, kept.positions, workspace(1, len(used), TILE)
            _scatter_slots(*tiled, numerics, slots.grid, cells, ids, sums)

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
            cells = self.cells(key) if key else _NO_CELLS
            for number, grid in zip(slots.numerics, slots.grid.T, strict=True):
                if key:
                    places = grid.take(cells) * self.length + rows
                    dense.ravel()[places] = self._shifted(number, np.empty(self.length))
                else:
                    self._shifted(number, dense[grid.item()])
        return dense[:-1]

    def sparse(self) -> "csr_array":
        """The (rows, columns) matrix."""
        from scipy.sparse import csr_array

        values, columns = self.entries()
        bounds = np.arange(0, values.size + 1, len(values))
        data = np.where(columns < 0, 0.0, values).T.ravel(), columns.clip(min=0).T.ravel(), bounds
        return csr_array(data, shape=(self.length, self.placement.size))


@kernel
def _add_slots(
    table: np.ndarray,
    origin: np.ndarray,
    numerics: np.ndarray,
    coefficients: np.ndarray,
    cells: np.ndarray,
    result: np.ndarray,
) -> None:
    """``result += (z[numerics].T * coefficients[cells]).sum(axis=1)``"""
    tile = np.empty(_STRETCH)
    for start in range(0, len(result), _STRETCH):
        count = min(_STRETCH, len(result) - start)
        part, own = result[start:], cells[start:]
        for slot in range(len(numerics)):
            number, coefficient = numerics[slot], coefficients[0, slot]
            if number:
                load(table, number - 1, EVERY_ROW, start, count, origin[number], tile)
            else:
                tile[:] = 1.0
            if len(cells):
                for row in range(count):
                    part[row] += coefficients[np.uint64(own[row]), slot] * tile[row]
            elif coefficient:
                for row in range(count):
                    part[row] += coefficient * tile[row]


@kernel
def _scatter_slots(
    table: np.ndarray,
    origin: np.ndarray,
    positions: np.ndarray,
    space: np.ndarray,
    numerics: np.ndarray,
    grid: np.ndarray,
    cells: np.ndarray,
    ids: np.ndarray,
    sums: np.ndarray,
) -> None:
    """``sums[ids[:, None], grid[cells]] += z[numerics].T * weights[:, None]``"""
    tile, places = np.empty((3, space.shape[1]), np.int64), np.empty(PLACES, np.int64)
    addresses = np.empty(len(numerics), np.int64)
    for start in range(0, len(ids), TILE):
        count, to, own = min(TILE, len(ids) - start), ids[start:], cells[start:]
        load_tile(table, origin, positions, start, count, space, tile)
        length = complete(space[0], count)
        weigh(tile, length, len(origin), False)
        first = 0
        for slot in range(len(numerics)):
            addresses[slot] = tile[HIGH, numerics[slot]]
            if len(cells):
                values = pointer(addresses[slot], np.float64)
                for row in range(count):
                    column = grid[np.uint32(own[row]), slot]
                    if column >= 0:
                        sums[np.uint32(to[row]), np.uint64(column)] += values[row]
            elif slot + 1 == len(numerics) or grid[0, slot + 1] != grid[0, slot] + 1:
                # Slots that lie side by side are added together.
                locate(sums[:, grid[0, first] :], to, places)
                add_columns(addresses[first : slot + 1], length, places, slot + 1 - first, sums)
                first = slot + 1
