"""The sums of marginal effects over rows, with their gradients."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from math import prod

import numpy as np

from streamreg.design.expression import ZERO, Expression
from streamreg.design.matrix import Matrix
from streamreg.design.placement import Placement
from streamreg.design.rows import Rows
from streamreg.estimation.estimate import Estimate
from streamreg.irls.working import WorkingRows
from streamreg.postfit.margins.choosing import Contrast, Slope
from streamreg.sources.base import Batch, Request
from streamreg.statistics.labels import Labels
from streamreg.statistics.moments import Key


@dataclass(frozen=True, eq=False)
class SumMargins:
    """The job whose result has a row for each margin: its gradient over the matrix, then its value.

    A last row has the total weight and the count of the rows.
    """

    fit: Estimate
    #: With a finite value for every coefficient that the solve gave one.
    solved: Estimate
    margins: Sequence[Slope | Contrast]

    @property
    def request(self) -> Request:
        return self.fit.coding.design.request

    @cached_property
    def _placement(self) -> Placement:
        """Coefficients belong to the columns as they are, and not less their origin."""
        placement = self.fit.coding.placement
        return replace(placement, origin=np.zeros_like(placement.origin))

    @cached_property
    def _params(self) -> np.ndarray:
        params = np.zeros(self._placement.size)
        params[self.fit.columns] = np.nan_to_num(self.solved.params)
        return params

    @cached_property
    def _varies(self) -> np.ndarray:
        """Which columns of the matrix have a derivative: all but the plain indicators."""
        return np.array([entry.numeric > 0 for entry in self.fit.coding.columns])

    def scan(self, batches: Iterable[Batch]) -> np.ndarray:
        total = self.merge([])
        for batch in batches:
            rows = self.fit.rows(self.fit.coding.design, batch)
            if rows.kept.size:
                with np.errstate(all="ignore"):  # Rows that are left out hold anything.
                    total += self._sums(rows)
        return total

    def merge(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        return sum(parts, np.zeros((len(self.margins) + 1, self._placement.size + 1)))

    def _sums(self, rows: Rows) -> np.ndarray:
        sample = (rows.observed if isinstance(rows, WorkingRows) else rows).sample
        length, sums = rows.batch.data.num_rows, self.merge([])
        weights = np.ones(length) if sample.weights is None else sample.weights
        matrix = Matrix(self._placement, replace(sample, rows=rows.kept, weights=weights), length)
        if isinstance(rows, WorkingRows):
            sums[:-1] = list(self._curved(rows, matrix))
        else:
            sums[:-1, :-1] = list(self._straight(rows, matrix))
            sums[:-1, -1] = sums[:-1, :-1] @ self._params
        sums[-1, :2] = rows.kept.take(weights).sum(), rows.count
        return sums

    def _straight(self, rows: Rows, matrix: Matrix) -> Iterator[np.ndarray]:
        """In least squares each gradient follows from a few sums by cell."""
        numerics, placement = list(rows.design.numerics), self._placement

        @cache
        def by_cell(key: Key, expression: Expression) -> np.ndarray:
            values = rows.kept.take(matrix.sample.weights * rows.numbers(expression))
            if not key:
                return values.sum()
            grid = placement.slots[key].columns.shape[:-1]
            return np.bincount(rows.kept.take(matrix.cells(key)), values, prod(grid)).reshape(grid)

        for margin in self.margins:
            total = np.zeros(placement.size + 1)  # Reference levels go to the last entry.
            for key, slots in placement.slots.items():
                for number, columns in zip(
                    slots.numerics, np.moveaxis(slots.columns, -1, 0), strict=True
                ):
                    if isinstance(margin, Slope):
                        if number and (change := margin.derivatives[number - 1]) != ZERO:
                            np.add.at(total, columns, by_cell(key, change))
                    elif margin.factor in key:
                        sums = by_cell(key, numerics[number]).sum(axis := key.index(margin.factor))
                        np.add.at(total, columns.take(margin.level, axis), sums)
                        np.add.at(total, columns.take(margin.reference, axis), -sums)
            yield total[:-1]

    def _curved(self, rows: WorkingRows, matrix: Matrix) -> Iterator[np.ndarray]:
        """In a generalised linear model each row has its own steepness."""
        family, rest = rows.design.family, rows.eta - matrix @ self._params

        def values(expression: Expression) -> np.ndarray:
            return np.broadcast_to(rows.numbers(expression), matrix.length)

        @cache
        def at_level(factor: int, level: int) -> np.ndarray:
            factors, label = (
                [*matrix.sample.factors],
                self._placement.levels[factor][level : level + 1],
            )
            factors[factor] = Labels(np.zeros(matrix.length, np.int32), label.tolist())
            moved = replace(matrix, sample=replace(matrix.sample, factors=factors))
            eta = rest + moved @ self._params
            return _summed(moved, family.mean_slope(eta), family.mean(eta))

        for margin in self.margins:
            if isinstance(margin, Contrast):
                yield at_level(margin.factor, margin.level) - at_level(
                    margin.factor, margin.reference
                )
                continue
            derivatives = replace(matrix.sample, stored=[*map(values, margin.derivatives)])
            changes, steepness = replace(matrix, sample=derivatives), family.mean_slope(rows.eta)
            rate = changes @ (self._params * self._varies) + values(margin.offset)
            direct = _summed(changes, steepness, steepness * rate) * np.append(self._varies, True)
            yield direct + _summed(matrix, family.mean_bend(rows.eta) * rate, np.zeros(1))


def _summed(matrix: Matrix, factors: np.ndarray, last: np.ndarray) -> np.ndarray:
    """The weighted sum of the kept rows of ``np.c_[matrix * factors[:, None], last]``."""
    sums, sample = np.zeros((1, matrix.placement.size + 1)), matrix.sample
    ids = np.zeros(sample.rows.size, np.int32)
    matrix.add_rows(sums, ids, sample.weights * factors, sample.weights * last)
    return sums[0]
