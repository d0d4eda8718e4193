"""Sums by label, kept in place as labels arrive."""

from collections.abc import Sequence

import numpy as np

from streamreg.kernels.columns import Selection
from streamreg.kernels.hashing import Numbering
from streamreg.kernels.merging import add_rows
from streamreg.statistics.labels import Codes, Labels

#: Spare rows take no memory until they are written, but they count towards a job's cap on it.
_MOST_SPARE_VALUES = 1 << 25


class Totals:
    """A row of `width` sums for each combination of `keys` labels seen so far."""

    def __init__(self, keys: int, width: int) -> None:
        self._numbering = Numbering(keys)
        #: For each key, the codes of its labels, unless they have all been integers.
        self._codes: list[Codes | None] = [None] * keys
        self._sums = np.zeros((0, width))

    def __len__(self) -> int:
        return self._numbering.size

    @property
    def sums(self) -> np.ndarray:
        return self._sums[: len(self)]

    @property
    def cells(self) -> list[Labels]:
        vocabularies = [None if codes is None else codes.vocabulary for codes in self._codes]
        return list(map(Labels, self._numbering.cells, vocabularies, strict=True))

    def place(self, labels: Sequence[Labels], rows: Selection) -> np.ndarray:
        """The place in `sums` of each selected row's labels. New ones get a row of zeros."""
        used = len(self)
        keys = [self._encoded(key, part) for key, part in enumerate(labels)]
        ids = self._numbering.number(keys, rows)
        if len(self) > len(self._sums):
            old, width = self._sums, self._sums.shape[1]
            spare = min(15 * len(self), max(len(self), _MOST_SPARE_VALUES // max(width, 1)))
            self._sums = np.zeros((len(self) + spare, width))
            self._sums[:used] = old[:used]
        return ids

    def add(self, ids: np.ndarray, values: np.ndarray) -> None:
        add_rows(self._sums, ids, np.ascontiguousarray(values))

    @classmethod
    def merged(cls, parts: Sequence[Totals]) -> Totals:
        total = cls(len(parts[0]._codes), parts[0].sums.shape[1])
        for part in filter(len, parts):
            total.add(total.place(part.cells, Selection(len(part))), part.sums)
        return total

    def _encoded(self, key: int, labels: Labels) -> np.ndarray:
        codes = self._codes[key]
        if codes is None:
            if labels.vocabulary is None:
                return labels.keys
            # From here on this key needs codes, and so do the integers that came before.
            codes = self._codes[key] = Codes()
            cells = self._numbering.cells
            cells[key] = codes.encode(Labels(cells[key]))
            self._numbering = Numbering.of(cells)
        return codes.encode(labels)

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_sums": self.sums}
