"""The least-squares problem whose solution is Newton's next point.

At η a row has the weight ``curvature`` and the response ``η - offset + score / curvature``. Rows
in this form go through the scan and the robust covariances of least squares unchanged.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from streamreg.design.design import Design
from streamreg.design.families import Contributions, Family
from streamreg.design.rows import Rows, select_rows
from streamreg.errors import StreamregError
from streamreg.irls.linear import Point
from streamreg.kernels.columns import Selection
from streamreg.sources.base import Batch
from streamreg.statistics.measure import Sample


@dataclass(frozen=True)
class Guess:
    """A start without coefficients: each row's mean is halfway from its response to `typical`."""

    #: η less the offset, in a model of only a constant.
    typical: float


class Observed(NamedTuple):
    rows: Rows
    y: np.ndarray
    offset: np.ndarray | None


#: Tells which rows are left out, as being predicted perfectly.
type Separated = Callable[[Observed], np.ndarray]


def are_faint(sides: np.ndarray, score: np.ndarray, bound: float) -> np.ndarray:
    """Which rows have a response at a limit, and a mean that has all but reached it."""
    return (sides != 0) & (np.abs(score) < bound)


@dataclass(frozen=True, eq=False)
class WorkingRows(Rows):
    """Rows with the working response and weights. Those of the data are in `observed`."""

    observed: Rows
    y: np.ndarray
    offset: np.ndarray | None
    #: η, with and without the offset.
    eta: np.ndarray
    linear: np.ndarray
    terms: Contributions

    @cached_property
    def weights(self) -> np.ndarray:
        given = self.observed.weights
        return self.terms.curvature if given is None else self.terms.curvature * given

    @cached_property
    def sample(self) -> Sample:
        sample, design = self.observed.sample, self.design
        with np.errstate(all="ignore"):
            response = self.linear + self.terms.score / self.terms.curvature
            weights = self.weights if self.frequency is None else self.weights * self.frequency
        stored = list(sample.stored)
        stored[design.numbers[design.formula.responses[0].expression] - 1] = response
        return replace(sample, stored=stored, rows=self.kept, weights=weights)

    def labels(self, expression: Any) -> Any:
        return self.observed.labels(expression)

    def total(self, values: np.ndarray) -> float:
        """A sum over the kept rows, under the data's own weights and frequencies."""
        weights = self.observed.sample.weights
        values = np.broadcast_to(values, self.y.shape)
        return float(self.kept.take(values if weights is None else values * weights).sum())


@dataclass(frozen=True, eq=False)
class Working:
    """The problem at one point."""

    point: Point | Guess
    #: These rows are left out.
    separated: Sequence[Separated] = ()
    #: Whether rows that are fitted badly take the slope of a secant as their curvature.
    is_damped: bool = False

    def rows(self, design: Design, batch: Batch, expect_nan: bool = True) -> Rows:
        """Like `select_rows`. They are `WorkingRows`, unless none is kept."""
        rows = select_rows(design, batch, expect_nan)
        if not rows.kept.size:
            return rows
        with np.errstate(all="ignore"):  # Rows that are left out hold anything.
            if (working := self._working(rows)) is not None:
                return working
            if not expect_nan:
                return self.rows(design, batch)
            raise _refusal(rows)

    def _working(self, rows: Rows) -> Rows | None:
        """None if some value is missing or out of range."""
        family, kept = rows.design.family, rows.kept
        y, offset = _response(rows), _offset(rows)
        if not family.admits(kept.take(y)).all():
            return None
        linear = self._linear(rows, family, y, offset)
        eta = linear if offset is None else linear + offset
        if not np.isfinite(kept.take(eta).sum()):
            return None
        if self.separated:
            kept = _without(self.separated, Observed(rows, y, offset))
        if not kept.size:
            return replace(rows, kept=kept)
        shared = rows.design, rows.batch, rows.columns, kept, rows.missing, rows.incomplete
        terms = family.terms(y, eta)
        if self.is_damped:  # Where the mean is exp(η), a step of e^d - 1 should have been d.
            size = np.abs(terms.score)
            secant = size / (1 + np.log1p(size / terms.curvature))
            terms = terms._replace(curvature=np.maximum(terms.curvature, secant))
        return WorkingRows(*shared, rows, y, offset, eta, linear, terms)

    def _linear(
        self, rows: Rows, family: Family, y: np.ndarray, offset: np.ndarray | None
    ) -> np.ndarray:
        if not isinstance(self.point, Guess):
            return self.point(rows)
        shift = np.zeros(1) if offset is None else offset
        typical = family.mean(np.clip(self.point.typical + shift, *_reach(family)))
        return family.linear((y + typical) / 2) - shift


def _reach(family: Family) -> tuple[float, float]:
    """The values of η at which a mean is not yet rounded to the limit of its range."""
    return (-8.0, 8.0) if family.limits[1] == 1 else (-700.0, 700.0)


def _response(rows: Rows) -> np.ndarray:
    number = rows.design.numbers[rows.design.formula.responses[0].expression]
    stored = rows.sample.stored[number - 1]
    return np.asarray(stored if isinstance(stored, np.ndarray) else stored.floats(), float)


def _offset(rows: Rows) -> np.ndarray | None:
    offset = rows.design.offset
    return None if offset is None else np.asarray(rows.numbers(offset), float)


def _without(separated: Sequence[Separated], observed: Observed) -> Selection:
    keep = np.zeros(len(observed.y), bool)
    keep[observed.rows.kept.take(np.arange(len(keep)))] = True
    for part in separated:
        keep &= ~part(observed)
    return Selection.where(keep)


def _refusal(rows: Rows) -> StreamregError:
    design, y = rows.design, rows.kept.take(_response(rows))
    family, name = design.family, design.formula.responses[0].name
    rows.require_finite()
    if (offset := _offset(rows)) is not None:
        rows.require_finite_values(str(design.definition.offset), offset)
    if not (admitted := family.admits(y)).all():
        row = int(admitted.argmin())
        remedy = (
            f" For two codes, write I({name} == {y[row]:g}). For successes out of trials, write "
            f"I({name} / trials) and give the trials as weights."
            if family.limits[1] == 1 and y[row] > 1
            else ""
        )
        return StreamregError(
            f"The response {name!r} is {y[row]:g} in {rows.place(row)}, but the {family.name} "
            f"family takes values {family.domain}. Correct it, or leave such rows out with a "
            f"filter.{remedy}"
        )
    return StreamregError(
        f"The linear predictor overflows in {rows.batch.spans[0].source}. Rescale the terms, or "
        "leave out their extreme values with a filter."
    )
