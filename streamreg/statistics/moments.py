"""Cross products of a design's columns, kept without ever building a dummy column.

A column of a design is a numeric column times the indicator of some factors' levels. The product
of two such columns is therefore a sum of ``z[i] * z[j]`` over the rows in one cell of their
factors together. So there is one table for each such set of factors, holding the cells seen.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from streamreg.kernels.columns import Selection
from streamreg.kernels.grouping import group
from streamreg.kernels.merging import add_rows, add_shifted
from streamreg.statistics.labels import LabelArray, Labels, unite
from streamreg.statistics.tables import Grid, Table, merge_on_grid

#: A set of factors, by their numbers in ascending order.
Key = tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    """Which cross products to keep: those between all columns of `terms`."""

    #: The number of numeric columns. Column 0 is the constant 1.
    width: int
    #: Sets of factors, each with the numeric columns that its indicators multiply.
    terms: tuple[tuple[Key, tuple[int, ...]], ...]

    @cached_property
    def pairs(self) -> Mapping[Key, np.ndarray]:
        """For each table, its pairs of columns i ≤ j, as a sorted (2, pairs) array."""
        return _pairs(self)

    @property
    def factors(self) -> Key:
        return tuple(sorted({factor for key, _ in self.terms for factor in key}))

    @cached_property
    def sums_per_row(self) -> int:
        """The most sums that one more row, with new levels, can add."""
        return sum(pairs.shape[1] for key, pairs in self.pairs.items() if key)

    @cached_property
    def joint(self) -> Layout:
        """One table of every product by every factor, from which this layout can be summed."""
        return Layout(self.width, ((self.factors, tuple(range(self.width))),))

    @cached_property
    def pooled(self) -> Layout | None:
        """A smaller joint form, if there are factors and they multiply only the constant."""
        if not self.factors or any(key and columns != (0,) for key, columns in self.terms):
            return None
        return Layout(self.width, (((), tuple(range(self.width))), (self.factors, (0,))))

    def __reduce__(self) -> tuple[Any, ...]:
        return Layout, (self.width, self.terms)

    def locate(self, key: Key, i: np.ndarray | int, j: np.ndarray | int) -> np.ndarray:
        """Where a table holds the products of columns `i` and `j`."""
        left, right = self.pairs[key]
        wanted = np.minimum(i, j) * self.width + np.maximum(i, j)
        return np.searchsorted(left * self.width + right, wanted)


@lru_cache(maxsize=16)
def _pairs(layout: Layout) -> Mapping[Key, np.ndarray]:
    wanted: dict[Key, np.ndarray] = {}
    for (key, columns), (other_key, others) in combinations_with_replacement(layout.terms, 2):
        union = tuple(sorted({*key, *other_key}))
        mask = wanted.setdefault(union, np.zeros((layout.width, layout.width), bool))
        # Moving the origin needs the products with the constant too.
        mask[np.ix_([0, *columns], [0, *others])] = True
    return {key: np.array(np.nonzero(np.triu(mask | mask.T))) for key, mask in wanted.items()}


@dataclass(frozen=True, eq=False)
class Moments:
    """Weighted sums of ``(z[i] - origin[i]) * (z[j] - origin[j])`` over at least one row."""

    layout: Layout
    origin: np.ndarray
    tables: Mapping[Key, Table | Grid]

    @property
    def nbytes(self) -> int:
        return sum(table.nbytes for table in self.tables.values())

    def levels(self, factor: int) -> LabelArray:
        """A factor's labels in ascending order."""
        key = min((k for k in self.tables if factor in k), key=lambda k: len(self.tables[k]))
        return self.tables[key].cells[key.index(factor)].levels()

    def relabelled(self, change: Callable[[Labels], Labels]) -> Moments:
        """The sums under other labels. Cells that now have the same labels are added."""
        tables = {k: Table(tuple(map(change, t.cells)), t.sums) for k, t in self.tables.items()}
        parts = [Moments(self.layout, self.origin, tables)]
        joined = {key: _combine_table(parts, self.layout, key, self.origin) for key in tables}
        return Moments(self.layout, self.origin, joined)

    def about(self, origin: np.ndarray) -> Moments:
        """The same sums about another origin."""
        return _combine([self], self.layout, origin)


