"""Loops over rows whose levels of absorbed effects are already numbered."""

import numpy as np

from streamreg.kernels.arrays import Floats, Floats2D, Ids
from streamreg.kernels.compiled import kernel
from streamreg.kernels.machine import prefetch_row

_AHEAD = 16


@kernel
def add_to_levels(sums: Floats2D, levels: Ids, weights: Floats, columns: Floats2D) -> None:
    """``np.add.at(sums, levels, (weights * columns).T)``"""
    for row in range(len(levels)):
        prefetch_row(sums, levels[min(row + _AHEAD, len(levels) - 1)])
        level, weight = np.uint32(levels[row]), weights[row]
        for column in range(len(columns)):
            sums[level, column] += weight * columns[column, row]


@kernel
def add_to_places(totals: Floats, places: Ids, weights: Floats) -> None:
    """``np.add.at(totals, places, weights)``"""
    for row in range(len(places)):
        totals[np.uint32(places[row])] += weights[row]


@kernel
def find_pairs(starts: Ids, known: Ids, rows: Ids, columns: Ids, places: Ids) -> None:
    """The place of each (row, column) among the sorted entries of a CSR matrix, or -1.

    The matrix has no empty row.
    """
    last = len(rows) - 1
    for at in range(len(rows)):
        prefetch_row(starts, rows[min(at + 2 * _AHEAD, last)])
        prefetch_row(known, starts[rows[min(at + _AHEAD, last)]])
        place, column = np.int64(starts[rows[at]]), columns[at]
        size = starts[rows[at] + 1] - place
        while size > 1:
            half = size >> 1
            place += half * (known[np.uint64(place + half)] <= column)
            size -= half
        places[at] = place if known[np.uint64(place)] == column else -1
