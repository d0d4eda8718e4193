"""Kernels that count pairs of levels."""

from typing import Annotated

import numpy as np

from streamreg.kernels.arrays import Floats, Ids, Ints
from streamreg.kernels.compiled import kernel
from streamreg.kernels.machine import prefetch_row

Counts2D = Annotated[np.ndarray, np.uint16, 2]
MOST_COUNT = np.iinfo(np.uint16).max


@kernel
def count_pairs(counts: Counts2D, rows: Ids, columns: Ids) -> bool:
    """``np.add.at(counts, (rows, columns), 1)``, or False and no change if one would overflow."""
    overflows = False
    for at in range(len(rows)):
        row, column = np.uint32(rows[at]), np.uint32(columns[at])
        overflows |= counts[row, column] == MOST_COUNT
        counts[row, column] += 1
    if overflows:  # Counts wrap around, so taking the same away restores them.
        for at in range(len(rows)):
            counts[rows[at], columns[at]] -= 1
    return not overflows


@kernel
def add_counts(total: Counts2D, rows: Ids, columns: Ids, counts: Counts2D) -> None:
    """``total[np.ix_(rows, columns)] += counts``"""
    for i in range(len(rows)):
        prefetch_row(total, rows[min(i + 16, len(rows) - 1)])
        for j in range(len(columns)):
            total[np.uint32(rows[i]), np.uint32(columns[j])] += counts[i, j]


@kernel
def count_runs(words: Ints, counts: Floats) -> int:
    """``np.unique(words, return_counts=True)`` for sorted words, in place. Returns how many."""
    run, start = 0, 0
    for at in range(len(words)):
        is_new = words[at] != words[run]
        run, start = run + is_new, at if is_new else start
        words[run], counts[run] = words[at], at + 1 - start
    return run + 1
