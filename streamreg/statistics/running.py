"""Sums by level that are kept in place from batch to batch.

Where a factor has about as many levels as a batch has rows, a batch's table is as large as the
batch, and building and merging one for each would cost more than the sums.
"""

from collections.abc import Callable, Mapping

import numpy as np

from streamreg.kernels.counting import count_pairs
from streamreg.kernels.products import choose_origin
from streamreg.kernels.scatter import sum_scattered
from streamreg.statistics.labels import Labels
from streamreg.statistics.measure import Sample, measure_apart
from streamreg.statistics.moments import Key, Layout, Moments, merge
from streamreg.statistics.tables import GRID_WIDTH, Grid, Table
from streamreg.statistics.totals import Totals


class Running:
    """The tables of a layout that have factors and more than counts, and the counts on grids."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._origin: np.ndarray | None = None
        self._closed: list[Moments] = []
        self._open()

    def _open(self) -> None:
        sizes = {key: pairs.shape[1] for key, pairs in self._layout.pairs.items()}
        self._totals = {k: Totals(len(k), 2 * size) for k, size in sizes.items() if k and size > 1}
        #: Counts by the places of two factors' levels in their totals.
        self._grids: dict[Key, np.ndarray] = {
            key: np.zeros((0, 0), np.uint16)
            for key, size in sizes.items()
            if len(key) == 2 and size == 1 and all((factor,) in self._totals for factor in key)
        }

    def add(self, sample: Sample, check: Callable[[Mapping[Key, int]], None]) -> Moments:
        """Add finite values to these tables. Returns the sample's moments in all the others.

        `check` is told how many cells each table has, before the new ones take any memory.
        """
        columns, rows = sample.columns, sample.rows
        origin = choose_origin(columns, self._layout.width, rows, self._origin)
        if self._origin is not None and not np.array_equal(origin, self._origin):
            self._closed = self.close()
            self._open()
        self._origin = origin
        ids = {
            key: totals.place([sample.factors[factor] for factor in key], rows)
            for key, totals in self._totals.items()
        }
        check({key: len(totals) for key, totals in self._totals.items()})
        for key, totals in self._totals.items():
            sums = totals.sums.reshape(len(totals), -1, 2)
            sum_scattered(columns, origin, rows, ids[key], self._layout.pairs[key], sums)
        for key in list(self._grids):
            if sample.weights is not None or not self._count(key, [ids[(f,)] for f in key]):
                self._close_grid(key)
        others = [k for k in self._layout.pairs if k not in self._totals and k not in self._grids]
        return measure_apart(sample, self._layout, origin, others)

    def _count(self, key: Key, places: list[np.ndarray]) -> bool:
        """Add rows to a grid, if it can hold them."""
        counts, shape = self._grids[key], np.array([len(self._totals[(f,)]) for f in key])
        if shape.min() > GRID_WIDTH:
            return False
        if (shape > counts.shape).any():
            wanted = np.where(shape > GRID_WIDTH, 2 * shape, shape)
            spare = np.where(shape > counts.shape, wanted - counts.shape, 0)
            counts = self._grids[key] = np.pad(counts, [(0, extra) for extra in spare])
        return count_pairs(counts, *places)

    def _close_grid(self, key: Key) -> None:
        """From here on its pairs are listed."""
        counts = self._grids.pop(key)
        used = [np.flatnonzero(counts.any(axis=other)) for other in (1, 0)]
        if self._origin is not None and len(used[0]):
            labels = [self._totals[(factor,)].cells[0] for factor in key]
            axes = tuple(
                Labels(x.keys[at], x.vocabulary) for x, at in zip(labels, used, strict=True)
            )
            grid = Grid(axes, counts.take(used[0], axis=0).take(used[1], axis=1))
            self._closed.append(Moments(self._layout, self._origin, {key: grid}))

    def close(self) -> list[Moments]:
        """These tables so far. Merged with all that `add` returned, they make whole moments."""
        if self._origin is None:
            return []
        for key in list(self._grids):
            self._close_grid(key)
        tables = {
            key: Table(tuple(totals.cells), totals.sums.reshape(len(totals), -1, 2))
            for key, totals in self._totals.items()
        }
        latest = Moments(self._layout, self._origin, tables)
        return [merge([*self._closed, latest], self._layout)]
