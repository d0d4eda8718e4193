"""A fit's error on other rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamreg.design.design import Design
from streamreg.design.rows import Rows
from streamreg.postfit.predictions.predictor import Predictor, usable_rows, values_of
from streamreg.sources.base import Batch, Request


class ErrorSums(NamedTuple):
    """Weighted sums of a fit's errors in some rows."""

    nobs: int = 0
    incomplete: int = 0
    weight: float = 0.0
    total: float = 0.0
    absolute: float = 0.0
    squares: float = 0.0
    #: The mean of the response less its shift, and its sum of squares about that mean.
    mean: float = 0.0
    centered_tss: float = 0.0


@dataclass(frozen=True, eq=False)
class Evaluate:
    """The job that finds `ErrorSums`."""

    predictor: Predictor
    design: Design

    @property
    def request(self) -> Request:
        return self.design.request

    def scan(self, batches: Iterable[Batch]) -> ErrorSums:
        total = ErrorSums()
        for batch in batches:
            total = self.merge([total, self._errors(usable_rows(self.design, batch))])
        return total

    def merge(self, parts: Sequence[ErrorSums]) -> ErrorSums:
        total = ErrorSums(*map(sum, zip(*parts, strict=True)))
        if not total.weight:
            return total
        mean = sum(part.weight * part.mean for part in parts) / total.weight
        between = sum(part.weight * (part.mean - mean) ** 2 for part in parts)
        return total._replace(mean=mean, centered_tss=total.centered_tss + between)

    def _errors(self, rows: Rows) -> ErrorSums:
        if not rows.kept.size:
            return ErrorSums(incomplete=rows.incomplete)
        fit, take = self.predictor.fit, rows.kept.take
        errors = take(self.predictor.matrix(rows) @ fit.residual)
        (y,) = rows.design.formula.responses
        response = take(values_of(y, rows)) - self.predictor.shift[fit.response]
        weights = None if rows.sample.weights is None else take(rows.sample.weights)

        def total(values: np.ndarray) -> float:
            return float((values if weights is None else values * weights).sum())

        weight = len(errors) if weights is None else float(weights.sum())
        mean = response[0] + total(response - response[0]) / weight
        return ErrorSums(
            rows.count,
            rows.incomplete,
            weight,
            *(total(errors), total(np.abs(errors)), total(errors**2)),
            *(float(mean), total((response - mean) ** 2)),
        )
