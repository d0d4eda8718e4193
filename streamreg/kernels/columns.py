"""Columns of mixed types, handed to a kernel by address and read there a tile at a time.

Reading in place saves a copy of every batch, and one compiled kernel serves any number of
columns of any type.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamreg.kernels.arrays import Ids, Mask, Pointer
from streamreg.kernels.compiled import inlined, kernel, subroutine
from streamreg.kernels.machine import pointer

#: Rows that a kernel holds at once: few enough to stay in cache, enough to hide loop overheads.
TILE = 512

_CODES = {np.dtype(name): code for code, name in enumerate(["f8", "f4", "i8", "i4"])}
_DECIMAL = len(_CODES)
_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])
#: A table's row: an address, a type's code, log₂ of the bytes for a value, and a decimal's scale.
ADDRESS, CODE, SHIFT, SCALE = range(4)

#: The positions that stand for all rows in order.
EVERY_ROW = np.empty(0, np.int32)


class Selection(NamedTuple):
    """Which rows of some columns to use: those at `positions`, or else the first `size`."""

    size: int
    positions: np.ndarray = EVERY_ROW

    @classmethod
    def where(cls, keep: np.ndarray) -> Selection:
        size = int(np.count_nonzero(keep))
        if size in (0, len(keep)):
            return cls(size)
        positions = np.empty(size + 1, np.int32)
        _find_true(np.ascontiguousarray(keep), positions)
        return cls(size, positions[:size])

    def take(self, values: np.ndarray) -> np.ndarray:
        """The selected values."""
        return values.take(self.positions) if len(self.positions) else values[: self.size]


@kernel
def _find_true(keep: Mask, positions: Ids) -> None:
    """``np.flatnonzero(keep)`` without a branch, and so with one spare position."""
    found = np.uint32(0)
    for row in range(len(keep)):
        positions[found] = row
        found += np.uint32(keep[row])


class Decimals(NamedTuple):
    """Numbers that kernels divide as they read them, which saves two passes over memory."""

    #: int64 in every other word, as the low halves of 128-bit integers are.
    digits: np.ndarray
    #: How many of the digits are after the point. Up to 22, the power of ten is exact.
    scale: int

    def floats(self) -> np.ndarray:
        return self.digits / 10.0**self.scale


class Columns:
    """Arrays of equal length, ready for kernels.

    Only this package reads `table`, their addresses and types, which is valid while this lives.
    """

    def __init__(self, arrays: Sequence[np.ndarray | Decimals]) -> None:
        self._arrays = [_readable(array) for array in arrays]
        self.table = np.array(list(map(_entry, self._arrays)), np.int64).reshape(-1, 4)

    @classmethod
    def of_keys(cls, keys: Sequence[np.ndarray]) -> Columns:
        """Whole numbers, for `load_keys`."""
        return cls([key if np.can_cast(key.dtype, "i8") else key.astype("i8") for key in keys])


def _entry(array: np.ndarray | Decimals) -> tuple[int, int, int, int]:
    if isinstance(array, Decimals):
        return array.digits.ctypes.data, _DECIMAL, 4, array.scale
    return array.ctypes.data, _CODES[array.dtype], 3 if array.itemsize == 8 else 2, 0


def _readable(array: np.ndarray | Decimals) -> np.ndarray | Decimals:
    if isinstance(array, Decimals):
        return array if array.digits.strides == (16,) else array.floats()
    if array.dtype in _CODES and array.flags.c_contiguous:
        return array
    small_integer = array.dtype.kind in "biu" and array.itemsize < 4
    return np.ascontiguousarray(array, np.result_type(array, np.int32 if small_integer else "i8"))


@subroutine
def load(
    table: np.ndarray,
    column: int,
    positions: np.ndarray,
    start: int,
    count: int,
    origin: float,
    out: Pointer,
) -> None:
    """``out[:count] = column[positions][start : start + count] - origin``, widened."""
    address, code = table[column, ADDRESS], table[column, CODE]
    if code == 0:
        _copy(pointer(address, np.float64), positions, start, count, origin, out)
    elif code == 1:
        _copy(pointer(address, np.float32), positions, start, count, origin, out)
    elif code == 2:
        _copy(pointer(address, np.int64), positions, start, count, origin, out)
    elif code == 3:
        _copy(pointer(address, np.int32), positions, start, count, origin, out)
    else:
        words, divisor = pointer(address, np.int64), _POWERS_OF_TEN[table[column, SCALE]]
        for row in range(count):
            at = positions[np.uint64(start + row)] if len(positions) else start + row
            out[row] = words[2 * at] / divisor - origin


@subroutine
def load_keys(
    table: np.ndarray,
    column: int,
    positions: np.ndarray,
    start: int,
    count: int,
    low: int,
    out: Pointer,
) -> None:
    """Like `load`, from integers to int64."""
    if table[column, CODE] == 2:
        _copy(pointer(table[column, ADDRESS], np.int64), positions, start, count, low, out)
    else:
        _copy(pointer(table[column, ADDRESS], np.int32), positions, start, count, low, out)


@subroutine
def load_shifted(
    table: np.ndarray,
    origin: np.ndarray,
    number: int,
    positions: np.ndarray,
    start: int,
    count: int,
    out: Pointer,
) -> None:
    """Like `load`, for ``z[number]``, where ``z = [1, *columns] - origin``."""
    if number:
        load(table, number - 1, positions, start, count, origin[number], out)
    else:
        for row in range(count):
            out[row] = 1.0


@inlined
def address_of(table: np.ndarray, column: int, row: int) -> int:
    return table[column, ADDRESS] + (row << table[column, SHIFT])


@inlined
def _copy(
    values: Pointer, positions: np.ndarray, start: int, count: int, origin: Any, out: Pointer
) -> None:
    for row in range(count):  # The compiler makes a loop for each side of the choice.
        at = positions[np.uint64(start + row)] if len(positions) else start + row
        out[row] = values[at] - origin
