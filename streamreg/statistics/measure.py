"""The moments of one batch of rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamreg.statistics.columns import Columns, Selection
from streamreg.statistics.grouping import Groups, group
from streamreg.statistics.labels import Labels
from streamreg.statistics.moments import Key, Layout, Moments, Table
from streamreg.statistics.products import choose_origin, count_rows, sum_dense, sum_scattered

#: In a batch of fewer rows than this, extended precision costs too little to avoid.
FEW_ROWS = 2048
#: Cells of this many rows on average each get a tile in the dense kernel.
_CELL_ROWS = 48
#: The most sums that a joint table may hold if the layout does not need them all.
_LARGEST_JOINT = 1 << 17
_LONG_BATCH = 1 << 18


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
    rows, everything = sample.rows, layout.width * (layout.width + 1) // 2
    columns = Columns([*sample.numbers, *([] if sample.weights is None else [sample.weights])])
    origin = choose_origin(columns.table, layout.width, *rows)

    def cells_of(key: Key) -> Groups:
        return group([sample.factors[factor].keys for factor in key], rows)

    def are_few(groups: Groups) -> bool:
        return groups.size <= 1 + rows.size // _CELL_ROWS

    def table(key: Key, groups: Groups, pairs: np.ndarray, may_round: bool) -> Table:
        counts_only = pairs.shape[1] == 1 and sample.weights is None
        sums = np.zeros((groups.size, pairs.shape[1], 1 if counts_only else 2))
        if counts_only:
            count_rows(groups.ids, sums.ravel())
        elif pairs.shape[1] == everything and are_few(groups):
            sum_dense(columns.table, origin, rows, groups.ids, may_round, sums)
        else:
            sum_scattered(columns.table, origin, rows, groups.ids, pairs, sums)
        vocabularies = [sample.factors[factor].vocabulary for factor in key]
        return Table(tuple(map(Labels, groups.cells, vocabularies)), sums)

    joint, groups = layout.factors, None
    if rows.size < _LONG_BATCH or not joint or _may_be_few(sample, joint):
        groups = cells_of(joint)
        is_small = len(layout.pairs) == 1 or groups.size * everything <= _LARGEST_JOINT
        if is_small and are_few(groups):
            whole = table(joint, groups, layout.joint.pairs[joint], rows.size >= FEW_ROWS)
            return Moments(layout.joint, origin, {joint: whole})

    # Sums in different tables cancel when level means are removed, which no single table's
    # condition number shows. So all are extended.
    tables = {
        key: table(key, groups if groups and key == joint else cells_of(key), pairs, False)
        for key, pairs in layout.pairs.items()
    }
    return Moments(layout, origin, tables)


def _may_be_few(sample: Sample, key: Key) -> bool:
    """False if a long batch's first rows already show too many cells, which saves finding all."""
    count = sample.rows.size // _CELL_ROWS * 2
    first = Selection(count, sample.rows.positions[:count])
    return group([sample.factors[factor].keys for factor in key], first).size <= count // 2
