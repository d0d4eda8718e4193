"""Sum all cross products of shifted columns, in each of a few cells, as double-doubles.

With ``z = [1, *columns] - origin``, this puts ``(w * z[i] * z[j])[rows of a cell].sum()`` in
``sums[cell, pair]``, which starts at zero. If there is one more column than `origin` calls for,
that one holds the weights ``w``.
"""

import numpy as np

from streamreg.kernels.arrays import Floats, Floats2D, Floats3D, Ids, Ints, Ints2D, Pointer
from streamreg.kernels.columns import TILE, Columns, Selection, address_of, load
from streamreg.kernels.compiled import inlined, kernel, subroutine
from streamreg.kernels.machine import prefetch, stack, start_of
from streamreg.kernels.tiles import GAP, complete, load_tile, next_row, point, weigh, workspace
from streamreg.kernels.triangle import (
    CARRY_EVERY,
    Ahead,
    add_extended,
    add_plain,
    carry,
    well_conditioned,
)

#: What a sweep over the rows does with each cell's.
_PLAIN, _EXTENDED, _SKIP = range(3)
#: The values that all cells' tiles together should hold, to stay in cache.
_CACHED_VALUES = 1 << 17


def choose_origin(
    columns: Columns, width: int, rows: Selection, tried: np.ndarray | None = None
) -> np.ndarray:
    """Each column's first or `tried` value if all lie within a factor of two of it, or else zero.

    ``np.where(((first / 2 <= x) & (x <= 2 * first)).all(axis=1), first, 0)``, for positive x.
    By Sterbenz's lemma the shift is then exact, and other columns have little to gain from one.
    """
    origin = np.zeros(width) if tried is None else tried.copy()
    _check_origin(columns.table, *rows, tried is None, origin)
    return origin


@kernel
def _check_origin(table: Ints2D, size: int, positions: Ids, is_new: bool, origin: Floats) -> None:
    values = stack(TILE, np.float64)
    for column in range(1, len(origin)):
        first, start, near = origin[column], 0, 0
        while near == start and start < size:
            count = min(TILE if start else 32, size - start)
            load(table, column - 1, positions, start, count, 0.0, values)
            first = values[0] if is_new and not start else first
            low, high = min(first / 2, first * 2), max(first / 2, first * 2)
            for row in range(count):
                near += (values[row] >= low) & (values[row] <= high)
            start += count
        origin[column] = first if near == size else 0.0


