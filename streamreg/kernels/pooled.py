"""The quick way to the sums of a model whose factors shift the intercept and no slope.

Such a model needs the cross products of all rows together, and by cell only each column's sum.
Both are taken in float64, and kept if digits are safe once the cells' means are removed.
"""

import numpy as np

from streamreg.kernels.arrays import Floats, Floats2D, Floats3D, Ids, Ids2D, Ints2D, Pointer
from streamreg.kernels.columns import TILE, Columns, Selection, address_of
from streamreg.kernels.compiled import inlined, kernel, subroutine
from streamreg.kernels.extended import add
from streamreg.kernels.grouping import Packed, pack
from streamreg.kernels.machine import prefetch, stack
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
from streamreg.kernels.triangle import CARRY_EVERY, Ahead, add_plain, carry, well_conditioned
from streamreg.kernels.vectors import pushed, read, transposed, write, zero_square

#: The rows that a cell's sum takes in float64 before it is carried into double-double.
_CELL_ROWS = 128
#: Few cells each get several sums to take turns, so that a row need not wait for the one before.
_LEAST_SUMS = 128
#: Rows are counted by slot until they are carried, and then by cell.
_RECENT, _CARRIED = range(2)


def sum_pooled(
    columns: Columns, origin: np.ndarray, rows: Selection, keys: Packed
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """``((w * z) @ z.T)[triu_indices]`` as one cell, the words that occur, and each word's sums.

    Those are ``(w * z)[:, words == word].sum(1)``, with `z` and `w` as in `products`. Even a word
    that does not occur takes memory. Returns None if digits are at risk.
    """
    table, width, cells = columns.table, len(origin), 1 << keys.bits
    doublings = (_LEAST_SUMS // keys.most_cells).bit_length()
    dense, sums = np.zeros((1, width * (width + 1) // 2, 2)), np.zeros((cells, width, 2))
    recent = aligned_zeros(cells << doublings, -(-len(table) // LANES) * LANES)
    space, tile = workspace(1, width, TILE)
    counts, factor = np.zeros((2, len(recent)), np.int32), np.empty((width, width))
    words = keys.columns.table, keys.rows.positions, keys.packing, doublings
    scratch = space, tile, recent, counts, factor, np.zeros_like(dense[0])
    if not _sum(table, origin, *rows, *words, *scratch, dense[0], sums):
        return None
    used = np.flatnonzero(counts[_CARRIED, :cells])
    return dense, used, sums[used]


@kernel
def _sum(
    table: Ints2D,
    origin: Floats,
    size: int,
    positions: Ids,
    keys: Ints2D,
    key_positions: Ids,
    packing: Ints2D,
    doublings: int,
    space: Floats3D,
    tile: Ints2D,
    recent: Floats2D,
    counts: Ids2D,
    factor: Floats2D,
    within: Floats2D,
    dense: Floats2D,
    sums: Floats3D,
) -> bool:
    """`recent` has 2 ** `doublings` slots for each cell, with a float64 for each of `table`.

    Without weights the constant is left out of them, since its sum is the count.
    """
    width, turn, last = len(origin), (1 << doublings) - 1, len(recent) - 1
    skipped = width - len(table)
    slots, summed = stack(TILE, np.int64), tile[HIGH, skipped:width]
    for start in range(0, size, TILE):
        count = min(TILE, size - start)
        load_tile(table, origin, positions, start, count, space, tile)
        length = complete(space, 0, count)
        if not skipped:
            weigh(tile, length, width, False)
        add_plain(tile, length, width, dense, (table, next_row(positions, start + count)))
        if not start and count >= 8 * width and not well_conditioned(dense, dense, factor):
            return False
        if not (start // TILE + 1) % CARRY_EVERY:
            carry(dense)
        pack(keys, key_positions, packing, start, count, slots)
        for row in range(length >> 3):  # The mask also gives a slot to the zeros after the rows.
            slots[row] = (slots[row] << doublings | row & turn) & last
        _add_to_slots(summed, length, slots, recent, (keys, next_row(key_positions, start + count)))
        for row in range(count):
            slot = np.uint64(slots[row])
            counts[_RECENT, slot] += 1
            if counts[_RECENT, slot] == _CELL_ROWS:
                _carry_slot(recent, counts, slots[row], skipped, slots[row] >> doublings, sums)
    carry(dense)
    for rest in range(len(recent)):
        if counts[_RECENT, rest]:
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
def _add_to_slots(
    columns: np.ndarray, length: int, slots: Pointer, recent: np.ndarray, ahead: Ahead
) -> None:
    """As `scatter.add_columns`, for sums that are in cache and fill whole vectors.

    Meanwhile it fetches the next tile of the keys.
    """
    keys, upcoming = ahead
    for column in range(0, recent.shape[1], LANES):
        first = np.int64(recent.ctypes.data) + 8 * column
        starts = stack(LANES, np.int64)
        for k in range(LANES):
            starts[k] = columns[np.uint64(min(column + k, len(columns) - 1))]
        for at in range(0, length, 8 * LANES):
            for key in range(0 if column or at & 63 else len(keys)):
                prefetch(address_of(keys, key, upcoming + (at >> 3)))
            rows = zero_square()
            for k in range(LANES):
                rows = pushed(rows, read(starts[k] + at))
            rows = transposed(rows)
            for k in range(LANES):
                to = first + recent.strides[0] * slots[(at >> 3) + k]
                write(to, read(to) + rows[k])


@subroutine
def _carry_slot(
    recent: np.ndarray, counts: np.ndarray, slot: int, skipped: int, cell: int, sums: np.ndarray
) -> None:
    sums[cell, 0, 0] += skipped * counts[_RECENT, slot]
    counts[_CARRIED, cell] += counts[_RECENT, slot]
    counts[_RECENT, slot] = 0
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
