"""Kernels that sum cross products of shifted columns, by cell, as double-doubles.

With ``z = [1, *columns] - origin``, each puts ``(w * z[i] * z[j])[rows of a cell].sum()`` in
``sums[cell, pair]``, which starts at zero. If `table` has one more column than `origin` calls for,
that one holds the weights ``w``.
"""

import threading

import numpy as np

from streamreg.statistics import tiles as tile
from streamreg.statistics.columns import TILE, Selection, load, prefetch_value
from streamreg.statistics.compiled import inlined, kernel, prefetch_row, subroutine
from streamreg.statistics.extended import add, multiply

#: What a sweep over the rows does with each cell's.
_PLAIN, _EXTENDED, _SKIP = range(3)
#: The tiles that are added in float64 before their sum is carried into double-double.
_CARRY_EVERY = 8
#: The values that all cells' tiles together should hold, to stay in cache.
_CACHED_VALUES = 1 << 17

_thread = threading.local()


def choose_origin(
    table: np.ndarray, width: int, size: int, positions: np.ndarray, tried: np.ndarray | None = None
) -> np.ndarray:
    """Each column's first or `tried` value if all lie within a factor of two of it, or else zero.

    By Sterbenz's lemma the shift is then exact, and other columns have little to gain from one.
    """
    origin = np.zeros(width) if tried is None else tried.copy()
    _check_origin(table, size, positions, tried is None, origin)
    return origin


@kernel
def _check_origin(
    table: np.ndarray, size: int, positions: np.ndarray, is_new: bool, origin: np.ndarray
) -> None:
    values = np.empty(TILE)
    for column in range(1, len(origin)):
        first, start, near = origin[column], np.int64(0), 0
        while near == start and start < size:
            count = min(TILE if start else 32, int(size - start))
            load(table, column - 1, positions, start, count, 0.0, values)
            first = values[0] if is_new and not start else first
            low, high = min(first / 2, first * 2), max(first / 2, first * 2)
            for row in range(count):
                near += (values[row] >= low) & (values[row] <= high)
            start += count
        origin[column] = first if near == size else 0.0


