"""The covariance of Newey and West (1987), exact across batches, tasks and files.

With Bartlett's weights, its meat is the cross products of the scores' sums over every window of
L + 1 rows, divided by L + 1. So a stretch of rows need keep only its first and last L scores, for
the windows that reach into its neighbours.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from streamreg.design import arrays
from streamreg.errors import StreamregError
from streamreg.estimation.covariance import Covariance, Method
from streamreg.estimation.estimate import Estimate
from streamreg.kernels.windows import moving_sums
from streamreg.postfit.covariances.scores import Meat, Scores, add_meat, meat_of, whitened

#: About how many sparse scores are made dense at a time.
_DENSE_VALUES = 1 << 21


@dataclass(frozen=True)
class Stretch:
    """Consecutive rows of one source: their range of times, and their outermost scores."""

    source: str
    first: float | Fraction
    last: float | Fraction
    head: Any
    tail: Any


@dataclass
class Windows:
    """The meat of the windows that lie within some stretches."""

    meat: Meat
    stretches: list[Stretch] = field(default_factory=list)


@dataclass(frozen=True)
class Autocorrelated:
    estimate: Estimate
    method: Method

    @property
    def _lags(self) -> int:
        return self.method.maxlags or 0

    def start(self) -> Windows:
        size = self.estimate.placement.size
        return Windows(np.zeros((2, size, size)))

    def add(self, windows: Windows, scores: Scores) -> None:
        rows, matrix = scores.rows, scores.matrix
        times, unit = _times(rows.columns[str(self.method.time)])
        times = rows.kept.take(times)
        for row in np.flatnonzero(times[1:] < times[:-1])[:1]:
            raise self._unsorted(rows.place(row + 1))
        if matrix.placement.is_sparse:
            series = matrix.sparse().multiply(scores.factors[:, None]).tocsr()
        else:
            series = matrix.dense().T
            series *= scores.factors[:, None]
        if len(rows.kept.positions):
            series = series[rows.kept.positions]
        pieces: Iterable[Any] = [series]
        if rows.frequency is not None:
            pieces = self._repeated(windows, series, rows.kept.take(rows.frequency))
        first, last = (time * unit for time in times[[0, -1]].tolist())
        for piece in pieces:
            windows.meat = add_meat(windows.meat, self._within(piece))
            head, tail = piece[: self._lags], piece[max(piece.shape[0] - self._lags, 0) :]
            source = rows.batch.spans[0].source
            self._append(windows, Stretch(source, first, last, head.copy(), tail.copy()))
            first = last

    def _repeated(self, windows: Windows, series: Any, frequency: np.ndarray) -> Iterator[Any]:
        """The scores with up to L + 1 repeats, in pieces no longer than they were.

        Each further repeat adds one window that holds nothing else, and is counted here.
        """
        length, count = self._lags + 1, len(frequency)
        surplus = sparse.diags_array(length * np.sqrt((frequency - length).clip(min=0)))
        windows.meat = add_meat(windows.meat, meat_of(surplus.tocsr() @ series))
        ends = np.cumsum(frequency.clip(max=length)).astype(np.int64)
        step = max(count, 8 * length)
        for start in range(0, ends[-1], step):
            yield series[
                np.searchsorted(ends, np.arange(start, min(start + step, ends[-1])), "right")
            ]

    def close(self, windows: Windows) -> Windows:
        return windows

    def merge(self, parts: Sequence[Windows]) -> Windows:
        total = self.start()
        for part in parts:
            total.meat = add_meat(total.meat, part.meat)
            for stretch in part.stretches:
                self._append(total, stretch)
        return total

    def covariance(self, windows: Windows) -> Covariance:
        estimate, total = self.estimate, Windows(windows.meat)
        whole, *rest = sorted(windows.stretches, key=lambda stretch: (stretch.first, stretch.last))
        for stretch in rest:
            if stretch.first < whole.last:
                raise StreamregError(
                    f"{whole.source} and {stretch.source} overlap in {self.method.time!r}. "
                    "For HAC, write the data again sorted by it."
                )
            whole = self._join(total, whole, stretch)
        nothing = np.zeros((self._lags, estimate.placement.size))
        edge = Stretch("", 0, 0, nothing, nothing)
        self._join(total, self._join(total, edge, whole), edge)
        correction = estimate.nobs / estimate.df_resid / (self._lags + 1)
        return Covariance(
            self.method, correction * whitened(estimate, total.meat), estimate.df_resid
        )

    def _append(self, windows: Windows, stretch: Stretch) -> None:
        if windows.stretches and windows.stretches[-1].source == stretch.source:
            if stretch.first < windows.stretches[-1].last:
                raise self._unsorted(stretch.source)
            stretch = self._join(windows, windows.stretches.pop(), stretch)
        windows.stretches.append(stretch)

    def _join(self, windows: Windows, a: Stretch, b: Stretch) -> Stretch:
        """Add the windows that span two stretches, and return them as one."""
        windows.meat = add_meat(windows.meat, self._within(_stacked([a.tail, b.head])))
        head, tail = _stacked([a.head, b.head]), _stacked([a.tail, b.tail])
        start = max(tail.shape[0] - self._lags, 0)
        return Stretch(b.source, a.first, b.last, head[: self._lags], tail[start:])

    def _within(self, series: Any) -> Meat:
        """The meat of the whole windows in a series of scores."""
        (count, size), length = series.shape, self._lags + 1
        if count < length:
            return meat_of(series[:0])
        if sparse.issparse(series) and 4 * length * series.nnz > count * size:
            # Windows this long have few zeros left, and a band would take memory for each lag.
            step = max(_DENSE_VALUES // size, length)
            pieces = (series[at : at + step + self._lags] for at in range(0, count, step))
            return reduce(add_meat, (self._within(piece.toarray()) for piece in pieces))
        if sparse.issparse(series):
            shape = count - length + 1, count
            band = sparse.diags_array([1.0] * length, offsets=range(length), shape=shape)
            return meat_of(band.tocsr() @ series)
        sums = np.empty((size, count - length + 1))
        moving_sums(np.ascontiguousarray(series.T), length, sums)
        return meat_of(sums.T)

    def _unsorted(self, place: str) -> StreamregError:
        return StreamregError(
            f"{self.method.time!r} goes backwards in {place}. For HAC, sort each file by it."
        )


def _stacked(parts: Iterable[Any]) -> Any:
    parts = list(parts)
    if any(map(sparse.issparse, parts)):
        return sparse.vstack(list(map(sparse.csr_array, parts)), format="csr")
    return np.vstack(parts)


def _times(array: pa.Array) -> tuple[np.ndarray, Fraction]:
    """Times as multiples of a unit. Nanoseconds would be rounded as seconds in float64."""
    if pa.types.is_timestamp(array.type) and array.type.unit == "ns":
        return arrays.numbers(array.view(pa.int64())), Fraction(1, 10**9)
    return arrays.numbers(array), Fraction(1)
