"""Loops over the bytes of text."""

from typing import Any

import numpy as np

from streamreg.kernels.compiled import inlined, kernel

_QUOTE, _LINE_FEED, _RETURN = map(np.uint8, b'"\n\r')
_SLOT_BITS, _MOST_LABELS, _LONGEST = 11, 512, 15
_SLOTS = 1 << _SLOT_BITS
#: For each length, the bytes of two words that a label fills.
_MASKS = (np.tri(_LONGEST + 1, k=-1, dtype=np.uint8) * 255).view("<u8")
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inlined
def _is_edge(byte: np.uint8, separator: np.uint8) -> Any:
    return (byte == separator) | (byte == _LINE_FEED) | (byte == _RETURN) | (byte == _QUOTE)


@kernel
def scan_lines(text: np.ndarray, separator: np.uint8) -> tuple[Any, Any, Any]:
    """How many whole lines, whether quotes are paired and at the edges of cells, and if ASCII."""
    if not len(text):
        return 0, False, True
    before, inner, after = text[:-2], text[1:-1], text[2:]
    odd, stray, bits = text[0] == _QUOTE, False, text[0]
    for at in range(len(inner)):  # With no branch and no type wider than a byte, it vectorises.
        at_edge = _is_edge(before[at], separator) | _is_edge(after[at], separator)
        odd ^= inner[at] == _QUOTE
        stray |= (inner[at] == _QUOTE) & ~at_edge
        bits = np.uint8(bits | inner[at])
    lines = np.int32(0)
    for at in range(len(text)):
        lines = np.int32(lines + (text[at] == _LINE_FEED))
    return lines, not (odd or stray), bits < 128


def number_labels(offsets: np.ndarray, text: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Each label's number in order of appearance, and where each number first appears.

    None unless the labels are few and short enough to be compared as two machine words.
    """
    padded = np.concatenate([text, np.zeros(16, np.uint8)])
    words = np.ndarray(len(text) + 9, "<u8", padded, strides=1)  # One starts at every byte.
    codes, firsts = np.empty(len(offsets) - 1, np.int32), np.empty(_MOST_LABELS, np.int32)
    keys, slots = np.empty((_SLOTS, 2), np.uint64), np.full(_SLOTS, -1, np.int32)
    count = _number_labels(offsets.view(np.uint32), words, codes, firsts, keys, slots)
    return None if count < 0 else (codes, firsts[:count])


@kernel
def _number_labels(
    offsets: np.ndarray,
    words: np.ndarray,
    codes: np.ndarray,
    firsts: np.ndarray,
    keys: np.ndarray,
    slots: np.ndarray,
) -> int:
    count = 0
    for row in range(len(codes)):
        start = np.uint32(offsets[row])  # Numba checks a signed index for being negative.
        length = np.uint32(offsets[row + 1] - start)
        if length > _LONGEST:
            return -1
        low = words[start] & _MASKS[length, 0]
        high = words[np.uint32(start + 8)] & _MASKS[length, 1] | np.uint64(length) << np.uint64(56)
        slot = np.uint32((low * _GOLDEN ^ high) * _GOLDEN >> np.uint64(64 - _SLOT_BITS))
        while slots[slot] >= 0 and (keys[slot, 0] != low or keys[slot, 1] != high):
            slot = np.uint32((slot + 1) % _SLOTS)
        if slots[slot] < 0:
            if count == _MOST_LABELS:
                return -1
            slots[slot], keys[slot, 0], keys[slot, 1], firsts[count] = count, low, high, row
            count += 1
        codes[row] = slots[slot]
    return count
