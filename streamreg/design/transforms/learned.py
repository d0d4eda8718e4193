"""What a formula's transforms have learned from the data.

Their columns stay symbolic in a design, and take these values as they are computed. Until the
`polynomials` of center, scale and poly are known, a state sums powers of the shifted variable
instead. Those columns are combinations of the powers, so they can follow all the rows held.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from streamreg.design.expression import Expression, literal
from streamreg.design.transform_options import Scaling, Spline, Transform
from streamreg.design.transforms.splines import Knots, basis
from streamreg.kernels.piecewise import Pieces


class Use(NamedTuple):
    subject: Expression
    transform: Transform

    def column(self, number: int) -> Expression:
        return Expression("learned", (*self, number))


def uses_in(expression: Expression) -> list[Use]:
    return [Use(*part.operands[:2]) for part in expression.walk() if part.operation == "learned"]


def before_learning(expression: Expression) -> list[Expression]:
    """The largest parts that can be computed before anything is learned."""
    if not uses_in(expression):
        return [expression]
    parts = (x for x in expression.operands if isinstance(x, Expression))
    return [found for part in parts for found in before_learning(part)]


def fills_around_learning(expression: Expression) -> bool:
    """Whether a column's gaps are filled or marked only after a function has learned from it."""
    bare = {c for part in before_learning(expression) if not part.fills for c in part.columns}
    subjects = {c for use in uses_in(expression) for c in use.subject.columns}
    marked = (
        part.operands[0] for part in expression.walk() if part.operation in ("isna", "fillna")
    )
    return any(bare & subjects & set(part.columns) for part in marked)


def shifted(subject: Expression) -> Expression:
    return Expression("shifted", (subject,))


@dataclass(frozen=True)
class Learned:
    #: A typical value of each variable, about which its powers keep their digits.
    shifts: Mapping[Expression, float] = field(default_factory=dict)
    knots: Mapping[Use, Knots] = field(default_factory=dict)
    #: For each column of a use, its coefficients on the powers of the shifted variable.
    polynomials: Mapping[Use, tuple[tuple[float, ...], ...]] = field(default_factory=dict)
    #: Whether more rows may come, which may lie beyond the bounds that the first ones set.
    is_growing: bool = False

    def concrete(self, expression: Expression) -> Expression:
        """An expression with the values in their places, which `evaluate` can compute."""
        if not (self.shifts or self.knots):
            return expression
        if expression not in self._concrete:
            self._concrete[expression] = self._substituted(expression)
        return self._concrete[expression]

    @cached_property
    def _concrete(self) -> dict[Expression, Expression]:
        return {}

    def _substituted(self, expression: Expression) -> Expression:
        operands = expression.operands
        if expression.operation == "shifted":
            return Expression("subtract", (operands[0], literal(self.shifts[operands[0]])))
        if expression.operation == "learned":
            return Expression("piecewise", (operands[0], self._pieces[operands[:2]][operands[2]]))
        return expression.mapped(self.concrete)

    @cached_property
    def _pieces(self) -> dict[Any, list[Pieces]]:
        found = {
            use: [
                Pieces(np.empty(0), np.array([self.shifts[use.subject]]), np.array([coefficients]))
                for coefficients in columns
            ]
            for use, columns in self.polynomials.items()
        }
        for use, knots in self.knots.items():
            assert isinstance(use.transform, Spline)
            found[use] = basis(use.transform, knots, self._extrapolation(use.transform))
        return found

    def _extrapolation(self, spline: Spline) -> str:
        """Extending gives the fitted values that wider bounds would have given."""
        is_open = self.is_growing and None in (spline.lower_bound, spline.upper_bound)
        return spline.extrapolation or ("extend" if spline.is_natural or is_open else "raise")

    def to_dict(self) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = {}
        for (subject, transform), ((constant, slope, *_), *_) in self.polynomials.items():
            if isinstance(transform, Scaling) and slope:
                centre = self.shifts[subject] - constant / slope
                found[transform.name] = {"center": centre, "scale": 1 / slope}
        for (_, transform), knots in self.knots.items():
            lower, *inner, upper = knots.places
            found[transform.name] = {"knots": inner, "lower_bound": lower, "upper_bound": upper}
        return found

    @property
    def notes(self) -> list[str]:
        def spelled(value: Any) -> str:
            return f"[{', '.join(map(spelled, value))}]" if np.ndim(value) else f"{value:.14g}"

        return [
            f"{name} has {', '.join(f'{key}={spelled(x)}' for key, x in values.items())}."
            for name, values in self.to_dict().items()
        ]
