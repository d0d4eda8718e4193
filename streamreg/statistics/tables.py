"""Sums for each cell of some factors: as a list of the cells seen, or as a grid of all."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streamreg.kernels.counting import MOST_COUNT, add_counts
from streamreg.kernels.grouping import group
from streamreg.statistics.labels import Labels, unite

#: The most levels on a grid's short side, at which it takes about as much room as sums by level.
GRID_WIDTH = 64


@dataclass(frozen=True, eq=False)
class Table:
    #: For each of the table's factors, its label in each cell.
    cells: tuple[Labels, ...]
    #: Double-double sums, as a (cells, pairs, 2) array. A table that only counts unweighted rows
    #: may be (cells, 1, 1), as counts are exact and there can be many millions.
    sums: np.ndarray

    def __len__(self) -> int:
        return len(self.sums)

    @property
    def nbytes(self) -> int:
        return self.sums.nbytes


@dataclass(frozen=True, eq=False)
class Grid:
    """Counts of rows by two factors, one of which has few levels, as with worker and year.

    A pair takes 2 bytes and not 16, and is found without sorting. Whatever asks for `cells` and
    `sums` gets those of the equal `Table`.
    """

    #: The distinct labels of each factor.
    axes: tuple[Labels, ...]
    counts: np.ndarray

    def __len__(self) -> int:
        return self._length

    @cached_property
    def _length(self) -> int:
        return int(np.count_nonzero(self.counts))

    @property
    def nbytes(self) -> int:
        return self.counts.nbytes

    @property
    def cells(self) -> tuple[Labels, ...]:
        return self._table.cells

    @property
    def sums(self) -> np.ndarray:
        return self._table.sums

    @cached_property
    def _table(self) -> Table:
        places = np.nonzero(self.counts)
        cells = (Labels(a.keys[at], a.vocabulary) for a, at in zip(self.axes, places, strict=True))
        return Table(tuple(cells), self.counts[places].astype(float).reshape(-1, 1, 1))

    def __reduce__(self) -> tuple[Any, ...]:
        return Grid, (self.axes, self.counts)


def merge_on_grid(parts: Sequence[Table | Grid]) -> Grid | None:
    """The sum of some counts by the same two factors, if a grid can hold it."""
    largest = (p.counts.max() if isinstance(p, Grid) else p.sums.max() for p in parts)
    if sum(map(int, largest)) > MOST_COUNT:
        return None
    axes, places = [], []
    for labels in zip(*(p.axes if isinstance(p, Grid) else p.cells for p in parts), strict=True):
        keys, vocabulary = unite(labels)
        ids, (distinct,) = group([keys])
        axes.append(Labels(distinct, vocabulary))
        places.append(np.split(ids, np.cumsum([len(part.keys) for part in labels])[:-1]))
    shape = [len(axis.keys) for axis in axes]
    if min(shape) > GRID_WIDTH:
        return None
    total = np.zeros(shape, np.uint16)
    for part, rows, columns in zip(parts, *places, strict=True):
        if isinstance(part, Grid):
            add_counts(total, rows, columns, part.counts)
        else:
            total[rows, columns] += part.sums[:, 0, 0].astype(np.uint16)
    return Grid(tuple(axes), total)
