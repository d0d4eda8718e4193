"""Number the distinct combinations (cells) of some integer keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from streamreg.kernels.arrays import Ids, Ids2D, Ints, Ints2D, Pointer
from streamreg.kernels.columns import TILE, Columns, Selection, load_keys
from streamreg.kernels.compiled import interpretable, kernel, subroutine
from streamreg.kernels.hashing import Numbering
from streamreg.kernels.machine import stack

#: Keys whose every possible combination fits in this many slots a row are not sorted.
_SLOTS_PER_ROW = 4
_INT64_MAX = 2**63 - 1


class Cells(NamedTuple):
    #: The cell of each selected row.
    ids: np.ndarray
    #: The keys of each cell, as a (keys, cells) array of int32 or int64.
    cells: np.ndarray

    @property
    def size(self) -> int:
        return self.cells.shape[1]


@dataclass(frozen=True, eq=False)
class Packed:
    """Some rows' keys as words, in which each key has just enough bits for its range."""

    columns: Columns
    rows: Selection
    low: Sequence[int]
    high: Sequence[int]

    @classmethod
    def of(cls, keys: Sequence[np.ndarray], rows: Selection, sizes: Sequence[int] = ()) -> Packed:
        """A key with a size other than 0 is known to lie in ``range(size)``."""
        sizes = sizes or [0] * len(keys)
        columns, extents = Columns.of_keys(keys), np.array([[0] * len(keys), sizes], np.int64)
        _extents(columns.table, *rows, extents)
        return cls(columns, rows, *extents.tolist())

    @cached_property
    def packing(self) -> np.ndarray:
        """Each key's least value, and its bits."""
        widths = [(b - a).bit_length() for a, b in zip(self.low, self.high, strict=True)]
        return np.array([self.low, widths], np.int64)

    @cached_property
    def bits(self) -> int:
        return sum(self.packing[1].tolist())

    @property
    def most_cells(self) -> int:
        return prod(b - a + 1 for a, b in zip(self.low, self.high, strict=True))

    @property
    def dtype(self) -> type:
        return np.int32 if max(-min(self.low), max(self.high)) < 2**31 else np.int64

    def cells(self, words: np.ndarray) -> np.ndarray:
        """The keys in some words, as a (keys, words) array."""
        cells: np.ndarray = np.empty((len(self.low), len(words)), self.dtype)
        _unpack(words, self.packing, cells)
        return cells


def group(keys: Sequence[np.ndarray], rows: Selection | None = None) -> Cells:
    """``np.unique(keys, axis=1, return_inverse=True)``, many times faster.

    Each row's keys are packed into one word, which indexes a table if that is small and is
    sorted if not. Keys too spread out for one word are hashed, and their cells are not in order.
    """
    rows = rows or Selection(len(keys[0]))
    if not keys or not rows.size:
        return Cells(np.zeros(rows.size, np.int32), np.empty((len(keys), min(rows.size, 1)), "i8"))
    packed = Packed.of(keys, rows)
    columns, packing, bits = packed.columns, packed.packing, packed.bits
    row_bits, ids = rows.size.bit_length(), np.empty(rows.size, np.int32)
    if bits < 31 and 1 << bits <= _SLOTS_PER_ROW * rows.size + 1024:
        slots, words = np.zeros(1 << bits, np.int32), np.empty(min(1 << bits, rows.size) + 1, "i8")
        count = _number_by_slot(columns.table, rows.positions, packing, slots, ids, words)
    elif bits + row_bits < 64:
        words = np.empty(rows.size, np.int64)
        _pack_with_rows(columns.table, rows.positions, packing, row_bits, words)
        words.sort()
        count = _number_sorted(words, row_bits, ids)
    else:
        numbering = Numbering(len(keys))
        return Cells(numbering.number(keys, rows), numbering.cells.astype(packed.dtype, copy=False))
    return Cells(ids, packed.cells(words[:count]))


