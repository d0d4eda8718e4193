"""Sums by label in many columns, of which each combination of labels has only a few."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from streamreg.kernels.sparse import SparseRows, sum_rows
from streamreg.statistics.labels import Labels, distinct, unite

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class SparseSums:
    """Some rows of `width` columns, and their labels."""

    labels: list[Labels]
    rows: SparseRows
    width: int

    @staticmethod
    def merged(parts: Sequence[SparseSums]) -> SparseSums:
        """With one row for each combination of labels, and one entry for each of its columns."""
        keys = zip(*(part.labels for part in parts), strict=True)
        (ids, labels), width = distinct(list(map(unite, keys))), parts[0].width
        rows = sum_rows([part.rows for part in parts], ids, len(labels[0].keys), width)
        return SparseSums(labels, rows, width)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.rows)

    def matrix(self) -> csr_array:
        from scipy.sparse import csr_array

        values, columns, bounds = self.rows
        # SciPy would copy the columns to the type of the bounds.
        bounds = bounds.astype(np.int32) if len(values) < 2**31 else bounds
        return csr_array((values, columns, bounds), (len(bounds) - 1, self.width))
