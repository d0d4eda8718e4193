"""A fit's error on other rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamreg.design.design import Design
from streamreg.design.families import Family
from streamreg.design.left_out import LeftOut
from streamreg.design.rows import Rows
from streamreg.errors import StreamregError
from streamreg.irls.estimate import GLMEstimate
from streamreg.postfit.predictions.predictor import (
    Predictor,
    linear_predictor,
    usable_rows,
    values_of,
)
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
    #: In a generalised linear model, where the response has no shift: the deviance of the
    #: predictions, and that of `mean`.
    deviance: float = 0.0
    null_deviance: float = 0.0
    #: The rows in absorbed levels that the fit left out, which have no prediction.
    unpredicted: int = 0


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
            sums = self._errors(usable_rows(self.design, batch))
            if self.design.left_out.levels:
                every = usable_rows(replace(self.design, left_out=LeftOut()), batch)
                sums = sums._replace(unpredicted=every.count - sums.nobs)
            total = self.merge([total, sums])
        return total

    def merge(self, parts: Sequence[ErrorSums]) -> ErrorSums:
        total = ErrorSums(*map(sum, zip(*parts, strict=True)))
        if not total.weight:
            return total
        mean = sum(part.weight * part.mean for part in parts) / total.weight
        between = sum(part.weight * (part.mean - mean) ** 2 for part in parts)
        total = total._replace(mean=mean, centered_tss=total.centered_tss + between)
        if not self.design.definition.family:
            return total
        # Like a sum of squares, a deviance about the mean splits into within and between parts.
        weights, means = np.array([(p.weight, p.mean) for p in parts if p.weight]).T
        between = float(weights @ _deviance_about(self.design.family, means, mean))
        return total._replace(null_deviance=total.null_deviance + between)

    @np.errstate(over="ignore")
    def _errors(self, rows: Rows) -> ErrorSums:
        if not rows.kept.size:
            return ErrorSums(incomplete=rows.incomplete)
        fit, take = self.predictor.fit, rows.kept.take
        matrix = self.predictor.matrix(rows)
        response = take(values_of(rows.design.formula.responses[0], rows))
        if isinstance(fit, GLMEstimate):
            _require_in_range(rows, response)
            eta = take(linear_predictor(fit, rows))
            errors = response - fit.family.mean(eta)
        else:
            errors = take(matrix @ fit.residual)
            response = response - self.predictor.shift[fit.response]
        weights = None if rows.sample.weights is None else take(rows.sample.weights)

        def total(values: np.ndarray) -> float:
            return float((values if weights is None else values * weights).sum())

        weight = len(errors) if weights is None else float(weights.sum())
        mean = response[0] + total(response - response[0]) / weight
        sums = ErrorSums(
            rows.count,
            rows.incomplete,
            weight,
            *(total(errors), total(np.abs(errors)), total(errors**2)),
            *(float(mean), total((response - mean) ** 2)),
        )
        if not isinstance(fit, GLMEstimate):
            return sums
        return sums._replace(
            deviance=total(fit.family.terms(response, eta).deviance),
            null_deviance=total(_deviance_about(fit.family, response, mean)),
        )


def _deviance_about(family: Family, values: np.ndarray, mean: float) -> np.ndarray:
    if (values == values[0]).all():  # Their mean may be a limit, which has no finite link.
        return np.zeros(len(values))
    return family.terms(values, family.linear(np.full(len(values), mean))).deviance


def _require_in_range(rows: Rows, response: np.ndarray) -> None:
    family, (y,) = rows.design.family, rows.design.formula.responses
    if not (admitted := family.admits(response)).all():
        row = int(admitted.argmin())
        raise StreamregError(
            f"Cannot evaluate {rows.place(row)}: {y.name!r} is {response[row]:g}, but the "
            f"{family.name} family takes values {family.domain}. Leave such rows out with a filter."
        )
