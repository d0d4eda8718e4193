"""Number the distinct combinations (cells) of some integer keys."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamreg.kernels.columns import TILE, Columns, Selection, load
from streamreg.kernels.compiled import kernel, subroutine
from streamreg.kernels.hashing import Numbering

#: Keys whose every possible combination fits in this many slots a row are not sorted.
_SLOTS_PER_ROW = 4


class Cells(NamedTuple):
    #: The cell of each selected row.
    ids: np.ndarray
    #: The keys of each cell, as a (keys, cells) array of int32 or int64.
    cells: np.ndarray

    @property
    def size(self) -> int:
        return self.cells.shape[1]


def group(keys: Sequence[np.ndarray], rows: Selection | None = None) -> Cells:
    """``np.unique(keys, axis=1, return_inverse=True)``, many times faster.

    Each row's keys are packed into one word, which indexes a table if that is small and is
    sorted if not. Keys too spread out for one word are hashed, and their cells are not in order.
    """
    rows = rows or Selection(len(keys[0]))
    if not keys or not rows.size:
        return Cells(np.zeros(rows.size, np.int32), np.empty((len(keys), min(rows.size, 1)), "i8"))
    columns = Columns(keys)
    low, high = (ends.tolist() for ends in _extents(columns.table, *rows))
    widths = [(b - a).bit_length() for a, b in zip(low, high, strict=True)]
    bits, row_bits = sum(widths), rows.size.bit_length()
    dtype = np.int32 if max(-min(low), max(high)) < 2**31 else np.int64
    packing, ids = np.array([low, widths]), np.empty(rows.size, np.int32)
    if bits < 31 and 1 << bits <= _SLOTS_PER_ROW * rows.size + 1024:
        slots, words = np.zeros(1 << bits, np.int32), np.empty(min(1 << bits, rows.size) + 1, "i4")
        count = _number_by_slot(columns.table, rows.positions, packing, slots, ids, words)
    elif bits + row_bits < 64:
        words = np.empty(rows.size, np.int64)
        _pack_with_rows(columns.table, rows.positions, packing, row_bits, words)
        words.sort()
        count = _number_sorted(words, row_bits, ids)
    else:
        numbering = Numbering(len(keys))
        return Cells(numbering.number(keys, rows), numbering.cells.astype(dtype, copy=False))
    cells = np.empty((len(keys), count), dtype)
    _unpack(words, packing, cells)
    return Cells(ids, cells)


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


@subroutine
def _pack(
    table: np.ndarray,
    positions: np.ndarray,
    packing: np.ndarray,
    start: int,
    tile: np.ndarray,
    words: np.ndarray,
) -> None:
    """Pack the rows from `start` on. `packing` has each key's least value, and its bits."""
    load(table, 0, positions, start, len(words), packing[0, 0], words)
    for key in range(1, len(table)):
        load(table, key, positions, start, len(words), packing[0, key], tile)
        width = packing[1, key]
        for row in range(len(words)):
            words[row] = words[row] << width | tile[row]


@kernel
def _unpack(words: np.ndarray, packing: np.ndarray, cells: np.ndarray) -> None:
    shift = 0
    for key in range(len(cells) - 1, -1, -1):
        low, mask = packing[0, key], (1 << packing[1, key]) - 1
        for cell in range(cells.shape[1]):
            cells[key, cell] = low + (words[cell] >> shift & mask)
        shift += packing[1, key]


@kernel
def _number_by_slot(
    table: np.ndarray,
    positions: np.ndarray,
    packing: np.ndarray,
    slots: np.ndarray,
    ids: np.ndarray,
    used: np.ndarray,
) -> int:
    tile, words = np.empty(TILE, np.int64), np.empty(TILE, np.int64)
    for start in range(0, len(ids), TILE):
        part = ids[start : start + TILE]
        _pack(table, positions, packing, start, tile, words[: len(part)])
        for row in range(len(part)):
            part[row] = words[row]
            slots[np.uint64(words[row])] = 1
    count = 0
    for slot in range(len(slots)):
        used[count], slots[slot], count = slot, count, count + slots[slot]
    for row in range(len(ids)):
        ids[row] = slots[np.uint32(ids[row])]
    return count


@kernel
def _pack_with_rows(
    table: np.ndarray, positions: np.ndarray, packing: np.ndarray, row_bits: int, words: np.ndarray
) -> None:
    """Put each row's number under its keys, so that a plain sort does the work of an argsort."""
    tile = np.empty(TILE, np.int64)
    for start in range(0, len(words), TILE):
        part = words[start : start + TILE]
        _pack(table, positions, packing, start, tile, part)
        for row in range(len(part)):
            part[row] = part[row] << row_bits | start + row


@kernel
def _number_sorted(words: np.ndarray, row_bits: int, ids: np.ndarray) -> int:
    """Number the rows, and move the distinct words to the front."""
    cell, last = -1, -1
    for at in range(len(words)):
        word, row = words[at] >> row_bits, words[at] & (1 << row_bits) - 1
        cell += word != last
        ids[np.uint64(row)], words[np.uint64(cell)], last = cell, word, word
    return cell + 1


@kernel
def take_codes(
    table: np.ndarray,
    size: int,
    positions: np.ndarray,
    low: int,
    codes: np.ndarray,
    taken: np.ndarray,
) -> None:
    tile = np.empty(TILE, np.int64)
    for start in range(0, size, TILE):
        count = min(TILE, size - start)
        load(table, 0, positions, start, count, low, tile)
        for row in range(count):
            at = np.uint64(tile[row])
            taken[start + row] = codes[at] if at < len(codes) else -1