def sum_dense(
    table: np.ndarray,
    origin: np.ndarray,
    rows: Selection,
    ids: np.ndarray,
    may_round: bool,
    sums: np.ndarray,
) -> None:
    """All pairs i ≤ j, for rows that fall into few cells `ids`.

    If `may_round`, a cell is tried in float64, and summed again if its digits are at risk.
    """
    width, cells = len(origin), len(sums)
    fitting = max(_CACHED_VALUES // (cells * width), 16 * width, 64)
    capacity = -(-min(fitting, TILE, 2 * rows.size // cells + 1) // tile.STEP) * tile.STEP
    tiles = _workspace(cells + 2, width, capacity)
    modes = np.full(cells, _PLAIN if may_round else _EXTENDED, np.int8)
    factor = np.empty((width, width))
    while _sweep(table, origin, *rows, ids, modes, tiles, factor, sums):
        pass


def _workspace(count: int, width: int, capacity: int) -> np.ndarray:
    """Tiles aligned to cache lines. Each thread keeps its own, as fresh memory is slow to touch."""
    shape = count, width + tile.SPARE_COLUMNS, capacity + 8  # Powers of two would collide in cache.
    size = shape[0] * shape[1] * shape[2]
    if len(getattr(_thread, "space", ())) < size:
        space = np.zeros(size + 8)
        _thread.space = space[-space.ctypes.data % 64 // 8 :]
    return _thread.space[:size].reshape(shape)


@kernel
def _sweep(
    table: np.ndarray,
    origin: np.ndarray,
    size: int,
    positions: np.ndarray,
    ids: np.ndarray,
    modes: np.ndarray,
    tiles: np.ndarray,
    factor: np.ndarray,
    sums: np.ndarray,
) -> bool:
    """Deal the rows into a tile for each cell, and sum each tile as it fills.

    Afterwards `modes` marks the cells that need another sweep. Returns whether there are any.
    """
    width, cells, capacity = len(origin), len(sums), tiles.shape[2] - 8
    filled, flushes = np.zeros(cells, np.uint32), np.zeros(cells, np.int64)
    full, places = np.zeros(cells, np.int64), np.empty(TILE, np.uint64)
    values, norms = np.empty(TILE), np.empty(width)
    start = np.int64(0)
    while start < size:
        count, ready = min(capacity if cells == 1 else TILE, size - start), 1
        if cells == 1:
            _load_columns(table, origin, positions, start, count, tiles[0])
            filled[0] = count
        else:
            count, ready = _deal(ids[start : start + count], tiles, filled, places, full)
            _load_dealt(table, origin, positions, start, places[:count], values, tiles)
        start += count
        ahead = table, _next_row(positions, start) if cells == 1 else -1
        for at in range(ready if start < size else cells):
            cell = full[at] if start < size else at
            is_first, own = not flushes[cell], sums[cell]
            if is_first and start == size and modes[cell] == _PLAIN:
                modes[cell] = _EXTENDED  # One tile is soon done, and may be too short to test.
            if filled[cell] and modes[cell] != _SKIP:
                _flush(tiles, cell, filled[cell], is_first, modes, norms, factor, own, ahead)
            filled[cell], flushes[cell] = 0, flushes[cell] + 1
            if modes[cell] == _PLAIN and (start == size or flushes[cell] % _CARRY_EVERY == 0):
                tile.carry(own)
    again = False
    for cell in range(cells):
        if modes[cell] == _PLAIN and not tile.well_conditioned(sums[cell], factor):
            modes[cell], again = _EXTENDED, True
            sums[cell] = 0.0
        else:
            modes[cell] = _SKIP
    return again


@inlined
def _deal(
    ids: np.ndarray, tiles: np.ndarray, filled: np.ndarray, places: np.ndarray, full: np.ndarray
) -> tuple[int, int]:
    """Give rows their places in the flattened tiles, until one tile has no room left.

    Returns how many were placed, and how many cells, listed in `full`, are now worth summing.
    """
    capacity, stride, ready = tiles.shape[2] - 8, tiles.shape[1] * tiles.shape[2], 0
    nearly = capacity - capacity // 8
    for row in range(len(ids)):
        cell = np.uint32(ids[row])
        used = filled[cell] + 1
        places[row], filled[cell] = cell * stride + used - 1, used
        if used >= nearly:
            if used == nearly:
                full[ready], ready = cell, ready + 1
            if used == capacity:
                return row + 1, ready
    return len(ids), ready


@inlined
def _next_row(positions: np.ndarray, done: int) -> int:
    """The stored row after the first `done` selected ones."""
    return positions[done - 1] + 1 if len(positions) else done


@subroutine
def _load_dealt(
    table: np.ndarray,
    origin: np.ndarray,
    positions: np.ndarray,
    start: int,
    places: np.ndarray,
    values: np.ndarray,
    tiles: np.ndarray,
) -> None:
    """Load rows to their `places`, and meanwhile fetch the next ones a cache line at a time."""
    count, flat = len(places), tiles.reshape(-1)
    upcoming = _next_row(positions, start + count)
    for column in range(len(table)):
        shift = origin[column + 1] if column + 1 < len(origin) else 0.0
        load(table, column, positions, start, count, shift, values)
        offset = np.uint64((column + 1) * tiles.shape[2])
        for line in range(count // 8):
            prefetch_value(table, column, upcoming + 8 * line)
            for step in range(8):
                row = np.uint64(8 * line + step)
                flat[places[row] + offset] = values[row]
        for rest in range(count // 8 * 8, count):
            flat[places[rest] + offset] = values[rest]


@subroutine
def _load_columns(
    table: np.ndarray,
    origin: np.ndarray,
    positions: np.ndarray,
    start: int,
    count: int,
    out: np.ndarray,
) -> None:
    for column in range(len(table)):
        shift = origin[column + 1] if column + 1 < len(origin) else 0.0
        load(table, column, positions, start, count, shift, out[column + 1])


@inlined
def _flush(
    tiles: np.ndarray,
    cell: int,
    count: int,
    is_first: bool,
    modes: np.ndarray,
    norms: np.ndarray,
    factor: np.ndarray,
    sums: np.ndarray,
    ahead: tile.Ahead,
) -> None:
    """Sum a cell's tile. The first usually shows whether float64 will do, which saves a sweep."""
    width, weighted = len(norms), len(ahead[0]) == len(norms)
    own = tiles[cell], tiles[-2 if weighted else cell], tiles[-1]  # The last two are spare.
    padded = tile.complete(own, np.int64(count), width, weighted)
    if modes[cell] == _PLAIN:
        tile.add_plain(own, padded, width, sums, ahead)
        if is_first and count >= 8 * width and not tile.well_conditioned(sums, factor):
            modes[cell] = _EXTENDED
            for pair in range(len(sums)):
                sums[pair, 1] = 0.0
    if modes[cell] == _EXTENDED:
        tile.add_extended(own, padded, weighted, norms, sums, ahead)


def sum_scattered(
    table: np.ndarray,
    origin: np.ndarray,
    rows: Selection,
    ids: np.ndarray,
    pairs: np.ndarray,
    sums: np.ndarray,
) -> None:
    """The pairs ``zip(*pairs)`` in double-double, for rows that fall into many cells `ids`."""
    _scatter(table, origin, rows.positions, ids, pairs, _workspace(3, len(origin), TILE), sums)


@kernel
def _scatter(
    table: np.ndarray,
    origin: np.ndarray,
    positions: np.ndarray,
    ids: np.ndarray,
    pairs: np.ndarray,
    tiles: np.ndarray,
    sums: np.ndarray,
) -> None:
    weighted = len(table) == len(origin)
    plain, high, low = own = tiles[0], tiles[1 if weighted else 0], tiles[2]
    for start in range(0, len(ids), TILE):
        count = min(TILE, len(ids) - start)
        _load_columns(table, origin, positions, start, count, plain)
        tile.complete(own, count, len(origin), weighted)
        for row in range(count):
            prefetch_row(sums, ids[min(start + row + 16, len(ids) - 1)])
            cell = np.uint32(ids[start + row])
            for pair in range(pairs.shape[1]):
                i, j = np.uint32(pairs[0, pair]), np.uint32(pairs[1, pair])
                left = high[i, row], low[i, row] if weighted else 0.0
                product = multiply(left, (plain[j, row], 0.0))
                total = add((sums[cell, pair, 0], sums[cell, pair, 1]), product)
                sums[cell, pair, 0], sums[cell, pair, 1] = total


@kernel
def count_rows(ids: np.ndarray, counts: np.ndarray) -> None:
    """``np.add.at(counts, ids, 1)``"""
    for cell in ids:
        counts[np.uint32(cell)] += 1