def merge(parts: Sequence[Moments], layout: Layout) -> Moments:
    """The moments of all the parts' rows. Each has a joint form of this layout, or tables of it."""
    origin = common_origin([part.origin for part in parts])
    ready = [part for part in parts if part.layout == layout]
    for form in dict.fromkeys(part.layout for part in parts if part.layout != layout):
        ready.append(_combine([part for part in parts if part.layout == form], form, origin))
    return _combine(ready, layout, origin)


def common_origin(origins: Sequence[np.ndarray]) -> np.ndarray:
    """The origin nearest zero costs no part more than the rounding of its own values."""
    if len({origin.tobytes() for origin in origins}) == 1:
        return origins[0]
    return np.array(origins)[np.abs(origins).argmin(axis=0), np.arange(len(origins[0]))]


def _combine(parts: Sequence[Moments], layout: Layout, origin: np.ndarray) -> Moments:
    tables: dict[Key, Table | Grid] = {}
    for key, pairs in layout.pairs.items():
        holders = [part for part in parts if part.layout != layout or key in part.tables]
        if (
            len(holders) == 1
            and holders[0].layout == layout
            and (pairs.shape[1] == 1 or np.array_equal(holders[0].origin, origin))
        ):
            tables[key] = holders[0].tables[key]
        elif holders:
            grid = _combine_grids(holders, layout, key, origin)
            tables[key] = _combine_table(holders, layout, key, origin) if grid is None else grid
    return Moments(layout, origin, tables)


def _combine_grids(
    parts: Sequence[Moments], layout: Layout, key: Key, origin: np.ndarray
) -> Grid | None:
    """A table that some part has as a grid stays one, for as long as it fits."""
    grids = [part.tables[key] for part in parts if isinstance(part.tables.get(key), Grid)]
    if not grids:
        return None
    others = [part for part in parts if not isinstance(part.tables.get(key), Grid)]
    return merge_on_grid([*grids, _combine_table(others, layout, key, origin)] if others else grids)


def _combine_table(parts: Sequence[Moments], layout: Layout, key: Key, origin: np.ndarray) -> Table:
    sources = [(part, key if key in part.tables else layout.factors) for part in parts]
    ids, cells = _unite_cells([(part.tables[source], source) for part, source in sources], key)
    pairs = layout.pairs[key]
    depth = max(part.tables[source].sums.shape[2] for part, source in sources)
    total = np.zeros((len(cells[0].keys) if key else 1, pairs.shape[1], depth))
    start = 0
    for part, source in sources:
        sums = part.tables[source].sums
        places, start = ids[start : start + len(sums)], start + len(sums)
        if depth == 1:
            add_rows(total.reshape(-1, 1), places, sums.reshape(-1, 1))
            continue
        if sums.shape[2] == 1:
            sums = np.concatenate([sums, np.zeros_like(sums)], axis=2)
        take, linear = _correspondence(part.layout, source, layout, key)
        add_shifted(total, places, sums, take, pairs, linear, part.origin, origin)
    return Table(cells, total)


def _unite_cells(
    tables: Sequence[tuple[Table | Grid, Key]], key: Key
) -> tuple[np.ndarray, tuple[Labels, ...]]:
    """The distinct cells of `key` in some tables, and which of them each of their cells is in."""
    if not key:
        return np.zeros(sum(len(table.sums) for table, _ in tables), np.int32), ()
    labels = [
        unite([table.cells[source.index(factor)] for table, source in tables]) for factor in key
    ]
    everything = Selection(sum(len(table.sums) for table, _ in tables))
    ids, cells = group([part.keys for part in labels], everything)
    return ids, tuple(Labels(k, part.vocabulary) for k, part in zip(cells, labels, strict=True))


@lru_cache(maxsize=256)
def _correspondence(
    source: Layout, source_key: Key, target: Layout, key: Key
) -> tuple[np.ndarray, ...]:
    """Where a source table holds each pair of a target table, and each pair (0, j)."""
    return source.locate(source_key, *target.pairs[key]), source.locate(
        source_key, 0, np.arange(source.width)
    )
