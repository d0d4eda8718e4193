"""Rows that are left out for being alone in a level of an absorbed effect."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self, TypedDict

import numpy as np

from streamreg.design.expression import Expression
from streamreg.statistics.labels import Index, Labels


class SingletonOptions(TypedDict, total=False):
    singletons: Literal["keep", "drop"] | None


@dataclass(frozen=True, eq=False)
class LevelSet:
    """Some levels of an effect."""

    #: The labels that each of its factors has in them, and their places in the grid of those.
    axes: Mapping[Expression, Index]
    places: Index

    @classmethod
    def of(cls, labels: Mapping[Expression, np.ndarray]) -> Self:
        """From each factor's label in each level."""
        axes, positions = zip(
            *(np.unique(values, return_inverse=True) for values in labels.values()), strict=True
        )
        places = np.sort(np.ravel_multi_index(positions, list(map(len, axes))))
        return cls(dict(zip(labels, map(Index, axes), strict=True)), Index(places))

    def contains(self, labels: Callable[[Expression], Labels]) -> np.ndarray:
        positions = [index.find(labels(factor)) for factor, index in self.axes.items()]
        grid = [len(index.known) for index in self.axes.values()]
        places = np.ravel_multi_index(positions, grid, mode="clip")
        return (np.min(positions, axis=0) >= 0) & (self.places.find(Labels(places)) >= 0)


@dataclass(frozen=True, eq=False)
class Singletons:
    rows: int = 0
    #: The levels that they leave empty. Every row in one of these is a singleton.
    levels: Sequence[LevelSet] = ()

    def contains(self, labels: Callable[[Expression], Labels]) -> np.ndarray:
        """Which rows are among them, given the rows' labels for any factor."""
        return np.any([levels.contains(labels) for levels in self.levels], axis=0)
