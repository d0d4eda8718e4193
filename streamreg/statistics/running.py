"""Sums by level that are kept in place from batch to batch.

Where a factor has about as many levels as a batch has rows, a batch's table is as large as the
batch, and building and merging one for each would cost more than the sums.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np

from streamreg.kernels.products import choose_origin
from streamreg.kernels.scatter import sum_scattered
from streamreg.statistics.measure import Sample, measure_apart
from streamreg.statistics.moments import Key, Layout, Moments, merge
from streamreg.statistics.pairs import GridCounter, ListCounter
from streamreg.statistics.tables import Grid, Table
from streamreg.statistics.totals import Totals


class Running:
    """The tables of a layout that have factors and sums, and the counts of those factors' pairs."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._origin: np.ndarray | None = None
        self._closed: list[Moments] = []
        self._open()

    def _open(self) -> None:
        sizes = {key: pairs.shape[1] for key, pairs in self._layout.pairs.items()}
        self._totals = {k: Totals(len(k), 2 * size) for k, size in sizes.items() if k and size > 1}
        #: These number two factors' levels by their places in the totals.
        self._counters: dict[Key, GridCounter | ListCounter] = {
            key: GridCounter()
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
        if sample.weights is not None:
            self._counters = {}
        full: dict[Key, Table | Grid] = {}
        for key, counter in self._counters.items():
            first, second = (ids[(factor,)] for factor in key)
            sizes = [len(self._totals[(factor,)]) for factor in key]
            if not counter.add(first, second, sizes):
                full |= self._counted([key])
                self._counters[key] = ListCounter(rows.size)
                self._counters[key].add(first, second, sizes)
        others = [k for k in self._layout.pairs if k not in {*self._totals, *self._counters}]
        apart = measure_apart(sample, self._layout, origin, others)
        return replace(apart, tables={**apart.tables, **full})

    def _counted(self, keys: Collection[Key]) -> dict[Key, Table | Grid]:
        labels = {f: self._totals[(f,)].cells[0] for f in {f for key in keys for f in key}}
        tables = {key: self._counters[key].table([labels[f] for f in key]) for key in keys}
        return {key: table for key, table in tables.items() if table is not None}

    def close(self) -> list[Moments]:
        """These tables so far. Merged with all that `add` returned, they make whole moments."""
        if self._origin is None:
            return []
        tables = {
            key: Table(tuple(totals.cells), totals.sums.reshape(len(totals), -1, 2))
            for key, totals in self._totals.items()
        }
        latest = Moments(self._layout, self._origin, {**tables, **self._counted(self._counters)})
        return [merge([*self._closed, latest], self._layout)]
