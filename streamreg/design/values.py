"""Passes over the values that some expressions take in a model's rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamreg.design.design import Design
from streamreg.design.expression import Expression
from streamreg.design.rows import Rows, naming_bad_values, select_rows
from streamreg.errors import StreamregError
from streamreg.kernels.columns import Selection
from streamreg.sources.base import Batch, Request
from streamreg.statistics import moments
from streamreg.statistics.measure import Sample, measure
from streamreg.statistics.moments import Layout, Moments

#: Past this many distinct values, those with the least hashes stand for them all.
MOST_DISTINCT = 1 << 21
#: An odd multiplier mixes the bits of a number, and can be undone.
_MIX = 0x9E3779B97F4A7C15


@dataclass(frozen=True, eq=False)
class Values:
    """From a batch, each expression's values in the rows that count, with their frequencies."""

    design: Design
    #: Each with its name.
    expressions: Sequence[tuple[str, Expression]]
    #: The least and the greatest value of each that counts, if not all do.
    limits: Sequence[tuple[float, float]] = ()
    select: Callable[[Design, Batch], Rows] = select_rows
    #: Whether a column that a formula fills may lack values. They are left out.
    has_gaps: bool = False

    def __call__(self, batch: Batch) -> list[tuple[np.ndarray, np.ndarray | None]]:
        with naming_bad_values(batch):
            rows = self.select(self.design, batch)
            return [self._column(rows, at) for at in range(len(self.expressions))]

    def _column(self, rows: Rows, at: int) -> tuple[np.ndarray, np.ndarray | None]:
        if not rows.kept.size:
            return np.empty(0), None
        name, expression = self.expressions[at]
        everywhere = np.asarray(rows.numbers(expression), float)
        if not self.has_gaps:
            rows.require_finite_values(name, everywhere)
        values = rows.kept.take(everywhere)
        frequency = None if rows.frequency is None else rows.kept.take(rows.frequency)
        low, high = self.limits[at] if self.limits else (-np.inf, np.inf)
        if (inside := np.isfinite(values) & (values >= low) & (values <= high)).all():
            return values, frequency
        return values[inside], None if frequency is None else frequency[inside]


@dataclass(frozen=True, eq=False)
class SumPowers:
    """The job that finds the moments of the powers of each column's distance from its shift."""

    values: Values
    shifts: Sequence[float]
    degrees: Sequence[int]
    uses_blas = False

    @property
    def request(self) -> Request:
        return self.values.design.long_request

    @cached_property
    def _layouts(self) -> list[Layout]:
        return [Layout(k + 1, (((), tuple(range(k + 1))),)) for k in self.degrees]

    def scan(self, batches: Iterable[Batch]) -> list[Moments | None]:
        total = self.merge([])
        for batch in batches:
            found = [self._moments(at, *column) for at, column in enumerate(self.values(batch))]
            total = self.merge([total, found])
        return total

    def _moments(self, at: int, values: np.ndarray, frequency: np.ndarray | None) -> Moments | None:
        if not len(values):
            return None
        powers = [values - self.shifts[at]]
        if np.abs(powers[0]).max() > 1e140 ** (1 / self.degrees[at]):
            name = self.values.expressions[at][0]
            raise StreamregError(f"The squares of {name!r} overflow. Rescale it.")
        while len(powers) < self.degrees[at]:
            powers.append(powers[-1] * powers[0])
        return measure(Sample(powers, [], Selection(len(values)), frequency), self._layouts[at])

    def merge(self, parts: Sequence[list[Moments | None]]) -> list[Moments | None]:
        found = ([x for part in parts if (x := part[at])] for at in range(len(self.degrees)))
        pairs = zip(found, self._layouts, strict=True)
        return [moments.merge(each, layout) if each else None for each, layout in pairs]


@dataclass(frozen=True, eq=False)
class DistinctValues:
    """The job that finds the hashes of each column's distinct values, in ascending order."""

    values: Values
    bulky = True
    uses_blas = False

    @property
    def request(self) -> Request:
        return self.values.design.long_request

    def scan(self, batches: Iterable[Batch]) -> list[np.ndarray]:
        total = [np.empty(0, np.uint64)] * len(self.values.expressions)
        for batch in batches:
            hashes = ((x + 0.0).view(np.uint64) * np.uint64(_MIX) for x, _ in self.values(batch))
            total = self.merge([total, list(map(np.sort, hashes))])
        return total

    def merge(self, parts: Sequence[list[np.ndarray]]) -> list[np.ndarray]:
        # A stable sort merges runs that are in order.
        joined = (np.sort(np.concatenate(each), stable=True) for each in zip(*parts, strict=True))
        return [x[np.append(True, x[1:] != x[:-1])[: len(x)]][:MOST_DISTINCT] for x in joined]

    @staticmethod
    def unhashed(hashes: np.ndarray) -> np.ndarray:
        return (hashes * np.uint64(pow(_MIX, -1, 1 << 64))).view(np.float64)
