"""Exact quantiles, in memory that does not grow with the rows.

Each pass counts the values that could still be a wanted order statistic, in a histogram that is
at least 12 bits finer than the last. Columns of few distinct values take one pass, most others
take two, and none takes more than six.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import ceil, floor
from typing import NamedTuple

import numpy as np

from streamreg.errors import changed_data
from streamreg.sources.base import Batch, Request
from streamreg.statistics import histogram
from streamreg.statistics.histogram import Histogram

#: The bins that all of a pass's histograms share, and the least and most that one is given.
_BINS, _FEWEST_BINS, _MOST_BINS = 1 << 20, 1 << 13, 1 << 15

#: From a batch, each column's finite values with their frequencies, if any. It must pickle.
ValuesOf = Callable[[Batch], Sequence[tuple[np.ndarray, np.ndarray | None]]]


class Interval(NamedTuple):
    """The values of a column from `low` to `high`, both included."""

    column: int
    low: float = -np.inf
    high: float = np.inf


@dataclass(frozen=True)
class CountValues:
    """The job that finds the histogram of each interval."""

    request: Request
    values: ValuesOf
    intervals: tuple[Interval, ...]
    uses_blas = False

    @property
    def capacity(self) -> int:
        return min(max(_BINS // len(self.intervals), _FEWEST_BINS), _MOST_BINS)

    def scan(self, batches: Iterable[Batch]) -> list[Histogram]:
        totals = [Histogram()] * len(self.intervals)
        for batch in batches:
            totals = self._added(totals, self.values(batch))
        return totals

    def _added(
        self, totals: list[Histogram], columns: Sequence[tuple[np.ndarray, np.ndarray | None]]
    ) -> list[Histogram]:
        parts = []
        for (column, low, high), total in zip(self.intervals, totals, strict=True):
            values, frequency = columns[column]
            if low > -np.inf:
                inside = np.flatnonzero((values >= low) & (values <= high))
                values, frequency = values[inside], None if frequency is None else frequency[inside]
            parts.append(histogram.count_values(values, frequency, self.capacity, total.shift))
        return self.merge([totals, parts])

    def merge(self, parts: Sequence[list[Histogram]]) -> list[Histogram]:
        return [histogram.merge(each, self.capacity) for each in zip(*parts, strict=True)]


Run = Callable[[CountValues], list[Histogram]]


def quantiles(
    run: Run, request: Request, values: ValuesOf, probabilities: Sequence[Sequence[float]]
) -> list[np.ndarray]:
    """``np.quantile(np.repeat(x, frequency), p)`` for each column x and its probabilities p.

    A column without values gives NaN. `run` makes a pass over the data.
    """

    def count(intervals: Sequence[Interval]) -> list[Histogram]:
        return run(CountValues(request, values, tuple(intervals))) if intervals else []

    whole = count([Interval(column) for column in range(len(probabilities))])
    places = [
        (h.total - 1) * np.asarray(p, float) for h, p in zip(whole, probabilities, strict=True)
    ]
    # For each order statistic that is sought: a histogram that holds it, and its rank there.
    sought = {
        (column, rank): (whole[column], rank)
        for column, each in enumerate(places)
        if whole[column].total
        for rank in (*map(floor, each), *map(ceil, each))
    }
    found: dict[tuple[int, int], float] = {}
    while sought:
        narrowed: dict[tuple[int, int], tuple[Interval, int]] = {}
        for key, (counted, rank) in sought.items():
            low, high, within = counted.locate(rank)
            if low == high:
                found[key] = low
            else:
                narrowed[key] = Interval(key[0], low, high), within
        intervals = list(dict.fromkeys(interval for interval, _ in narrowed.values()))
        counts = dict(zip(intervals, count(intervals), strict=True))
        sought = {key: (counts[interval], within) for key, (interval, within) in narrowed.items()}
        if any(rank >= counted.total for counted, rank in sought.values()):
            raise changed_data()

    def between(column: int, place: float) -> float:
        neighbours = [found.get((column, rank), np.nan) for rank in (floor(place), ceil(place))]
        return float(np.quantile(neighbours, place % 1))

    return [np.array([between(c, place) for place in each]) for c, each in enumerate(places)]
