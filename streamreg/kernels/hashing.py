"""A hash table of integer keys: open addressing with linear probing, at most two thirds full."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamreg.kernels.arrays import Ids, Ints, Ints2D
from streamreg.kernels.columns import TILE, Columns, Selection, load_keys
from streamreg.kernels.compiled import inlined, kernel
from streamreg.kernels.machine import prefetch, prefetch_row, stack

_AHEAD = 24
_DIRECT_KEYS = 1 << 25


class Numbering:
    """Numbers combinations of keys as they appear. A number, once given, never changes."""

    def __init__(self, keys: int) -> None:
        self.size = 0
        #: Each slot has a number plus one, or 0 if it is free, and then its keys.
        self._slots = np.zeros((8 * TILE, 1 + keys), np.int64)
        #: A lone key that is small indexes this instead. Its untouched pages take no memory.
        self._direct = np.zeros(_DIRECT_KEYS if keys == 1 else 0, np.int32)
        #: How many keys are in the slots, and one more than the largest direct key.
        self._counts = np.zeros(2, np.int64)

    def number(self, keys: Sequence[np.ndarray], rows: Selection) -> np.ndarray:
        """The `ids` for which ``self.cells[:, ids] == keys[:, rows]``."""
        columns, ids, done = Columns.of_keys(keys), np.empty(rows.size, np.int32), 0
        tile = np.empty((TILE, 1 + len(keys)), np.int64)
        while True:
            tables = self._slots, self._direct, self._counts, tile
            done, self.size = _insert(columns.table, rows.positions, *tables, self.size, done, ids)
            if done == rows.size:
                return ids
            old = self._slots
            self._slots = np.zeros((2 * len(old), old.shape[1]), np.int64)
            _move(old, self._slots)

    @property
    def cells(self) -> np.ndarray:
        """The keys of each number, as a (keys, size) array."""
        cells = np.empty((self._slots.shape[1] - 1, self.size + 1), np.int64)
        _collect(self._slots, self._direct[: self._counts[1]], cells)
        return cells[:, 1:]

    @classmethod
    def of(cls, cells: np.ndarray) -> Numbering:
        """The numbering with these `cells`."""
        numbering = cls(len(cells))
        order = numbering.number(list(cells), Selection(cells.shape[1]))
        # Within a tile, direct keys were numbered before hashed ones.
        renumber = np.concatenate([[0], np.argsort(order) + 1])
        direct = numbering._direct[: numbering._counts[1]]
        direct[:], numbering._slots[:, 0] = renumber[direct], renumber[numbering._slots[:, 0]]
        return numbering

    def __reduce__(self) -> tuple[Any, ...]:
        return Numbering.of, (self.cells,)


class Positions:
    """Finds keys among some distinct ones."""

    def __init__(self, known: np.ndarray) -> None:
        self._slots = np.zeros((1 << (3 * len(known) // 2).bit_length(), 2), np.int64)
        _move(np.column_stack([np.arange(1, len(known) + 1), known]), self._slots)

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The position of each key, or -1."""
        entries, found = np.empty((len(keys), 2), np.int64), np.empty(len(keys), np.int32)
        entries[:, 1] = keys
        _find(self._slots, entries, found)
        return found


@kernel
def _find(slots: Ints2D, entries: Ints2D, found: Ids) -> None:
    for row in range(len(found)):
        entries[row, 0] = _home(entries, row, len(slots))
    for row in range(len(found)):
        prefetch_row(slots, entries[min(row + _AHEAD, len(found) - 1), 0])
        found[row] = slots[_probe(slots, entries[row, 0], entries, row), 0] - 1


@kernel
def _insert(
    table: Ints2D,
    positions: Ids,
    slots: Ints2D,
    direct: Ids,
    counts: Ints,
    tile: Ints2D,
    seen: int,
    done: int,
    ids: Ids,
) -> tuple[int, int]:
    """Number the rows from `done` on while there is room. Returns the new `done` and `seen`."""
    keys, rows, homes = stack(TILE, np.int64), stack(TILE, np.int64), stack(TILE, np.int64)
    while done < len(ids) and 3 * (counts[0] + TILE) <= 2 * len(slots):
        count = min(TILE, len(ids) - done)
        for key in range(len(table)):
            load_keys(table, key, positions, done, count, 0, keys)
            for row in range(count):
                tile[row, 1 + key] = keys[row]
        hashed, largest = 0, counts[1]
        for row in range(count):
            value = np.uint64(keys[row])
            prefetch(np.int64(direct.ctypes.data) + 4 * keys[min(row + 2 * _AHEAD, count - 1)])
            if value < len(direct):
                if not direct[value]:
                    seen += 1
                    direct[value], largest = seen, max(largest, keys[row] + 1)
                ids[np.uint64(done + row)] = direct[value] - 1
            else:
                rows[hashed], homes[hashed] = row, _home(tile, row, len(slots))
                hashed += 1
        counts[1] = largest
        for at in range(hashed):
            prefetch_row(slots, homes[min(at + _AHEAD, hashed - 1)])
            row = rows[at]
            slot = _probe(slots, homes[at], tile, row)
            if not slots[slot, 0]:
                seen, counts[0] = seen + 1, counts[0] + 1
                tile[row, 0] = seen
                for part in range(slots.shape[1]):
                    slots[slot, part] = tile[row, part]
            ids[np.uint64(done + row)] = slots[slot, 0] - 1
        done += count
    return done, seen


@inlined
def _home(entries: np.ndarray, entry: int, capacity: int) -> np.int64:
    """Fibonacci hashing. It takes the high bits, so a doubled table keeps its entries in order."""
    golden, half, value = np.uint64(0x9E3779B97F4A7C15), np.uint64(32), np.uint64(0)
    for key in range(1, entries.shape[1]):
        value = (value + np.uint64(entries[entry, key])) * golden
        value = (value ^ value >> half) * golden
    return np.int64((value >> half) * np.uint64(capacity) >> half)


@inlined
def _probe(slots: np.ndarray, home: int, entries: np.ndarray, entry: int) -> np.uint64:
    """The slot that holds an entry's keys, or else the free one where they belong."""
    slot = np.uint64(home)
    while slots[slot, 0]:
        same = True
        for key in range(1, slots.shape[1]):
            same &= slots[slot, key] == entries[entry, key]
        if same:
            break
        slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
    return slot


@kernel
def _move(old: Ints2D, slots: Ints2D) -> None:
    for entry in range(len(old)):
        if old[entry, 0]:
            slot = _probe(slots, _home(old, entry, len(slots)), old, entry)
            for part in range(old.shape[1]):
                slots[slot, part] = old[entry, part]


@kernel
def _collect(slots: Ints2D, direct: Ids, cells: Ints2D) -> None:
    for key in range(len(direct)):
        cells[0, np.uint32(direct[key])] = key
    for slot in range(len(slots)):
        for key in range(len(cells)):
            cells[key, np.uint64(slots[slot, 0])] = slots[slot, 1 + key]
