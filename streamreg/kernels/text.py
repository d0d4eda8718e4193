"""Loops over the bytes of text."""

from typing import Annotated, Any

import numpy as np

from streamreg.kernels.arrays import Ids
from streamreg.kernels.compiled import inlined, kernel
from streamreg.kernels.machine import pointer, stack

Bytes = Annotated[np.ndarray, np.uint8, 1]

_QUOTE, _LINE_FEED, _RETURN = map(np.uint8, b'"\n\r')
_SLOT_BITS, _MOST_LABELS, _LONGEST = 11, 512, 15
_SLOTS, _KEYS = 1 << _SLOT_BITS, 2 << _SLOT_BITS
#: For each length, the bytes of two words that a label fills.
_MASKS = (np.tri(_LONGEST + 1, k=-1, dtype=np.uint8) * 255).view("<u8")
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inlined
def _is_edge(byte: np.uint8, separator: np.uint8) -> Any:
    return (byte == separator) | (byte == _LINE_FEED) | (byte == _RETURN) | (byte == _QUOTE)


@inlined
def _ends_line(byte: np.uint8, following: np.uint8) -> Any:
    return (byte == _LINE_FEED) | ((byte == _RETURN) & (following != _LINE_FEED))


@kernel
def scan_lines(text: Bytes, separator: int) -> tuple[Any, Any, Any]:
    """How many lines, whether quotes are paired and at the edges of cells, and whether ASCII.

    The text must end in a line feed.
    """
    if not len(text):
        return 0, False, True
    before, inner, after, mark = text[:-2], text[1:-1], text[2:], np.uint8(separator)
    odd, stray, bits = text[0] == _QUOTE, False, text[0]
    for at in range(len(inner)):  # With no branch and no type wider than a byte, it vectorises.
        at_edge = _is_edge(before[at], mark) | _is_edge(after[at], mark)
        odd ^= inner[at] == _QUOTE
        stray |= (inner[at] == _QUOTE) & ~at_edge
        bits = np.uint8(bits | inner[at])
    lines, following = np.int32(1), text[1:]
    for at in range(len(following)):
        lines = np.int32(lines + _ends_line(text[at], following[at]))
    return lines, not (odd or stray), bits < 128


@kernel
def scan_quotes(text: Bytes, separator: int) -> tuple[int, int]:
    """The bytes and lines up to the last line end outside quotes. Zero if a quote is misplaced.

    The text must end in a line feed.
    """
    is_quoted, seen, size, lines = False, 0, 0, 0
    for at in range(len(text)):
        if text[at] == _QUOTE:
            outside = text[at + 1] if is_quoted else text[max(at - 1, 0)]
            if not _is_edge(outside, np.uint8(separator)):
                return 0, 0
            is_quoted = not is_quoted
        elif text[at] == _LINE_FEED or (text[at] == _RETURN and text[at + 1] != _LINE_FEED):
            seen += 1
            if not is_quoted:
                size, lines = at + 1, seen
    return size, lines


def number_labels(offsets: np.ndarray, text: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Each label's number in order of appearance, and where each number first appears.

    None unless the labels are few and short enough to be compared as two machine words.
    """
    padded = np.concatenate([text, np.zeros(16, np.uint8)])
    codes, firsts = np.empty(len(offsets) - 1, np.int32), np.empty(_MOST_LABELS, np.int32)
    count = _number_labels(offsets, padded, codes, firsts)
    return None if count < 0 else (codes, firsts[:count])


@kernel
def _number_labels(offsets: Ids, text: Bytes, codes: Ids, firsts: Ids) -> int:
    keys, slots = stack(_KEYS, np.uint64), stack(_SLOTS, np.int32)
    for at in range(_SLOTS):
        slots[at] = -1
    count = 0
    for row in range(len(codes)):
        length = np.uint32(offsets[row + 1] - offsets[row])
        if length > _LONGEST:
            return -1
        words = pointer(np.int64(text.ctypes.data) + offsets[row], np.uint64)
        low = words[0] & _MASKS[length, 0]
        high = words[1] & _MASKS[length, 1] | np.uint64(length) << np.uint64(56)
        slot = np.int64((low * _GOLDEN ^ high) * _GOLDEN >> np.uint64(64 - _SLOT_BITS))
        while slots[slot] >= 0 and (keys[2 * slot] != low or keys[2 * slot + 1] != high):
            slot = (slot + 1) % _SLOTS
        if slots[slot] < 0:
            if count == _MOST_LABELS:
                return -1
            slots[slot], keys[2 * slot], keys[2 * slot + 1], firsts[count] = count, low, high, row
            count += 1
        codes[row] = slots[slot]
    return count
