"""The covariance of Newey and West (1987), exact across batches, tasks and files.

With Bartlett's weights, its meat is the cross products of the scores' sums over every window of
L + 1 rows, divided by L + 1. So a stretch of rows need keep only its first and last L scores, for
the windows that reach into its neighbours.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import reduce
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from streamreg.design import arrays
from streamreg.errors import StreamregError
from streamreg.estimation.covariance import Covariance, Method, UnorderedTimes
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.support import Support
from streamreg.kernels.windows import moving_sums
from streamreg.postfit.covariances.bartlett import range_meat
from streamreg.postfit.covariances.heavy_rows import HeavyRows, window_support
from streamreg.postfit.covariances.scores import (
    Meat,
    Reread,
    Scores,
    add_meat,
    meat_of,
    scaled_rows,
    stacked,
    whitened,
)
from streamreg.sources.base import PER_SECOND

_FOR_PANELS = (
    "For a panel, add unit (Newey–West within each unit), or use cov_type 'DK' (Driscoll–Kraay, "
    "for shocks that units share)."
)


class Ends(NamedTuple):
    """The first and last L of some consecutive scores."""

    head: Any
    tail: Any


@dataclass(frozen=True)
class Stretch:
    """Consecutive rows of one source: their range of times, and their outermost scores."""

    source: str
    first: float | Fraction
    last: float | Fraction
    ends: Ends
    #: Its rows, with their repeats, and those of them that can make a window's leverage high.
    count: int
    heavy: HeavyRows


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

    def add(self, scores: Scores) -> None:
        rows, matrix = scores.rows, scores.matrix
        times, unit = _times(rows.columns[str(self.method.time)])
        times = rows.kept.take(times)
        if (stalled := times[1:] <= times[:-1]).any():
            row = int(stalled.argmax()) + 1
            raise self._unordered(rows.place(row), is_tie=times[row] == times[row - 1])
        series = scaled_rows(matrix, scores.factors)
        if len(rows.kept.positions):
            series = series[rows.kept.positions]
        chunks: Iterable[Any] = [series]
        if rows.frequency is not None:
            chunks = self._repeated(series, rows.kept.take(rows.frequency))
        first, last = (time * unit for time in times[[0, -1]].tolist())
        ends = reduce(self._join_ends, map(self._add_windows, chunks))
        heavy = HeavyRows.in_sequence(scores, self.method.lags + 1)
        self._append(Stretch(rows.batch.spans[0].source, first, last, ends, rows.count, heavy))

    def _add_windows(self, series: Any) -> Ends:
        self.meat = add_meat(self.meat, self._within(series))
        start = max(series.shape[0] - self.method.lags, 0)
        return Ends(series[: self.method.lags].copy(), series[start:].copy())

    def _repeated(self, series: Any, frequency: np.ndarray) -> Iterator[Any]:
        """The scores with up to L + 1 repeats, in chunks no longer than they were.

        Each further repeat adds one window that holds nothing else, and is counted here.
        """
        length, count = self.method.lags + 1, len(frequency)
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
        whole = reduce(total._join, self._in_order())
        nothing = np.zeros((self.method.lags, len(self.meat[0])))
        edge = Ends(nothing, nothing)
        total._join_ends(total._join_ends(edge, whole.ends), edge)
        correction = estimate.nobs / estimate.df_resid
        core = correction / (self.method.lags + 1) * whitened(estimate, total.meat)
        return Covariance(self.method, core, estimate.df_resid, correction=correction)

    def support(self, estimate: Estimate, reread: Reread) -> list[Support]:
        stretches, count = self._in_order(), estimate.nobs
        starts = accumulate((stretch.count for stretch in stretches), initial=0)
        heavy = HeavyRows.joined([s.heavy.moved(next(starts)) for s in stretches])
        correction = count / (count - len(estimate.root))
        return [window_support(heavy, self.method.lags + 1, correction, count)]

    def _in_order(self) -> list[Stretch]:
        stretches = sorted(self.stretches, key=lambda stretch: (stretch.first, stretch.last))
        for a, b in pairwise(stretches):
            if b.first == a.last:
                raise self._unordered(f"{a.source} and {b.source}", is_tie=True)
            if b.first < a.last:
                raise StreamregError(
                    f"{a.source} and {b.source} overlap in {self.method.time!r}. For HAC on one "
                    f"series, write the data again sorted by it. {_FOR_PANELS}"
                )
        return stretches

    def _append(self, stretch: Stretch) -> None:
        if self.stretches and (before := self.stretches[-1]).source == stretch.source:
            if stretch.first <= before.last:
                raise self._unordered(stretch.source, is_tie=stretch.first == before.last)
            stretch = self._join(self.stretches.pop(), stretch)
        self.stretches.append(stretch)

    def _join(self, a: Stretch, b: Stretch) -> Stretch:
        heavy = HeavyRows.joined([a.heavy, b.heavy.moved(a.count)])
        ends = self._join_ends(a.ends, b.ends)
        return Stretch(b.source, a.first, b.last, ends, a.count + b.count, heavy)

    def _join_ends(self, a: Ends, b: Ends) -> Ends:
        """Add the windows that span two series, and return the ends of both together."""
        self.meat = add_meat(self.meat, self._within(stacked([a.tail, b.head])))
        head, tail = stacked([a.head, b.head]), stacked([a.tail, b.tail])
        return Ends(head[: self.method.lags], tail[max(tail.shape[0] - self.method.lags, 0) :])

    def _within(self, series: Any) -> Meat:
        """The meat of the whole windows in a series of scores."""
        (count, size), length = series.shape, self.method.lags + 1
        if count < length:
            return meat_of(series[:0])
        if sparse.issparse(series):
            starts = np.arange(count - length + 1)
            return range_meat(series, starts, starts + length, np.ones(len(starts)))
        sums = np.empty((size, count - length + 1))
        moving_sums(np.ascontiguousarray(series.T), length, sums)
        return meat_of(sums.T)

    def _unordered(self, place: str, is_tie: bool) -> StreamregError:
        fault = (
            f"repeats a value in {place}, so the rows have no one order for HAC."
            if is_tie
            else f"goes backwards in {place}. For HAC on one series, sort each file by it."
        )
        return UnorderedTimes(f"{self.method.time!r} {fault} {_FOR_PANELS}")


def _times(array: pa.Array) -> tuple[np.ndarray, Fraction]:
    """Times as multiples of a unit. As seconds in float64 they would be rounded."""
    if pa.types.is_timestamp(array.type):
        return arrays.numbers(array.view(pa.int64())), Fraction(1, PER_SECOND[array.type.unit])
    return arrays.numbers(array), Fraction(1)
