"""Rows that are left out of a fit because absorbed effects would fit them exactly."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal, Self, TypedDict

import numpy as np

from streamreg.design.expression import Expression
from streamreg.statistics.labels import Index, LabelArray, Labels


class SingletonOptions(TypedDict, total=False):
    singletons: Literal["keep", "drop"] | None


@dataclass(frozen=True, eq=False)
class LevelSet:
    """Some combinations of the levels of a few factors."""

    #: The labels that each factor has in them, and their places in the grid of those.
    axes: Mapping[Expression, Index]
    places: Index

    @classmethod
    def of(cls, labels: Mapping[Expression, LabelArray]) -> Self:
        """From each factor's label in each combination."""
        axes, positions = zip(
            *(np.unique(values, return_inverse=True) for values in labels.values()), strict=True
        )
        places = np.unique(np.ravel_multi_index(positions, list(map(len, axes))))
        return cls(dict(zip(labels, map(Index, axes), strict=True)), Index(places))

    def contains(self, labels: Callable[[Expression], Labels]) -> np.ndarray:
        positions = [index.find(labels(factor)) for factor, index in self.axes.items()]
        found = reduce(np.logical_and, (at >= 0 for at in positions))
        if positions[1:]:
            grid = [len(index.known) for index in self.axes.values()]
            places = np.ravel_multi_index([at[found] for at in positions], grid)
            found[found] = self.places.find(Labels(places)) >= 0
        return found


@dataclass(frozen=True, eq=False)
class LeftOut:
    #: Every row in one of these is left out.
    levels: Sequence[LevelSet] = ()
    #: How many rows are alone in a level, and how many have a response that a GLM's effects
    #: predict perfectly.
    singletons: int = 0
    separated: int = 0

    def __add__(self, other: LeftOut) -> LeftOut:
        counts = self.singletons + other.singletons, self.separated + other.separated
        return LeftOut([*self.levels, *other.levels], *counts)

    def contains(self, labels: Callable[[Expression], Labels]) -> np.ndarray:
        """Which rows are among them, given the rows' labels for any factor."""
        return reduce(np.logical_or, (levels.contains(labels) for levels in self.levels))
