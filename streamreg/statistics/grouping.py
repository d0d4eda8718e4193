"""Number the distinct combinations (cells) of some integer keys."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from streamreg.statistics.columns import TILE, Columns, Selection, load
from streamreg.statistics.compiled import kernel, prefetch_row, subroutine

#: Keys whose every possible combination fits in this many slots a row are not hashed.
_SLOTS_PER_ROW = 10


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
    largest = max(-int(low.min()), int(high.max()))
    dtype = np.int32 if largest < 2**31 else np.int64
    possible = prod(b - a + 1 for a, b in zip(low.tolist(), high.tolist(), strict=True))
    if possible <= min(_SLOTS_PER_ROW * rows.size + 1024, 2**31 - 1):
        ids, used = _by_position(columns.table, *rows, low, high - low + 1)
        cells = np.empty((len(keys), len(used)), dtype)
        _unpack(used, low, high - low + 1, cells)
        return Groups(ids, cells)
    numbering = Numbering(len(keys))
    return Groups(numbering.number(keys, rows), numbering.cells.astype(dtype, copy=False))


class Numbering:
    """Numbers combinations of keys in the order in which they first appear, over many calls."""

    def __init__(self, keys: int) -> None:
        self.size = 0
        #: A hash table. Each slot has a number plus one, or 0 if it is free, and then its keys.
        self._slots = np.zeros((4 * TILE, 1 + keys), np.int64)

    def number(self, keys: Sequence[np.ndarray], rows: Selection) -> np.ndarray:
        columns, ids = Columns(keys), np.empty(rows.size, np.int32)
        self._slots, self.size = _by_hash(
            columns.table, rows.positions, self._slots, self.size, ids
        )
        return ids

    @property
    def cells(self) -> np.ndarray:
        """The keys of each number, as a (keys, size) array."""
        return _collect(self._slots, self.size)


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
    used, cell = np.empty(seen + 1, np.uint32), 0
    for slot in range(possible):
        used[cell], slots[slot], cell = slot, cell, cell + slots[slot]
    if seen < possible:
        for row in range(size):
            ids[row] = slots[np.uint32(ids[row])]
    return ids, used[:seen]


@kernel
def _unpack(slots: np.ndarray, low: np.ndarray, spans: np.ndarray, cells: np.ndarray) -> None:
    """``cells[:] = np.unravel_index(slots, spans) + low[:, None]``, using up `slots`."""
    for key in range(len(cells) - 1, -1, -1):
        span = np.uint32(spans[key])
        for cell in range(len(slots)):
            rest = np.uint32(slots[cell] // span) if key else np.uint32(0)
            cells[key, cell], slots[cell] = low[key] + np.int64(slots[cell] - rest * span), rest


@kernel
def _by_hash(
    table: np.ndarray, positions: np.ndarray, slots: np.ndarray, seen: int, ids: np.ndarray
) -> tuple[np.ndarray, int]:
    """Open addressing with linear probing, in a table that doubles when two thirds full."""
    tile = np.zeros((TILE, slots.shape[1]), np.int64)
    keys, homes = np.empty(TILE, np.int64), np.empty(TILE, np.int64)
    for start in range(0, len(ids), TILE):
        if 3 * (seen + TILE) > 2 * len(slots):
            slots = _doubled(slots)
        count = min(TILE, len(ids) - start)
        for key in range(len(table)):
            load(table, key, positions, start, count, 0, keys)
            for row in range(count):
                tile[row, 1 + key] = keys[row]
        for row in range(count):
            homes[row] = _home(tile, row, len(slots))
        for row in range(count):
            prefetch_row(slots, homes[min(row + 24, count - 1)])
            slot = _probe(slots, homes[row], tile, row)
            if not slots[slot, 0]:
                seen += 1
                tile[row, 0] = seen
                for part in range(slots.shape[1]):
                    slots[slot, part] = tile[row, part]
            ids[start + row] = slots[slot, 0] - 1
    return slots, seen


@subroutine
def _home(entries: np.ndarray, entry: int, capacity: int) -> int:
    """The high bits of a hash, so that doubling a table keeps its entries in order."""
    value = np.uint64(0)
    for key in range(1, entries.shape[1]):
        value = _scramble(value + np.uint64(entries[entry, key]))
    return np.int64((value >> np.uint64(32)) * np.uint64(capacity) >> np.uint64(32))


@subroutine
def _probe(slots: np.ndarray, slot: int, entries: np.ndarray, entry: int) -> int:
    """The slot that holds an entry's keys, or else the free one where they belong."""
    while slots[slot, 0]:
        same = True
        for key in range(1, slots.shape[1]):
            same &= slots[slot, key] == entries[entry, key]
        if same:
            break
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@subroutine
def _doubled(old: np.ndarray) -> np.ndarray:
    slots = np.zeros((2 * len(old), old.shape[1]), np.int64)
    for entry in range(len(old)):
        if old[entry, 0]:
            slot = _probe(slots, _home(old, entry, len(slots)), old, entry)
            for part in range(old.shape[1]):
                slots[slot, part] = old[entry, part]
    return slots


@kernel
def _collect(slots: np.ndarray, seen: int) -> np.ndarray:
    cells = np.empty((slots.shape[1] - 1, seen), np.int64)
    for slot in range(len(slots)):
        if slots[slot, 0]:
            for key in range(len(cells)):
                cells[key, slots[slot, 0] - 1] = slots[slot, 1 + key]
    return cells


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
