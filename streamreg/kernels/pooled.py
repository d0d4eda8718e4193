"""The quick way to the sums of a model whose factors shift the intercept and no slope.

Such a model needs the cross products of all rows together, and by cell only each column's sum.
Both are taken in float64, and kept if digits are safe once the cells' means are removed.
"""

import numpy as np

from streamreg.kernels.arrays import Floats, Floats2D, Floats3D, Ids, Ints2D
from streamreg.kernels.columns import TILE, Columns, Selection
from streamreg.kernels.compiled import inlined, kernel, subroutine
from streamreg.kernels.extended import add
from streamreg.kernels.machine import stack
from streamreg.kernels.scatter import PLACES, add_columns, locate
from streamreg.kernels.target import LANES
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
    columns: Columns, origin: np.ndarray, rows: Selection, ids: np.ndarray, cells: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """``((w * z) @ z.T)[triu_indices]`` as one cell, and ``(w * z)[:, ids == c].sum(1)`` for each.

    `z` and `w` are as in `products`. Returns None if digits are at risk.
    """
    table, width, doublings = columns.table, len(origin), (_LEAST_SUMS // cells).bit_length()
    dense, sums = np.zeros((1, width * (width + 1) // 2, 2)), np.zeros((cells, width, 2))
    recent = aligned_zeros(cells << doublings, -(-len(table) // LANES) * LANES)
    space, tile = workspace(1, width, TILE)
    slots, counts = np.empty(TILE, np.int32), np.zeros(len(recent), np.int32)
    factor, within = np.empty((width, width)), np.zeros_like(dense[0])
    scratch = space, tile, recent, slots, counts, factor, within
    is_safe = _sum(table, origin, rows.positions, ids, doublings, *scratch, dense[0], sums)
    return (dense, sums) if is_safe else None


@kernel
def _sum(
    table: Ints2D,
    origin: Floats,
    positions: Ids,
    ids: Ids,
    doublings: int,
    space: Floats3D,
    tile: Ints2D,
    recent: Floats2D,
    slots: Ids,
    counts: Ids,
    factor: Floats2D,
    within: Floats2D,
    dense: Floats2D,
    sums: Floats3D,
) -> bool:
    """`recent` has 2 ** `doublings` slots for each cell, with a float64 for each of `table`.

    Without weights the constant is left out of them, since its sum is the count.
    """
    width, turn = len(origin), (1 << doublings) - 1
    skipped = width - len(table)
    places, summed = stack(PLACES, np.int64), tile[HIGH, skipped:width]
    for start in range(0, len(ids), TILE):
        count = min(TILE, len(ids) - start)
        load_tile(table, origin, positions, start, count, space, tile)
        length = complete(space, 0, count)
        if not skipped:
            weigh(tile, length, width, False)
        add_plain(tile, length, width, dense, (table, next_row(positions, start + count)))
        if not start and count >= 8 * width and not well_conditioned(dense, dense, factor):
            return False
        if not (start // TILE + 1) % CARRY_EVERY:
            carry(dense)
        for row in range(count):
            slots[row] = ids[np.uint64(start + row)] << doublings | row & turn
        locate(np.int64(recent.ctypes.data), recent.strides[0], slots[:count], 0, places)
        add_columns(summed, length, places, recent.shape[1], recent)
        for row in range(count):
            slot = np.uint32(slots[row])
            counts[slot] += 1
            if counts[slot] == _CELL_ROWS:
                _carry_slot(recent, counts, np.int64(slot), skipped, slots[row] >> doublings, sums)
    carry(dense)
    for rest in range(len(recent)):
        _carry_slot(recent, counts, rest, skipped, rest >> doublings, sums)
    # The constant must be exactly the sum of the cells' indicators, or the rank comes out wrong.
    for j in range(width):
        total = 0.0, 0.0
        for cell in range(len(sums)):
            total = add(total, (sums[cell, j, 0], sums[cell, j, 1]))
        dense[j, 0], dense[j, 1] = total
    _centre(dense, sums, within)
    return well_conditioned(within, dense, factor)


@subroutine
def _carry_slot(
    recent: np.ndarray, counts: np.ndarray, slot: int, skipped: int, cell: int, sums: np.ndarray
) -> None:
    sums[cell, 0, 0], counts[slot] = sums[cell, 0, 0] + skipped * counts[slot], 0
    for j in range(skipped, sums.shape[1]):
        at = np.uint64(j - skipped)
        total = add((sums[cell, j, 0], sums[cell, j, 1]), (recent[slot, at], 0.0))
        sums[cell, j, 0], sums[cell, j, 1], recent[slot, at] = total[0], total[1], 0.0


@inlined
def _centre(dense: np.ndarray, sums: np.ndarray, within: np.ndarray) -> None:
    """Fill zeros `within` with the products about each cell's means, and the constant's apart."""
    width = sums.shape[1]
    for pair in range(len(dense)):
        if not 0 < pair < width:
            within[pair, 0], within[pair, 1] = dense[pair, 0], dense[pair, 1]
    for cell in range(len(sums)):
        pair = width
        for i in range(1, width if sums[cell, 0, 0] else 0):
            mean = sums[cell, i, 0] / sums[cell, 0, 0]
            for j in range(i, width):
                within[pair, 1] -= mean * sums[cell, j, 0]
                pair += 1