def sum_dense(
    columns: Columns,
    origin: np.ndarray,
    rows: Selection,
    ids: np.ndarray,
    may_round: bool,
    sums: np.ndarray,
) -> None:
    """``sums[c] = ((w * z * (ids == c)) @ z.T)[triu_indices]``, for rows in few cells c.

    If `may_round`, a cell is tried in float64, and summed again if its digits are at risk.
    """
    width, cells = len(origin), len(sums)
    fitting = max(_CACHED_VALUES // (cells * width), 16 * width, 64)
    space, tile = workspace(cells, width, min(fitting, TILE, 2 * rows.size // cells + 1))
    modes = np.full(cells, _PLAIN if may_round else _EXTENDED, np.int64)
    scratch = space, tile, np.empty(width), np.empty((width, width))
    while True:
        counters = np.zeros((3, cells), np.int64)
        if not _sweep(columns.table, origin, *rows, ids, modes, counters, *scratch, sums):
            return
        sums[modes == _EXTENDED] = 0.0


@kernel
def _sweep(
    table: Ints2D,
    origin: Floats,
    size: int,
    positions: Ids,
    ids: Ids,
    modes: Ints,
    counters: Ints2D,
    space: Floats3D,
    tile: Ints2D,
    norms: Floats,
    factor: Floats2D,
    sums: Floats3D,
) -> bool:
    """Deal the rows into a tile for each cell, and sum each tile as it fills.

    Afterwards `modes` marks the cells that need another sweep. Returns whether there are any.
    """
    width, cells, capacity = len(origin), len(sums), space.shape[2] - GAP
    filled, flushes, full = counters[0], counters[1], counters[2]
    places, values = stack(TILE, np.int64), stack(TILE, np.float64)
    start = 0
    while start < size:
        count, ready = min(capacity if cells == 1 else TILE, size - start), 1
        if cells == 1:
            load_tile(table, origin, positions, start, count, space, tile)
            filled[0] = count
        else:
            count, ready = _deal(ids, start, count, space, filled, places, full)
            _load_dealt(table, origin, positions, start, count, places, values, space)
        start += count
        ahead = table, next_row(positions, start) if cells == 1 else -1
        for at in range(ready if start < size else cells):
            cell = full[at] if start < size else at
            is_first, total = not flushes[cell], sums[cell]
            if is_first and start == size and modes[cell] == _PLAIN:
                modes[cell] = _EXTENDED  # One tile is soon done, and may be too short to test.
            if filled[cell] and modes[cell] != _SKIP:
                if cells > 1:
                    point(space, cell, len(table) == width, tile)
                length = complete(space, cell, filled[cell])
                is_trial = is_first and filled[cell] >= 8 * width
                modes[cell] = _flush(
                    tile, length, is_trial, modes[cell], norms, factor, total, ahead
                )
            filled[cell], flushes[cell] = 0, flushes[cell] + 1
            if modes[cell] == _PLAIN and (start == size or flushes[cell] % CARRY_EVERY == 0):
                carry(total)
    again = False
    for cell in range(cells):
        if modes[cell] == _PLAIN and not well_conditioned(sums[cell], sums[cell], factor):
            modes[cell], again = _EXTENDED, True
        else:
            modes[cell] = _SKIP
    return again


@inlined
def _deal(
    ids: np.ndarray,
    start: int,
    count: int,
    space: np.ndarray,
    filled: np.ndarray,
    places: Pointer,
    full: np.ndarray,
) -> tuple[int, int]:
    """Give rows their places in the flattened tiles, until one tile has no room left.

    Returns how many were placed, and how many cells, listed in `full`, are now worth summing.
    """
    capacity, stride, ready = space.shape[2] - GAP, space.shape[1] * space.shape[2], 0
    nearly = capacity - capacity // 8
    for row in range(count):
        cell = np.uint32(ids[np.uint64(start + row)])
        used = filled[cell] + 1
        places[row], filled[cell] = cell * stride + used - 1, used
        if used >= nearly:
            if used == nearly:
                full[ready], ready = cell, ready + 1
            if used == capacity:
                return row + 1, ready
    return count, ready


@subroutine
def _load_dealt(
    table: np.ndarray,
    origin: np.ndarray,
    positions: np.ndarray,
    start: int,
    count: int,
    places: Pointer,
    values: Pointer,
    space: np.ndarray,
) -> None:
    """Load rows to their `places`, and meanwhile fetch the next ones a cache line at a time."""
    flat, upcoming = start_of(space), next_row(positions, start + count)
    for column in range(len(table)):
        shift = origin[column + 1] if column + 1 < len(origin) else 0.0
        load(table, column, positions, start, count, shift, values)
        offset = (column + 1) * space.shape[2]
        for line in range(count // 8):
            prefetch(address_of(table, column, upcoming + 8 * line))
            for step in range(8):
                row = 8 * line + step
                flat[places[row] + offset] = values[row]
        for rest in range(count // 8 * 8, count):
            flat[places[rest] + offset] = values[rest]


@inlined
def _flush(
    tile: np.ndarray,
    length: int,
    is_trial: bool,
    mode: int,
    norms: np.ndarray,
    factor: np.ndarray,
    sums: np.ndarray,
    ahead: Ahead,
) -> int:
    """Sum a tile, and return its cell's mode. A trial usually shows whether float64 will do."""
    width, weighted = len(norms), len(ahead[0]) == len(norms)
    if mode == _PLAIN:
        if weighted:
            weigh(tile, length, width, False)
        add_plain(tile, length, width, sums, ahead)
        if not is_trial or well_conditioned(sums, sums, factor):
            return _PLAIN
        for pair in range(len(sums)):
            sums[pair, 1] = 0.0
    if weighted:
        weigh(tile, length, width, True)
    add_extended(tile, length, weighted, norms, sums, ahead)
    return _EXTENDED


@kernel
def sum_logs(values: Floats) -> float:
    """``np.log(values).sum()``, with one logarithm for as many as can be multiplied together."""
    total, product = 0.0, 1.0
    for value in values:
        if 1e-300 < product * value < 1e300:
            product *= value
        else:
            total, product = total + np.log(product), value
    return total + np.log(product)
