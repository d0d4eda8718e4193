"""Sums by level that are kept in place from batch to batch.

Where a factor has about as many levels as a batch has rows, a batch's table is as large as the
batch, and building and merging one for each would cost more than the sums.
"""

from collections.abc import Callable, Mapping

import numpy as np

from streamreg.kernels.products import choose_origin
from streamreg.kernels.scatter import sum_scattered
from streamreg.statistics.measure import Sample, measure_apart
from streamreg.statistics.moments import Key, Layout, Moments, Table, merge
from streamreg.statistics.totals import Totals


class Running:
    """The tables of a layout that have factors and more than counts."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._origin: np.ndarray | None = None
        self._totals = self._empty()
        self._closed: list[Moments] = []

    def _empty(self) -> dict[Key, Totals]:
        sizes = {key: pairs.shape[1] for key, pairs in self._layout.pairs.items()}
        return {key: Totals(len(key), 2 * size) for key, size in sizes.items() if key and size > 1}

    def add(self, sample: Sample, check: Callable[[Mapping[Key, int]], None]) -> Moments:
        """Add finite values to these tables. Returns the sample's moments in all the others.

        `check` is told how many cells each table has, before the new ones take any memory.
        """
        columns, rows = sample.columns, sample.rows
        origin = choose_origin(columns, self._layout.width, rows, self._origin)
        if self._origin is not None and not np.array_equal(origin, self._origin):
            self._closed, self._totals = self.close(), self._empty()
        self._origin = origin
        ids = {
            key: totals.place([sample.factors[factor] for factor in key], rows)
            for key, totals in self._totals.items()
        }
        check({key: len(totals) for key, totals in self._totals.items()})
        for key, totals in self._totals.items():
            sums = totals.sums.reshape(len(totals), -1, 2)
            sum_scattered(columns, origin, rows, ids[key], self._layout.pairs[key], sums)
        others = [key for key in self._layout.pairs if key not in self._totals]
        return measure_apart(sample, self._layout, origin, others)

    def close(self) -> list[Moments]:
        """These tables so far. Merged with all that `add` returned, they make whole moments."""
        if self._origin is None:
            return []
        tables = {
            key: Table(tuple(totals.cells), totals.sums.reshape(len(totals), -1, 2))
            for key, totals in self._totals.items()
        }
        latest = Moments(self._layout, self._origin, tables)
        return [merge([*self._closed, latest], self._layout)]
