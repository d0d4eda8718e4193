"""The moments of one batch of rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from math import comb

import numpy as np

from streamreg.kernels.columns import Columns, Decimals, Selection
from streamreg.kernels.grouping import Cells, Packed, group
from streamreg.kernels.pooled import sum_pooled
from streamreg.kernels.products import choose_origin, sum_dense
from streamreg.kernels.scatter import count_rows, sum_scattered
from streamreg.statistics.labels import Index, Labels
from streamreg.statistics.moments import Key, Layout, Moments
from streamreg.statistics.tables import Table

#: In a batch of fewer rows than this, extended precision costs too little to avoid.
FEW_ROWS = 2048
#: Cells of this many rows on average each get a tile in the dense kernel.
_CELL_ROWS = 48
#: The most sums that a joint table may hold if the layout does not need them all.
_LARGEST_JOINT = 1 << 17


@dataclass(frozen=True, eq=False)
class Sample:
    """Columns of equal length, and which of their rows count. The others may hold anything."""

    #: Numeric columns 1, 2, ... of a layout.
    stored: Sequence[np.ndarray | Decimals]
    factors: Sequence[Labels]
    rows: Selection
    weights: np.ndarray | None = None
    #: The last answer of `positions` for each factor. Copies with other numbers share it.
    _found: dict[int, tuple[Index, Labels, np.ndarray]] = field(default_factory=dict)

    def positions(self, factor: int, index: Index) -> np.ndarray:
        """``index.find(factors[factor])``"""
        labels, last = self.factors[factor], self._found.get(factor)
        if not (last and last[0] is index and last[1] is labels):
            last = self._found[factor] = index, labels, index.find(labels)
        return last[2]

    @cached_property
    def numbers(self) -> Sequence[np.ndarray]:
        return [x.floats() if isinstance(x, Decimals) else x for x in self.stored]

    @cached_property
    def columns(self) -> Columns:
        """The numbers, and then any weights."""
        return Columns([*self.stored, *([] if self.weights is None else [self.weights])])

    def packed(self, key: Key) -> Packed:
        """The labels of some factors as words."""
        if key not in self._packed:
            keys, vocabularies = zip(*(self.factors[factor] for factor in key), strict=True)
            self._packed[key] = Packed.of(keys, self.rows, [len(v or ()) for v in vocabularies])
        return self._packed[key]

    @cached_property
    def _packed(self) -> dict[Key, Packed]:
        return {}


def measure(sample: Sample, layout: Layout) -> Moments:
    """The moments of at least one row, in `layout` or, where that is faster, a joint form."""
    rows, joint = sample.rows, layout.joint
    origin = choose_origin(sample.columns, layout.width, rows)
    ((key, pairs),) = joint.pairs.items()
    is_poolable = layout.pooled is not None and rows.size >= FEW_ROWS
    if is_poolable:
        words = sample.packed(key)
        if _suits_pooling(1 << words.bits, rows, layout):
            if pooled := _pooled(sample, layout, origin, words, words.cells):
                return pooled
            is_poolable = False
    groups = _cells(sample, key)
    if is_poolable and _suits_pooling(groups.size, rows, layout):  # Few of the words occur.
        words = Packed.of([groups.ids], Selection(rows.size), [groups.size])
        if pooled := _pooled(sample, layout, origin, words, partial(groups.cells.take, axis=1)):
            return pooled
    is_small = len(layout.pairs) == 1 or groups.size * pairs.shape[1] <= _LARGEST_JOINT
    if is_small and _are_few(groups):
        table = _table(sample, origin, key, groups, pairs, may_round=rows.size >= FEW_ROWS)
        return Moments(joint, origin, {key: table})
    return measure_apart(sample, layout, origin, layout.pairs)


def measure_apart(
    sample: Sample, layout: Layout, origin: np.ndarray, keys: Iterable[Key]
) -> Moments:
    """Some of a layout's tables, each from its own pass over the sample.

    Sums in different tables cancel when level means are removed, which no single table's
    condition number shows. So all are extended.
    """
    tables = {
        key: _table(sample, origin, key, _cells(sample, key), layout.pairs[key], may_round=False)
        for key in keys
    }
    return Moments(layout, origin, tables)


def _pooled(
    sample: Sample,
    layout: Layout,
    origin: np.ndarray,
    words: Packed,
    cells_of: Callable[[np.ndarray], np.ndarray],
) -> Moments | None:
    if not layout.pooled or not (found := sum_pooled(sample.columns, origin, sample.rows, words)):
        return None
    dense, used, sums = found
    by_cell = Table(_labels(sample, layout.factors, cells_of(used)), sums)
    return Moments(layout.pooled, origin, {(): Table((), dense), layout.factors: by_cell})


def _cells(sample: Sample, key: Key) -> Cells:
    return group([sample.factors[factor].keys for factor in key], sample.rows)


def _labels(sample: Sample, key: Key, cells: np.ndarray) -> tuple[Labels, ...]:
    return tuple(
        map(Labels, cells, [sample.factors[factor].vocabulary for factor in key], strict=True)
    )


def _suits_pooling(cells: int, rows: Selection, layout: Layout) -> bool:
    """Each cell's mean takes a row's worth of variation, and as long to remove as ten to add."""
    return rows.size >= 16 * cells and cells * layout.width <= _LARGEST_JOINT


def _are_few(groups: Cells) -> bool:
    return groups.size <= 1 + len(groups.ids) // _CELL_ROWS


def _table(
    sample: Sample, origin: np.ndarray, key: Key, groups: Cells, pairs: np.ndarray, may_round: bool
) -> Table:
    counts_only = pairs.shape[1] == 1 and sample.weights is None
    sums = np.zeros((groups.size, pairs.shape[1], 1 if counts_only else 2))
    if counts_only:
        count_rows(groups.ids, sums.ravel())
    elif pairs.shape[1] == comb(len(origin) + 1, 2) and _are_few(groups):
        sum_dense(sample.columns, origin, sample.rows, groups.ids, may_round, sums)
    else:
        sum_scattered(sample.columns, origin, sample.rows, groups.ids, pairs, sums)
    return Table(_labels(sample, key, groups.cells), sums)
