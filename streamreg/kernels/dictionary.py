"""Number, pick and order texts that lie end to end: text i is ``data[bounds[i] : bounds[i + 1]]``.

Texts are equal only if all their bytes are. A hash decides no more than where to look.
"""

from typing import Any

import numpy as np

from streamreg.kernels.arrays import Ids, Ints, Pointer
from streamreg.kernels.compiled import inlined, kernel
from streamreg.kernels.machine import pointer, prefetch, stack
from streamreg.kernels.text import Bytes

#: Texts are looked up so many at a time, so that their cache misses overlap.
_BLOCK = 64
_GOLDEN, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)
_LOW = 2**32 - 1
#: The bytes of a text that one word of `sort_order` holds, above a byte for the length.
_WORD_BYTES = 7


class TextNumbering:
    """Numbers texts from 0 as they appear, in a hash table that is at most half full."""

    def __init__(self) -> None:
        self.size = 0
        self._bounds, self._data = np.zeros(1, np.int64), np.empty(0, np.uint8)
        #: Each has 31 bits of a text's hash above its number plus one, or is 0 if it is free.
        self._slots = np.zeros(1, np.int64)

    @property
    def texts(self) -> tuple[np.ndarray, np.ndarray]:
        """The bounds and data of those so far, which later ones leave as they are."""
        return self._bounds[: self.size + 1], self._data[: self._bounds[self.size]]

    def number(self, bounds: np.ndarray, data: np.ndarray) -> np.ndarray:
        """The number of each text. New ones are added."""
        count, (old_bounds, old_data) = self.size + len(bounds) - 1, self.texts
        if count >= len(self._bounds):
            self._bounds = _with_room(old_bounds, count + 1)
        if (length := len(old_data) + int(bounds[-1] - bounds[0])) > len(self._data):
            self._data = _with_room(old_data, length)
        if 2 * count > len(self._slots):
            old, self._slots = self._slots, np.zeros(1 << (2 * count - 1).bit_length(), np.int64)
            if self.size:
                _move(old, self._slots)
        ids, self.size = self._look_up(bounds, data, True)
        return ids

    def find(self, bounds: np.ndarray, data: np.ndarray) -> np.ndarray:
        """The number of each text, or -1."""
        return self._look_up(bounds, data, False)[0]

    def _look_up(self, bounds: np.ndarray, data: np.ndarray, add: bool) -> tuple[np.ndarray, int]:
        ids = np.empty(len(bounds) - 1, np.int32)
        given = bounds.ctypes.data, data.ctypes.data  # Arrow's are read-only, as the types are not.
        return ids, _look_up(*given, self._slots, self._bounds, self._data, self.size, add, ids)


def _with_room(values: np.ndarray, length: int) -> np.ndarray:
    """Spare room takes no memory until it is written."""
    larger = np.empty(max(length, 4 * len(values)), values.dtype)
    larger[: len(values)] = values
    return larger


@kernel
def _look_up(
    given_bounds: int,
    given_data: int,
    slots: Ints,
    bounds: Ints,
    data: Bytes,
    size: int,
    add: bool,
    ids: Ids,
) -> int:
    starts, known = pointer(given_bounds, np.int64), _address(data)
    hashes = stack(_BLOCK, np.int64)
    for first in range(0, len(ids), _BLOCK):
        count = min(_BLOCK, len(ids) - first)
        for at in range(count):
            start = starts[first + at]
            hashes[at] = _hash(given_data + start, starts[first + at + 1] - start)
            prefetch(_address(slots) + 8 * _home(hashes[at], len(slots)))
        for at in range(count):
            entry = slots[np.uint64(_home(hashes[at], len(slots)))]
            prefetch(_address(bounds) + 8 * (entry & _LOW))
        for at in range(count):
            entry = slots[np.uint64(_home(hashes[at], len(slots)))]
            end = bounds[np.uint64(entry & _LOW)]
            prefetch(known + end - 1)
            prefetch(known + end - (starts[first + at + 1] - starts[first + at]))
        for at in range(count):
            start = starts[first + at]
            text, length = given_data + start, starts[first + at + 1] - start
            slot = _probe(slots, bounds, known, hashes[at], text, length)
            if add and not slots[slot]:
                _copy(text, known + bounds[size], length)
                bounds[size + 1] = bounds[size] + length
                size += 1
                slots[slot] = hashes[at] << 32 | size
            ids[np.uint64(first + at)] = (slots[slot] & _LOW) - 1
    return size


@inlined
def _probe(
    slots: np.ndarray, bounds: np.ndarray, known: int, hashed: int, text: int, length: int
) -> np.uint64:
    """The slot that holds a text, or else the free one where it belongs."""
    slot = np.uint64(_home(hashed, len(slots)))
    while slots[slot]:
        if slots[slot] >> 32 == hashed:
            number = (slots[slot] & _LOW) - 1
            begin, end = bounds[np.uint64(number)], bounds[np.uint64(number + 1)]
            if end - begin == length and _are_equal(known + begin, text, length):
                break
        slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
    return slot