@kernel
def _extents(table: Ints2D, size: int, positions: Ids, extents: Ints2D) -> None:
    """Each key's least and greatest value. The second row starts with the sizes that are known."""
    tile = stack(TILE, np.int64)
    for key in range(len(table)):
        if extents[1, key]:
            extents[1, key] -= 1
            continue
        least, most = _INT64_MAX, -_INT64_MAX - 1
        for start in range(0, size, TILE):
            count = min(TILE, size - start)
            load_keys(table, key, positions, start, count, 0, tile)
            for row in range(count):
                least, most = min(least, tile[row]), max(most, tile[row])
        extents[0, key], extents[1, key] = least, most


@subroutine
def pack(
    table: np.ndarray,
    positions: np.ndarray,
    packing: np.ndarray,
    start: int,
    count: int,
    words: Pointer,
) -> None:
    """Pack `count` rows from `start` on. `packing` has each key's least value, and its bits."""
    load_keys(table, 0, positions, start, count, packing[0, 0], words)
    tile = stack(TILE, np.int64)
    for key in range(1, len(table)):
        load_keys(table, key, positions, start, count, packing[0, key], tile)
        width = packing[1, key]
        for row in range(count):
            words[row] = words[row] << width | tile[row]


@interpretable
def _unpack(words: Ints, packing: Ints2D, cells: Ids2D | Ints2D) -> None:
    shift = 0
    for key in range(len(cells) - 1, -1, -1):
        low, mask = packing[0, key], (1 << packing[1, key]) - 1
        for cell in range(cells.shape[1]):
            cells[key, cell] = low + (words[cell] >> shift & mask)
        shift += packing[1, key]


@kernel
def _number_by_slot(
    table: Ints2D,
    positions: Ids,
    packing: Ints2D,
    slots: Ids,
    ids: Ids,
    used: Ints,
) -> int:
    words = stack(TILE, np.int64)
    for start in range(0, len(ids), TILE):
        size = min(TILE, len(ids) - start)
        pack(table, positions, packing, start, size, words)
        for row in range(size):
            ids[np.uint64(start + row)] = words[row]
            slots[np.uint64(words[row])] = 1
    count = 0
    for slot in range(len(slots)):
        used[count], slots[slot], count = slot, count, count + slots[slot]
    for row in range(len(ids)):
        ids[row] = slots[np.uint32(ids[row])]
    return count


@kernel
def _pack_with_rows(
    table: Ints2D, positions: Ids, packing: Ints2D, row_bits: int, words: Ints
) -> None:
    """Put each row's number under its keys, so that a plain sort does the work of an argsort."""
    packed = stack(TILE, np.int64)
    for start in range(0, len(words), TILE):
        size = min(TILE, len(words) - start)
        pack(table, positions, packing, start, size, packed)
        for row in range(size):
            words[np.uint64(start + row)] = packed[row] << row_bits | start + row


@kernel
def _number_sorted(words: Ints, row_bits: int, ids: Ids) -> int:
    """Number the rows, and move the distinct words to the front."""
    cell, last = -1, -1
    for at in range(len(words)):
        word, row = words[at] >> row_bits, words[at] & (1 << row_bits) - 1
        cell += word != last
        ids[np.uint64(row)], words[np.uint64(cell)], last = cell, word, word
    return cell + 1


def take_codes(keys: np.ndarray, low: int, codes: np.ndarray) -> np.ndarray:
    """``codes[keys - low]``, or -1 for a key out of range, as one in a null's place may be."""
    keys = np.ascontiguousarray(keys, np.int32 if np.can_cast(keys.dtype, "i4") else np.int64)
    taken = np.empty(len(keys), np.int32)
    _take_codes(keys, low, codes, taken)
    return taken


@interpretable
def _take_codes(keys: Ids | Ints, low: int, codes: Ids, taken: Ids) -> None:
    for row in range(len(keys)):
        at = np.uint64(np.int64(keys[row]) - low)
        taken[row] = codes[at] if at < len(codes) else -1
