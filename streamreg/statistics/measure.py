"""The moments of one batch of rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamreg.statistics.columns import Columns, Selection
from streamreg.statistics.grouping import Groups, group, sort_by_cell
from streamreg.statistics.labels import Labels
from streamreg.statistics.moments import Key, Layout, Moments, Table
from streamreg.statistics.products import (
    FEW_ROWS,
    choose_origin,
    count_rows,
    sum_runs,
    sum_scattered,
)

#: Cells of this many rows on average are worth sorting into runs for the dense kernel.
_SHORTEST_RUN = 48
#: The most sums that a joint table may hold if the layout does not need them all.
_LARGEST_JOINT = 1 << 17


@dataclass(frozen=True, eq=False)
class Sample:
    """Columns of equal length, and which of their rows count. The others may hold anything."""

    #: Numeric columns 1, 2, ... of a layout.
    numbers: Sequence[np.ndarray]
    factors: Sequence[Labels]
    rows: Selection
    weights: np.ndarray | None = None


def measure(sample: Sample, layout: Layout) -> Moments:
    """The moments of at least one row, in `layout` or, where that is faster, its joint form."""
    rows = sample.rows
    columns = Columns([*sample.numbers, *([] if sample.weights is None else [sample.weights])])
    origin = choose_origin(columns.table, layout.width, *rows)

    def cells_of(key: Key) -> Groups:
        return group([sample.factors[factor].keys for factor in key], rows)

    def table(key: Key, groups: Groups, sums: np.ndarray) -> Table:
        vocabularies = [sample.factors[factor].vocabulary for factor in key]
        return Table(tuple(map(Labels, groups.cells, vocabularies)), sums)

    def in_runs(key: Key, groups: Groups, always_extended: bool) -> Table:
        positions, bounds = rows.positions, np.array([0, rows.size])
        if groups.size > 1:
            positions, bounds = sort_by_cell(groups.ids, groups.size, positions)
        few_rows = rows.size + 1 if always_extended else FEW_ROWS
        return table(key, groups, sum_runs(columns.table, origin, positions, bounds, few_rows))

    def has_long_runs(groups: Groups) -> bool:
        return groups.size <= 1 + rows.size // _SHORTEST_RUN

    everything = layout.width * (layout.width + 1) // 2
    joint = layout.factors
    groups = cells_of(joint)
    if has_long_runs(groups) and (
        len(layout.pairs) == 1 or groups.size * everything <= _LARGEST_JOINT
    ):
        return Moments(layout.joint, origin, {joint: in_runs(joint, groups, always_extended=False)})

    # Sums in different tables cancel when level means are removed, which no single table's
    # condition number shows. So all are extended.
    tables = {}
    for key, pairs in layout.pairs.items():
        own = groups if key == joint else cells_of(key)
        if pairs.shape[1] == 1 and sample.weights is None:
            tables[key] = table(key, own, count_rows(own.ids, own.size))
        elif pairs.shape[1] == everything and has_long_runs(own):
            tables[key] = in_runs(key, own, always_extended=True)
        else:
            sums = sum_scattered(columns.table, origin, rows.positions, own.ids, own.size, pairs)
            tables[key] = table(key, own, sums)
    return Moments(layout, origin, tables)
