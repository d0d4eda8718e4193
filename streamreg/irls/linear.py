"""Linear predictors: the points among which Newton's method moves, and its directions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streamreg.design.coding import Coding
from streamreg.design.matrix import Matrix
from streamreg.design.rows import Rows
from streamreg.estimation.effects import Effect
from streamreg.estimation.estimate import Coefficients


@dataclass(frozen=True, eq=False)
class Linear:
    """A sum of a design's columns and absorbed effects, without the offset."""

    coding: Coding
    #: Over the matrix of `coding`. The response's entry is zero.
    vector: np.ndarray
    effects: Sequence[Effect] = ()
    #: For each effect, its value in each level.
    values: Sequence[np.ndarray] = ()

    @classmethod
    def of(cls, fit: Coefficients, vector: np.ndarray) -> Self:
        """What a vector gives over the matrix of a fit, which is less the effects."""
        values = [-(solution @ vector) for solution in fit.effects.solution]
        return cls(fit.coding, vector, fit.effects.terms, values)

    @classmethod
    def fitted(cls, fit: Coefficients) -> Self:
        """The fitted values, which are the response less the residual."""
        whole, coding = cls.of(fit, -fit.residual), fit.coding
        vector = whole.vector.copy()
        vector[fit.response] = 0.0
        vector[-1] += coding.placement.origin[coding.columns[fit.response].numeric]
        return replace(whole, vector=vector)

    @classmethod
    def constant(cls, coding: Coding, value: float) -> Self:
        return cls(coding, np.append(np.zeros(len(coding.columns) - 1), value))

    def __call__(self, rows: Rows) -> np.ndarray:
        """Its value in each row of a batch. A level that it does not know counts as another."""
        matrix = Matrix.of(self.coding, rows)
        total = matrix @ self.vector
        for effect, values in zip(self.effects, self.values, strict=True):
            total += values.take(effect.level([matrix.levels(f) for f in effect.key]))
        return total

    def is_like(self, other: Linear) -> bool:
        """Whether it is over the same columns and levels."""
        return self.coding is other.coding and len(self.values) == len(other.values)

    def plus(self, other: Self, times: float = 1.0) -> Self:
        """The sum with a multiple of another over the same columns and levels."""
        values = [a + times * b for a, b in zip(self.values, other.values, strict=True)]
        return replace(self, vector=self.vector + times * other.vector, values=values)


@dataclass(frozen=True, eq=False)
class Blend:
    """A point between two that have different columns or levels."""

    start: Point
    end: Linear
    share: float

    def __call__(self, rows: Rows) -> np.ndarray:
        return (1 - self.share) * self.start(rows) + self.share * self.end(rows)


type Point = Linear | Blend


def between(start: Point, end: Linear, share: float) -> Point:
    if isinstance(start, Linear) and start.is_like(end):
        return start.plus(end.plus(start, -1), share)
    return Blend(start, end, share)
