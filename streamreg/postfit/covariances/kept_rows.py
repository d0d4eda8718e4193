"""HC0 and HC1 from the fourth moments in the state."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamreg.estimation.covariance import Covariance, Method
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.support import HIGH_LEVERAGE, Support
from streamreg.postfit.covariances.heteroskedastic import row_covariance, row_support
from streamreg.statistics.fourth import FourthMoments, chunks


@dataclass(frozen=True, eq=False)
class KeptRows:
    estimate: Estimate
    #: About the origin of the estimate's matrix.
    moments: FourthMoments
    #: The numeric column in each slot, and in each cell the slot's column of the matrix.
    numerics: np.ndarray
    columns: np.ndarray

    @classmethod
    def of(cls, estimate: Estimate, moments: FourthMoments) -> Self:
        placement, count = estimate.coding.placement, len(moments.sums)
        columns = []
        for key, slots in placement.slots.items():
            levels = tuple(placement.indexes[factor].find(moments.cells[factor]) for factor in key)
            columns.append(np.broadcast_to(slots.columns[levels], (count, len(slots.numerics))))
        numerics = np.concatenate([slots.numerics for slots in placement.slots.values()])
        return cls(estimate, moments.about(placement.origin), numerics, np.hstack(columns))

    def covariance(self, method: Method) -> Covariance:
        moments, whitener = self.moments, self.estimate.whitener
        rank, width = len(whitener), len(moments.origin)
        vectors, core = (
            _padded(np.vstack([whitener, self.estimate.residual])),
            np.zeros((rank, rank)),
        )
        for cells in chunks(len(moments.sums), width**4 // 4 + rank * len(self.numerics)):
            images = self._images(cells, vectors)
            basis, squares = images[:, :, :-1], moments.squares(cells, images[:, :, -1])
            core += np.tensordot(basis, squares @ basis, ((0, 1), (0, 1)))
        return row_covariance(self.estimate, method, (core + core.T) / 2)

    def support(self, method: Method) -> Support:
        heavy, whitener = self.moments.heavy, _padded(self.estimate.whitener)
        found = [np.empty((0, whitener.shape[1]))]
        for some in chunks(len(heavy.cells), whitener.shape[1] * len(self.numerics)):
            images = self._images(heavy.cells[some], whitener)[:, : heavy.coordinates.shape[1]]
            rows = np.einsum("ni,nij->nj", heavy.coordinates[some], images)
            is_high = np.square(rows).sum(axis=1) > HIGH_LEVERAGE
            found.append(rows[is_high].repeat(heavy.repeats[some][is_high].astype(np.intp), axis=0))
        return row_support(self.estimate, method, np.vstack(found))

    def _images(self, cells: slice | np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Some vectors over the matrix, as columns over the coordinates of each of some cells."""
        return self.moments.roots[cells][:, :, self.numerics] @ vectors[self.columns[cells]]


def _padded(vectors: np.ndarray) -> np.ndarray:
    """Rows as columns, with a spare last entry for reference levels."""
    return np.pad(vectors.T, [(0, 1), (0, 0)])
