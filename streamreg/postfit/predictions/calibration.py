"""Whether rows have, on average, the response that a generalised linear model fits for them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamreg.estimation.gram import Gram
from streamreg.irls.estimate import GLMEstimate
from streamreg.irls.working import WorkingRows
from streamreg.kernels.bins import Bins
from streamreg.passes import Runner
from streamreg.postfit.rereading import require_same_rows
from streamreg.sources.base import Batch, Request

#: For η less the constant that fits as well. A bin is at most 1/64 as wide as its distance from
#: that, so the bins resolve a weak model as well as a strong one.
_BINS = Bins(core=2.0**-20, bits=6, widths=30)
#: There are up to this many groups, and fewer where each would have less than so many rows.
_MOST_GROUPS, _LEAST_ROWS = 20, 25


class Calibration(NamedTuple):
    """Groups of rows in the order of their fitted means, with an entry for each."""

    rows: np.ndarray
    #: Weighted means.
    fitted: np.ndarray
    observed: np.ndarray
    #: The standard error of `observed`, if the model is right and the rows are independent.
    errors: np.ndarray


class _Sums(NamedTuple):
    """Over rows. All but the first and the last are weighted."""

    rows: np.ndarray
    weight: np.ndarray
    fitted: np.ndarray
    observed: np.ndarray
    variance: np.ndarray
    squares: np.ndarray
    #: Those of the working residuals, by which a change to the data shows.
    working_squares: np.ndarray
    #: What `squares` is expected to be at a scale of 1.
    expected_squares: np.ndarray


def calibrate(estimate: GLMEstimate, gram: Gram, runner: Runner) -> Calibration:
    """Cut all the fit's rows into groups of about equal size."""
    bins = runner.run(_SumByBin(estimate, _centre(estimate, gram)))
    bins = bins[:, bins[0] > 0]
    rows, whole = bins[0], _Sums(*bins.sum(axis=1))
    require_same_rows(estimate, int(whole.rows), float(whole.working_squares))
    count = np.clip(whole.rows // _LEAST_ROWS, 1, _MOST_GROUPS)
    places = (np.cumsum(rows) - rows / 2) * count // whole.rows
    groups = _Sums(*np.add.reduceat(bins, np.unique(places, return_index=True)[1], axis=1))
    # Counts often vary more than their family says. Unlike Pearson's χ², this estimate of how
    # much is not decided by the few rows whose variance is almost 0.
    scale = whole.squares / whole.expected_squares
    totals = np.array([groups.fitted, groups.observed, np.sqrt(scale * groups.variance)])
    return Calibration(groups.rows.astype(np.int64), *totals / groups.weight)


def _centre(estimate: GLMEstimate, gram: Gram) -> float:
    """The mean of the working response, and so of η less the offset, under the working weights."""
    column = estimate.response
    return float(gram.shift[column] + gram.products[0, 0, column, -1] / gram.weights[0, column])


@dataclass(frozen=True, eq=False)
class _SumByBin:
    """The job that finds `_Sums` in each bin, as one array."""

    estimate: GLMEstimate
    centre: float
    uses_blas = False

    @property
    def request(self) -> Request:
        return self.estimate.coding.design.request

    def scan(self, batches: Iterable[Batch]) -> np.ndarray:
        total = self.merge([])
        for batch in batches:
            rows = self.estimate.rows(self.estimate.coding.design, batch)
            if isinstance(rows, WorkingRows):
                total += self._sums(rows)
        return total

    def merge(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        return sum(parts, np.zeros((len(_Sums._fields), _BINS.size)))

    def _sums(self, rows: WorkingRows) -> np.ndarray:
        family, take = self.estimate.family, rows.kept.take
        eta, y = take(rows.eta), take(rows.y)
        counts, weights = (
            np.ones(len(y)) if values is None else take(values)
            for values in (rows.frequency, rows.observed.sample.weights)
        )
        mean = family.mean(eta)
        variance = family.variance(mean)
        working = take(rows.terms.score) ** 2 / take(rows.terms.curvature)
        weighted = weights * [mean, y, variance, (y - mean) ** 2, working]
        places = np.searchsorted(_BINS.edges[1:-1], eta - self.centre)
        each = counts, weights, *weighted, counts * variance
        return np.array([np.bincount(places, values, _BINS.size) for values in each])
