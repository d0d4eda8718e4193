"""A mergeable histogram whose bins follow the data, from which order statistics are found.

Floats sort as their bits do, once those of negative numbers are flipped. A bin holds the values
that agree in all but their last `shift` bits. Only occupied bins are kept, and the shift is the
least that leaves few enough of them, so the histogram does not depend on the order of the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

_MAGNITUDE = (1 << 63) - 1


@dataclass(frozen=True, eq=False)
class Histogram:
    #: The leading bits of each bin's values, ascending, and how many values it has.
    bins: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    counts: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    #: While this is 0, each bin is one distinct value.
    shift: int = 0
    least: float = np.inf
    greatest: float = -np.inf

    @property
    def total(self) -> int:
        return int(self.counts.sum())

    def locate(self, rank: int) -> tuple[float, float, int]:
        """Bounds on the value of a rank, counted from 0, and its rank among those within them."""
        if rank in (0, self.total - 1):
            value = self.greatest if rank else self.least
            return value, value, 0
        ends = self.counts.cumsum()
        at = int(ends.searchsorted(rank, "right"))
        first = int(self.bins[at]) << self.shift
        low, high = _flipped(np.array([first, first + (1 << self.shift) - 1])).view(np.float64)
        return float(low), float(high), rank - int(ends[at] - self.counts[at])


def count_values(
    values: np.ndarray, frequency: np.ndarray | None, capacity: int, shift: int = 0
) -> Histogram:
    """The histogram of finite values, in at most `capacity` bins.

    It saves time to give the `shift` of one that this will be merged with.
    """
    if not len(values):
        return Histogram()
    values = np.add(values, 0.0, dtype=np.float64)  # A copy, in which -0 is 0.
    if frequency is None:
        values.sort()
    else:
        order = values.argsort()
        values, frequency = values[order], frequency[order].astype(np.int64)
    least, greatest = float(values[0]), float(values[-1])
    keys = values.view(np.int64)
    keys[: values.searchsorted(0.0)] ^= _MAGNITUDE
    keys >>= shift
    bins, counts, more = _coarsened(keys, frequency, capacity)
    return Histogram(bins, counts, shift + more, least, greatest)


def merge(parts: Sequence[Histogram], capacity: int) -> Histogram:
    parts = [part for part in parts if len(part.bins)]
    if len(parts) < 2:
        return parts[0] if parts else Histogram()
    shift = max(part.shift for part in parts)
    keys = np.concatenate([part.bins >> (shift - part.shift) for part in parts])
    order = keys.argsort(kind="stable")  # It merges sorted runs.
    counts = np.concatenate([part.counts for part in parts])
    bins, counts, more = _coarsened(keys[order], counts[order], capacity)
    least, greatest = min(p.least for p in parts), max(p.greatest for p in parts)
    return Histogram(bins, counts, shift + more, least, greatest)


def _coarsened(
    keys: np.ndarray, counts: np.ndarray | None, capacity: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """The bins of sorted keys, their counts, and the shift that brings them within `capacity`."""
    is_new, shift = keys[1:] != keys[:-1], 0
    if np.count_nonzero(is_new) >= capacity:
        # Neighbours stay apart until the highest bit in which they differ is shifted out.
        differences = (keys[1:] ^ keys[:-1]).view(np.uint64)
        shift = int(np.partition(differences, -capacity)[-capacity]).bit_length()
        is_new = differences >= np.uint64(1 << shift)
    starts = np.concatenate([[0], np.flatnonzero(is_new) + 1])
    sums = np.diff(starts, append=len(keys)) if counts is None else np.add.reduceat(counts, starts)
    return keys[starts] >> shift, sums, shift


def _flipped(bits: np.ndarray) -> np.ndarray:
    return np.where(bits < 0, bits ^ _MAGNITUDE, bits)