@inlined
def _home(hashed: int, capacity: int) -> int:
    """It follows the high bits, so a larger table keeps its entries in order."""
    return hashed * capacity >> 31


@inlined
def _address(array: np.ndarray) -> Any:
    return np.int64(array.ctypes.data)


@inlined
def _word(address: int) -> Pointer:
    return pointer(address, np.uint64)


@inlined
def _hash(text: int, length: int) -> np.int64:
    """Here and below the last word overlaps the one before, so nothing past a text is touched."""
    value, last = np.uint64(length) * _GOLDEN, np.uint64(0)
    if length < 8:
        for at in range(length):
            last = last << np.uint64(8) | np.uint64(pointer(text, np.uint8)[at])
    else:
        last = _word(text + length - 8)[0]
        for at in range(0, length - 8, 8):
            value = (value ^ _word(text + at)[0]) * _GOLDEN
            value ^= value >> _HALF
    value = (value ^ last) * _GOLDEN
    return np.int64((value ^ value >> _HALF) * _GOLDEN >> np.uint64(33))


@inlined
def _are_equal(a: int, b: int, length: int) -> bool:
    at = 0
    if length < 8:
        while at < length and pointer(a, np.uint8)[at] == pointer(b, np.uint8)[at]:
            at += 1
        return at == length
    while at < length - 8 and _word(a + at)[0] == _word(b + at)[0]:
        at += 8
    return at >= length - 8 and _word(a + length - 8)[0] == _word(b + length - 8)[0]


@inlined
def _copy(source: int, target: int, length: int) -> None:
    if length < 8:
        for at in range(length):
            pointer(target, np.uint8)[at] = pointer(source, np.uint8)[at]
    else:
        for at in range(0, length, 8):
            place = min(at, length - 8)
            _word(target + place)[0] = _word(source + place)[0]


@kernel
def _move(old: Ints, slots: Ints) -> None:
    for at in range(len(old)):
        if old[at]:
            slot = _home(old[at] >> 32, len(slots))
            while slots[np.uint64(slot)]:
                slot = (slot + 1) & (len(slots) - 1)
            slots[np.uint64(slot)] = old[at]


def take_texts(
    bounds: np.ndarray, data: np.ndarray, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The bounds and data of the texts at some places."""
    starts, taken_bounds = bounds[:-1][places], np.zeros(len(places) + 1, np.int64)
    np.cumsum(bounds[1:][places] - starts, out=taken_bounds[1:])
    taken = np.empty(taken_bounds[-1], np.uint8)
    _take(data.ctypes.data, starts, taken_bounds, taken)
    return taken_bounds, taken


@kernel
def _take(data: int, starts: Ints, bounds: Ints, taken: Bytes) -> None:
    for at in range(len(starts)):
        prefetch(data + starts[min(at + 16, len(starts) - 1)])
        target = _address(taken) + bounds[at]
        _copy(data + starts[at], target, bounds[at + 1] - bounds[at])


def sort_order(bounds: np.ndarray, data: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The places of some distinct texts, by their bytes. For UTF-8 that is Python's order.

    They are sorted by their first few bytes, and then those that tie by the next few.
    """
    order, depth = places.astype(np.int64), 0
    tied, runs = np.arange(len(order)), np.zeros(len(order), np.int64)
    while len(tied):
        unsorted, words = order[tied], np.empty(len(tied), np.int64)
        _load_words(bounds.ctypes.data, data.ctypes.data, unsorted, depth, words)
        moves = np.argsort(words)
        if runs[-1] > runs[0]:
            moves = moves[np.argsort(runs[moves], kind="stable")]
        order[tied], words = unsorted[moves], words[moves]
        follows = (words[1:] == words[:-1]) & (runs[1:] == runs[:-1])
        follows &= words[1:] & 255 > _WORD_BYTES
        is_first, is_last = np.append(True, ~follows), np.append(~follows, True)
        still = np.flatnonzero(~(is_first & is_last))
        tied, runs, depth = tied[still], np.cumsum(is_first[still]), depth + _WORD_BYTES
    return order


@kernel
def _load_words(bounds: int, data: int, places: Ints, depth: int, words: Ints) -> None:
    """Some bytes from `depth` on and how many are left, in a number that sorts as they do."""
    starts, text = pointer(bounds, np.int64), pointer(data, np.uint8)
    for at in range(len(places)):
        start, word = starts[places[at]] + depth, np.int64(0)
        left = starts[places[at] + 1] - start
        for step in range(_WORD_BYTES):
            word = word << 8 | (np.int64(text[start + step]) if step < left else 0)
        words[at] = (word - (1 << 55)) << 8 | min(left, _WORD_BYTES + 1)
