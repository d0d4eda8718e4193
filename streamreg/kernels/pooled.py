"""The quick way to the sums of a model whose factors shift the intercept and no slope.

Such a model needs the cross products of all rows together, and by cell only each column's sum.
Both are taken in float64, and kept if digits are safe once the cells' means are removed.
"""

import numpy as np

from streamreg.kernels.columns import TILE, Selection
from streamreg.kernels.compiled import LANES, inlined, kernel, subroutine
from streamreg.kernels.extended import add
from streamreg.kernels.scatter import PLACES, add_columns, locate
from streamreg.kernels.tiles import (
    HIGH,
    aligned_zeros,
    complete,
    load_tile,
    next_row,
    weigh,
    workspace,
)
from streamreg.kernels.triangle import CARRY_EVERY, add_plain, carry, well_conditioned

#: The rows that a cell's sum takes in float64 before it is carried into double-double.
_CELL_ROWS = 128
#: Few cells each get several sums to take turns, so that a row need not wait for the one before.
_LEAST_SUMS = 128


def sum_pooled(
    table: np.ndarray, origin: np.ndarray, rows: Selection, ids: np.ndarray, cells: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """All pairs i ≤ j in one cell and the pairs (0, j) in each, or None if digits are at risk."""
    width, doublings = len(origin), (_LEAST_SUMS // cells).bit_length()
    dense, sums = np.zeros((1, width * (width + 1) // 2, 2)), np.zeros((cells, width, 2))
    recent = aligned_zeros(cells << doublings, -(-len(table) // LANES) * LANES)
    space, factor = workspace(1, width, TILE), np.empty((width, width))
    is_safe = _sum(
        table, origin, rows.positions, ids, doublings, space, recent, factor, dense[0], sums
    )
    return (dense, sums) if is_safe else None


@kernel
def _sum(
    table: np.ndarray,
    origin: np.ndarray,
    positions: np.ndarray,
    ids: np.ndarray,
    doublings: int,
    space: np.ndarray,
    recent: np.ndarray,
    factor: np.ndarray,
    dense: np.ndarray,
    sums: np.ndarray,
) -> bool:
    """`recent` has 2 ** `doublings` slots for each cell, with a float64 for each of `table`.

    Without weights the constant is left out of them, since its sum is the count.
    """
    width, turn = len(origin), (1 << doublings) - 1
    skipped = width - len(table)
    tile, places = np.empty((3, space.shape[1]), np.int64), np.empty(PLACES, np.int64)
    slots, counts = np.empty(TILE, np.int32), np.zeros(len(recent), np.uint32)
    for start in range(0, len(ids), TILE):
        own = ids[start : start + TILE]
        count = len(own)
        load_tile(table, origin, positions, start, count, space, tile)
        length = complete(space[0], count)
        if not skipped:
            weigh(tile, length, width, False)
        add_plain(tile, length, width, dense, (table, next_row(positions, start + count)))
        if not start and count >= 8 * width and not well_conditioned(dense, dense, factor):
            return False
        if not (start // TILE + 1) % CARRY_EVERY:
            carry(dense)
        for row in range(count):
            slots[row] = own[row] << doublings | row & turn
        locate(recent, slots[:count], places)
        add_columns(tile[HIGH, skipped:width], length, places, recent.shape[1], recent)
        for row in range(count):
            slot = np.uint32(slots[row])
            counts[slot] += 1
            if counts[slot] == _CELL_ROWS:
                _carry_slot(recent, counts, slot, skipped, slot >> doublings, sums)
    carry(dense)
    for rest in range(len(recent)):
        _carry_slot(recent, counts, rest, skipped, rest >> doublings, sums)
    # The constant must be exactly the sum of the cells' indicators, or the rank comes out wrong.
    for j in range(width):
        total = 0.0, 0.0
        for cell in range(len(sums)):
            total = add(total, (sums[cell, j, 0], sums[cell, j, 1]))
        dense[j, 0], dense[j, 1] = total
    return well_conditioned(_within(dense, sums), dense, factor)


@inlined
def _carry_slot(
    recent: np.ndarray, counts: np.ndarray, slot: int, skipped: int, cell: int, sums: np.ndarray
) -> None:
    sums[cell, 0, 0], counts[slot] = sums[cell, 0, 0] + skipped * counts[slot], 0
    for j in range(skipped, sums.shape[1]):
        own = np.uint64(j - skipped)
        total = add((sums[cell, j, 0], sums[cell, j, 1]), (recent[slot, own], 0.0))
        sums[cell, j, 0], sums[cell, j, 1], recent[slot, own] = total[0], total[1], 0.0


@subroutine
def _within(dense: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """The products about each cell's means. The constant is left as it was, and apart."""
    within, width = dense.copy(), sums.shape[1]
    within[1:width] = 0.0
    for cell in range(len(sums)):
        pair = width
        for i in range(1, width if sums[cell, 0, 0] else 0):
            mean = sums[cell, i, 0] / sums[cell, 0, 0]
            for j in range(i, width):
                within[pair, 1] -= mean * sums[cell, j, 0]
                pair += 1
    return within
