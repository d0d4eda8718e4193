"""Sums that are kept apart by group, with each group weighed anew or with all of them pooled."""

from collections.abc import Callable

import numpy as np

from streamreg.kernels.merging import scale_rows
from streamreg.statistics.labels import Labels
from streamreg.statistics.moments import Key, Layout, Moments
from streamreg.statistics.tables import Grid, Table

#: The weight of each of some labels.
WeightsOf = Callable[[Labels], np.ndarray]


def weighted(moments: Moments, factor: int, weights_of: WeightsOf) -> Moments:
    """The moments if each row's weight were multiplied by that of its label in one factor.

    Every table has that factor. Cells of weight 0 go, and with them the levels that only they had.
    """
    tables = {
        key: _weighted(table, weights_of(table.cells[key.index(factor)]))
        for key, table in moments.tables.items()
    }
    return Moments(moments.layout, moments.origin, tables)


def _weighted(table: Table | Grid, weights: np.ndarray) -> Table:
    kept = np.flatnonzero(weights)
    cells = tuple(Labels(keys[kept], vocabulary) for keys, vocabulary in table.cells)
    sums, weights = table.sums[kept], weights[kept]
    if (weights != 1).any():
        if sums.shape[2] == 1:  # Counts are exact no longer.
            sums = np.concatenate([sums, np.zeros_like(sums)], axis=2)
        scale_rows(sums, weights)
    return Table(cells, sums)


def pooled(moments: Moments, grouped: Key, layout: Layout) -> Moments:
    """The moments of all groups together, in a `layout` that does not keep the `grouped` apart."""
    tables = {}
    for key, pairs in layout.pairs.items():
        source = tuple(sorted({*grouped, *key}))
        table = moments.tables[source]
        cells = tuple(table.cells[source.index(factor)] for factor in key)
        tables[key] = Table(cells, table.sums.take(moments.layout.locate(source, *pairs), axis=1))
    return Moments(layout, moments.origin, tables).relabelled(lambda labels: labels)
