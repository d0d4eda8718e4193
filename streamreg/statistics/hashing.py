"""A hash table of integer keys: open addressing with linear probing, at most two thirds full."""

from collections.abc import Sequence

import numpy as np

from streamreg.statistics.columns import TILE, Columns, Selection, load
from streamreg.statistics.compiled import inlined, kernel, prefetch_row

_AHEAD = 24


class Numbering:
    """Numbers combinations of keys in the order in which they first appear, over many calls."""

    def __init__(self, keys: int) -> None:
        self.size = 0
        #: Each slot has a number plus one, or 0 if it is free, and then its keys.
        self._slots = np.zeros((8 * TILE, 1 + keys), np.int64)

    def number(self, keys: Sequence[np.ndarray], rows: Selection) -> np.ndarray:
        columns, ids, done = Columns(keys), np.empty(rows.size, np.int32), 0
        while True:
            done, self.size = _insert(
                columns.table, rows.positions, self._slots, self.size, done, ids
            )
            if done == rows.size:
                return ids
            old = self._slots
            self._slots = np.zeros((2 * len(old), old.shape[1]), np.int64)
            _move(old, self._slots)

    @property
    def cells(self) -> np.ndarray:
        """The keys of each number, as a (keys, size) array."""
        cells = np.empty((self._slots.shape[1] - 1, self.size + 1), np.int64)
        _collect(self._slots, cells)
        return cells[:, 1:]


@kernel
def _insert(
    table: np.ndarray,
    positions: np.ndarray,
    slots: np.ndarray,
    seen: int,
    done: int,
    ids: np.ndarray,
) -> tuple[int, int]:
    """Number the rows from `done` on while there is room. Returns the new `done` and `seen`."""
    tile = np.zeros((TILE, slots.shape[1]), np.int64)
    keys, homes = np.empty(TILE, np.int64), np.zeros(TILE + _AHEAD, np.int64)
    while done < len(ids) and 3 * (seen + TILE) <= 2 * len(slots):
        count = min(TILE, len(ids) - done)
        for key in range(len(table)):
            load(table, key, positions, done, count, 0, keys)
            for row in range(count):
                tile[row, 1 + key] = keys[row]
        for row in range(count):
            homes[row] = _home(tile, row, len(slots))
        for row in range(_AHEAD):
            prefetch_row(slots, homes[row])
        for row in range(count):
            prefetch_row(slots, homes[row + _AHEAD])
            slot = _probe(slots, homes[row], tile, row)
            if not slots[slot, 0]:
                seen += 1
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
def _move(old: np.ndarray, slots: np.ndarray) -> None:
    for entry in range(len(old)):
        if old[entry, 0]:
            slot = _probe(slots, _home(old, entry, len(slots)), old, entry)
            for part in range(old.shape[1]):
                slots[slot, part] = old[entry, part]


@kernel
def _collect(slots: np.ndarray, cells: np.ndarray) -> None:
    for slot in range(len(slots)):
        for key in range(len(cells)):
            cells[key, np.uint64(slots[slot, 0])] = slots[slot, 1 + key]
