"""The covariance of Newey and West (1987), exact across batches, tasks and files.

With Bartlett's weights, its meat is the cross products of the scores' sums over every window of
L + 1 rows, divided by L + 1. So a stretch of rows need keep only its first and last L scores, for
the windows that reach into its neighbours.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import reduce
from typing import Any, Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from streamreg.design import arrays
from streamreg.errors import StreamregError
from streamreg.estimation.covariance import Covariance, Method
from streamreg.estimation.estimate import Estimate
from streamreg.kernels.windows import moving_sums
from streamreg.postfit.covariances.scores import (
    Meat,
    Scores,
    add_meat,
    meat_of,
    scaled_rows,
    whitened,
)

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
class WindowSums:
    """The meat of the windows that lie within some stretches."""

    method: Method
    meat: Meat
    stretches: list[Stretch] = field(default_factory=list)

    @classmethod
    def empty(cls, estimate: Estimate, method: Method) -> Self:
        size = estimate.effects.placement.size
        return cls(method, np.zeros((2, size, size)))

    @property
    def _lags(self) -> int:
        return self.method.maxlags or 0

    def add(self, scores: Scores) -> None:
        rows, matrix = scores.rows, scores.matrix
        times, unit = _times(rows.columns[str(self.method.time)])
        times = rows.kept.take(times)
        if (backwards := times[1:] < times[:-1]).any():
            raise self._unsorted(rows.place(int(backwards.argmax()) + 1))
        series = scaled_rows(matrix, scores.factors)
        if len(rows.kept.positions):
            series = series[rows.kept.positions]
        chunks: Iterable[Any] = [series]
        if rows.frequency is not None:
            chunks = self._repeated(series, rows.kept.take(rows.frequency))
        first, last = (time * unit for time in times[[0, -1]].tolist())
        for chunk in chunks:
            self.meat = add_meat(self.meat, self._within(chunk))
            head, tail = chunk[: self._lags], chunk[max(chunk.shape[0] - self._lags, 0) :]
            source = rows.batch.spans[0].source
            self._append(Stretch(source, first, last, head.copy(), tail.copy()))
            first = last

    def _repeated(self, series: Any, frequency: np.ndarray) -> Iterator[Any]:
        """The scores with up to L + 1 repeats, in chunks no longer than they were.

        Each further repeat adds one window that holds nothing else, and is counted here.
        """
        length, count = self._lags + 1, len(frequency)
        surplus = sparse.diags_array(length * np.sqrt((frequency - length).clip(min=0)))
        self.meat = add_meat(self.meat, meat_of(surplus.tocsr() @ series))
        ends = np.cumsum(frequency.clip(max=length)).astype(np.int64)
        step = max(count, 8 * length)
        for start in range(0, ends[-1], step):
            yield series[
                np.searchsorted(ends, np.arange(start, min(start + step, ends[-1])), "right")
            ]

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        total = cls(parts[0].method, np.zeros_like(parts[0].meat))
        for part in parts:
            total.meat = add_meat(total.meat, part.meat)
            for stretch in part.stretches:
                total._append(stretch)
        return total

    def covariance(self, estimate: Estimate) -> Covariance:
        total = WindowSums(self.method, self.meat)
        whole, *rest = sorted(self.stretches, key=lambda stretch: (stretch.first, stretch.last))
        for stretch in rest:
            if stretch.first < whole.last:
                raise StreamregError(
                    f"{whole.source} and {stretch.source} overlap in {self.method.time!r}. "
                    "For HAC, write the data again sorted by it."
                )
            whole = total._join(whole, stretch)
        nothing = np.zeros((self._lags, len(self.meat[0])))
        edge = Stretch("", 0, 0, nothing, nothing)
        total._join(total._join(edge, whole), edge)
        correction = estimate.nobs / estimate.df_resid / (self._lags + 1)
        return Covariance(
            self.method, correction * whitened(estimate, total.meat), estimate.df_resid
        )

    def _append(self, stretch: Stretch) -> None:
        if self.stretches and self.stretches[-1].source == stretch.source:
            if stretch.first < self.stretches[-1].last:
                raise self._unsorted(stretch.source)
            stretch = self._join(self.stretches.pop(), stretch)
        self.stretches.append(stretch)

    def _join(self, a: Stretch, b: Stretch) -> Stretch:
        """Add the windows that span two stretches, and return them as one."""
        self.meat = add_meat(self.meat, self._within(_stacked([a.tail, b.head])))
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
            chunks = (series[at : at + step + self._lags] for at in range(0, count, step))
            return reduce(add_meat, (self._within(chunk.toarray()) for chunk in chunks))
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
