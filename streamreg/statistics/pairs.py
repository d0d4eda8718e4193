"""Count rows by the levels of two factors, which come numbered from 0, over many batches."""

from collections.abc import Sequence

import numpy as np

from streamreg.kernels.counting import count_pairs, count_runs
from streamreg.statistics.labels import Labels
from streamreg.statistics.tables import GRID_WIDTH, Grid, Table

#: Pairs seldom repeat within a batch, so this many rows are gathered before they are sorted.
_MOST_LISTED = 1 << 23


class GridCounter:
    """For as long as one of the factors has few levels, and no pair very many rows."""

    def __init__(self) -> None:
        self._counts = np.zeros((0, 0), np.uint16)

    def add(self, first: np.ndarray, second: np.ndarray, sizes: Sequence[int]) -> bool:
        """Count some rows if there is room, and say whether there was."""
        if min(sizes) > GRID_WIDTH:
            return False
        padding = [
            (0, 0 if size <= room else size + size // 2 - room)
            for size, room in zip(sizes, self._counts.shape, strict=True)
        ]
        if np.any(padding):
            self._counts = np.pad(self._counts, padding)
        return count_pairs(self._counts, first, second)

    def table(self, labels: Sequence[Labels]) -> Grid | None:
        """The counts under the `labels` of the levels, unless there are none."""
        rows, columns = (np.flatnonzero(self._counts.any(axis=other)) for other in (1, 0))
        counts = self._counts.take(rows, axis=0).take(columns, axis=1)
        return Grid(_taken(labels, rows, columns), counts) if counts.size else None


class ListCounter:
    def __init__(self, rows: int) -> None:
        """It has room for at least some `rows`. Pages that are not written take no memory."""
        self._words, self._size = np.empty(max(rows, _MOST_LISTED), np.int64), 0

    def add(self, first: np.ndarray, second: np.ndarray, sizes: Sequence[int]) -> bool:
        """Count some rows if there is room, and say whether there was."""
        words = self._words[self._size : self._size + len(first)]
        if has_room := len(words) == len(first):
            np.left_shift(first, 32, out=words, dtype=np.int64)
            words |= second
            self._size += len(words)
        return has_room

    def table(self, labels: Sequence[Labels]) -> Table:
        """The counts under the `labels` of the levels. This uses the counter up."""
        words, counts = self._words[: self._size], np.empty(self._size)
        words.sort()
        size = count_runs(words, counts)
        words, self._words = words[:size], np.empty(0, np.int64)
        places = (words >> 32).astype(np.int32), words.astype(np.int32)
        return Table(_taken(labels, *places), counts[:size].reshape(-1, 1, 1))


def _taken(labels: Sequence[Labels], *places: np.ndarray) -> tuple[Labels, ...]:
    """The labels at some places, as int32 where that holds them."""
    taken = []
    for (keys, vocabulary), at in zip(labels, places, strict=True):
        narrow = keys.astype(np.int32)
        taken.append(Labels((narrow if np.array_equal(narrow, keys) else keys)[at], vocabulary))
    return tuple(taken)
