"""Count rows by the levels of two factors, which come numbered from 0, over many batches."""

from collections.abc import Sequence

import numpy as np

from streamreg.kernels.counting import count_pairs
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
            (0, 0 if size <= room else size - room + size * (size > GRID_WIDTH))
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
    def __init__(self) -> None:
        self._words: list[np.ndarray] = []

    def add(self, first: np.ndarray, second: np.ndarray, sizes: Sequence[int]) -> bool:
        """Count some rows if there is room, as there always is at first."""
        if has_room := sum(map(len, self._words)) < _MOST_LISTED:
            self._words.append(first.astype(np.int64) << 32 | second)
        return has_room

    def table(self, labels: Sequence[Labels]) -> Table:
        words, self._words = np.concatenate(self._words), []
        words.sort()
        bounds = np.flatnonzero(np.concatenate([[True], words[1:] != words[:-1], [True]]))
        words, counts = words[bounds[:-1]], np.diff(bounds).astype(float)
        return Table(_taken(labels, words >> 32, words & 0xFFFFFFFF), counts.reshape(-1, 1, 1))


def _taken(labels: Sequence[Labels], *places: np.ndarray) -> tuple[Labels, ...]:
    return tuple(Labels(x.keys[at], x.vocabulary) for x, at in zip(labels, places, strict=True))
