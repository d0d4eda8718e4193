"""Sum the rows of sparse matrices by cell, in little more memory than the result takes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamreg.kernels.arrays import Floats, Ids, Ints
from streamreg.kernels.compiled import kernel
from streamreg.kernels.machine import prefetch
from streamreg.kernels.memory import release_free_memory

_AHEAD = 16
#: Before so many are given room, what the parts' own merges freed is handed back.
_MANY_ENTRIES = 1 << 22


class SparseRows(NamedTuple):
    """A CSR matrix, in which row i has the entries from ``bounds[i]`` to ``bounds[i + 1]``."""

    values: np.ndarray
    columns: np.ndarray
    bounds: np.ndarray


def sum_rows(parts: Sequence[SparseRows], ids: np.ndarray, count: int, width: int) -> SparseRows:
    """``np.add.at(total, ids, vstack(parts))`` for a `total` of `count` rows.

    Entries that are zero, or whose column is -1, are left out.
    """
    ends = np.cumsum([len(part.bounds) - 1 for part in parts])
    each = list(zip(parts, np.split(ids, ends[:-1]), strict=True))
    # Each row's cursor moves from its start to its end, and so the cursors become the bounds.
    counts = np.zeros(count + 2, np.int64)
    bounds, cursors = counts[:-1], counts[1:]
    for part, cells in each:
        _count_entries(part.bounds, cells, cursors[1:])
    size = np.cumsum(counts, out=counts)[-1]
    if size > _MANY_ENTRIES:
        release_free_memory()
    values, columns = np.empty(size), np.empty(size, np.int32)
    for part, cells in each:
        _place_entries(*part, cells, cursors, values, columns)
    _sum_repeats(values, columns, bounds, np.full(width, -1, np.int64))
    for array in (values, columns):
        array.resize(bounds[-1], refcheck=False)  # It gives back the rest without a copy.
    return SparseRows(values, columns, bounds)


@kernel
def _count_entries(bounds: Ints, ids: Ids, counts: Ints) -> None:
    for row in range(len(ids)):
        counts[np.uint32(ids[row])] += bounds[row + 1] - bounds[row]


@kernel
def _place_entries(
    values: Floats,
    columns: Ids,
    bounds: Ints,
    ids: Ids,
    cursors: Ints,
    all_values: Floats,
    all_columns: Ids,
) -> None:
    last = len(ids) - 1
    for row in range(len(ids)):
        prefetch(np.int64(cursors.ctypes.data) + 8 * ids[min(row + 2 * _AHEAD, last)])
        soon = cursors[np.uint32(ids[min(row + _AHEAD, last)])]
        prefetch(np.int64(all_values.ctypes.data) + 8 * soon)
        prefetch(np.int64(all_values.ctypes.data) + 8 * soon + 56)
        prefetch(np.int64(all_columns.ctypes.data) + 4 * soon)
        cell = np.uint32(ids[row])
        shift = cursors[cell] - bounds[row]
        for entry in range(bounds[row], bounds[row + 1]):
            at, to = np.uint64(entry), np.uint64(entry + shift)
            all_values[to], all_columns[to] = values[at], columns[at]
        cursors[cell] = bounds[row + 1] + shift


@kernel
def _sum_repeats(values: Floats, columns: Ids, bounds: Ints, places: Ints) -> None:
    """Leave one entry for each column of a row. `places` has where each column was put last."""
    start = size = 0
    for row in range(len(bounds) - 1):
        first, end = size, bounds[row + 1]
        for entry in range(start, end):
            value, column = values[np.uint64(entry)], columns[np.uint64(entry)]
            if column < 0 or value == 0:
                continue
            if places[np.uint32(column)] >= first:
                values[np.uint64(places[np.uint32(column)])] += value
            else:
                values[np.uint64(size)], columns[np.uint64(size)] = value, column
                places[np.uint32(column)] = size
                size += 1
        start, bounds[row + 1] = end, size
