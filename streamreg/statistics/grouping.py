"""Number the distinct combinations (cells) of some integer keys."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamreg.statistics.columns import TILE, Columns, Selection, load
from streamreg.statistics.compiled import kernel, prefetch, subroutine


class Groups(NamedTuple):
    #: The cell of each selected row.
    ids: np.ndarray
    #: The keys of each cell, as a (keys, cells) array.
    cells: np.ndarray

    @property
    def size(self) -> int:
        return self.cells.shape[1]


def group(keys: Sequence[np.ndarray], rows: Selection | None = None) -> Groups:
    """``np.unique(keys, axis=1, return_inverse=True)`` in linear time, and so not always sorted."""
    rows = rows or Selection(len(keys[0]))
    if not keys or not rows.size:
        return Groups(np.zeros(rows.size, np.int32), np.empty((len(keys), min(rows.size, 1)), "i8"))
    columns = Columns(keys)
    low, high = _extents(columns.table, *rows)
    spans = high.astype(np.float64) - low + 1
    # Beyond 2⁵³ the spans above are rounded, so such keys are always hashed.
    if spans.prod() <= 4 * rows.size + 1024 and max(-int(low.min()), high.max()) < 2**52:
        return Groups(*_by_position(columns.table, *rows, low, high - low + 1))
    return Groups(*_by_hash(columns.table, *rows))


@kernel
def _extents(table: np.ndarray, size: int, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.empty(len(table), np.int64), np.empty(len(table), np.int64)
    tile = np.empty(TILE, np.int64)
    for key in range(len(table)):
        least, most = np.iinfo(np.int64).max, np.iinfo(np.int64).min
        for start in range(0, size, TILE):
            count = min(TILE, size - start)
            load(table, key, positions, start, count, 0, tile)
            for row in range(count):
                least, most = min(least, tile[row]), max(most, tile[row])
        low[key], high[key] = least, most
    return low, high


@kernel
def _by_position(
    table: np.ndarray, size: int, positions: np.ndarray, low: np.ndarray, spans: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give every possible cell a slot. The cells come out sorted, which makes merges sequential."""
    possible = 1
    for span in spans:
        possible *= span
    slots, ids = np.zeros(possible, np.int32), np.zeros(size, np.int32)
    tile = np.empty(TILE, np.int64)
    for start in range(0, size, TILE):
        count = min(TILE, size - start)
        part = ids[start:]
        for key in range(len(table)):
            load(table, key, positions, start, count, low[key], tile)
            span = spans[key]
            for row in range(count):
                part[row] = part[row] * span + tile[row]
        for row in range(count):
            slots[np.uint32(part[row])] = 1
    seen = 0
    for slot in range(possible):
        seen += slots[slot]
    cells, cell = np.empty((len(table), seen), np.int64), 0
    for slot in range(possible):
        if slots[slot]:
            slots[slot], rest = cell, np.uint32(slot)
            for key in range(len(table) - 1, -1, -1):
                span = np.uint32(spans[key])
                cells[key, cell], rest = low[key] + np.int64(rest % span), np.uint32(rest // span)
            cell += 1
    if seen < possible:
        for row in range(size):
            ids[row] = slots[np.uint32(ids[row])]
    return ids, cells


@kernel
def _by_hash(table: np.ndarray, size: int, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Open addressing with linear probing, in a table at most two thirds full."""
    width, bits = len(table), 4
    while 1 << bits < size + size // 2:
        bits += 1
    slots, ids = np.zeros(1 << bits, np.int32), np.empty(size, np.int32)
    found, seen = np.empty((size, width), np.int64), 0
    tile, homes = np.empty((width, TILE), np.int64), np.empty(TILE, np.uint64)
    for start in range(0, size, TILE):
        count = min(TILE, size - start)
        homes[:] = 0
        for key in range(width):
            load(table, key, positions, start, count, 0, tile[key])
            for row in range(count):
                homes[row] = _scramble(homes[row] + np.uint64(tile[key, row]))
        for row in range(count):
            homes[row] >>= np.uint64(64 - bits)
            prefetch(np.int64(slots.ctypes.data) + 4 * np.int64(homes[row]))
        for row in range(count):
            slot = np.int64(homes[row])
            while slots[slot]:
                same = True
                for key in range(width):
                    same &= found[slots[slot] - 1, key] == tile[key, row]
                if same:
                    break
                slot = (slot + 1) & (len(slots) - 1)
            if not slots[slot]:
                for key in range(width):
                    found[seen, key] = tile[key, row]
                seen += 1
                slots[slot] = seen
            ids[start + row] = slots[slot] - 1
    cells = np.empty((width, seen), np.int64)
    for key in range(width):
        for cell in range(seen):
            cells[key, cell] = found[cell, key]
    return ids, cells


@subroutine
def _scramble(value: np.uint64) -> np.uint64:
    """Fibonacci hashing, with a fold so that high bits reach the next key too."""
    golden = np.uint64(0x9E3779B97F4A7C15)
    value *= golden
    return (value ^ (value >> np.uint64(32))) * golden


@kernel
def sort_by_cell(
    ids: np.ndarray, cells: int, positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The selected rows' positions ordered by cell, and where each cell's run starts and ends."""
    bounds = np.zeros(cells + 1, np.int64)
    for cell in ids:
        bounds[np.uint32(cell + 1)] += 1
    heads = np.empty(cells, np.uint32)
    for cell in range(cells):
        heads[cell] = bounds[cell]
        bounds[cell + 1] += bounds[cell]
    ordered = np.empty(len(ids), np.int32)
    for row in range(len(ids)):
        cell = np.uint32(ids[row])
        head = heads[cell]
        heads[cell] = head + 1
        ordered[head] = positions[row] if len(positions) else row
    return ordered, bounds
