"""The levels and pairs of levels that a fit's rows have, for passes that weigh those rows anew.

A first pass finds them by label. Later ones only look up their numbers and add to arrays.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import Any, Self

import numpy as np
from scipy import sparse

from streamreg.design.rows import Rows
from streamreg.errors import changed_data
from streamreg.estimation.absorption.crossing import Crossing
from streamreg.estimation.absorption.levels import Levels
from streamreg.estimation.effects import Effect
from streamreg.kernels.levels import add_to_levels, add_to_places, find_pairs
from streamreg.statistics.labels import Index


@dataclass(frozen=True, eq=False)
class Pairs:
    """The entries of a `Crossing`, without their weights."""

    a: int
    b: int
    shape: tuple[int, int]
    #: CSR's column indices and row pointers, or nothing if the crossing is dense.
    structure: tuple[np.ndarray, np.ndarray] | None

    @classmethod
    def of(cls, crossing: Crossing) -> Self:
        weights = crossing.weights
        structure = None if crossing.is_dense else (weights.indices, weights.indptr)
        return cls(crossing.a, crossing.b, weights.shape, structure)

    @property
    def size(self) -> int:
        return prod(self.shape) if self.structure is None else len(self.structure[0])

    def places(self, levels: Sequence[np.ndarray]) -> np.ndarray:
        """The entry of each row, given its level of each effect."""
        if self.structure is None:
            return levels[self.a] * np.int32(self.shape[1]) + levels[self.b]
        (columns, starts), places = self.structure, np.empty_like(levels[self.a])
        find_pairs(starts, columns, levels[self.a], levels[self.b], places)
        return _known(places)

    def matrix(self, values: np.ndarray) -> Any:
        """The dense or CSR matrix with these entries."""
        if self.structure is None:
            return values.reshape(self.shape)
        return sparse.csr_array((values, *self.structure), shape=self.shape)


@dataclass(frozen=True, eq=False)
class Pattern:
    effects: Sequence[Effect]
    pairs: Sequence[Pairs]
    #: What finds the labels of each factor.
    indexes: Mapping[int, Index]

    @classmethod
    def of(cls, levels: Levels) -> Self:
        pairs = list(map(Pairs.of, levels.crossings()))
        return cls(levels.effects, pairs, levels.placement.indexes)

    def levels(self, rows: Rows) -> list[np.ndarray]:
        """Each kept row's level of each effect."""

        def positions(factor: int) -> np.ndarray:
            return rows.kept.take(rows.sample.positions(factor, self.indexes[factor]))

        return [_known(effect.level(list(map(positions, effect.key)))) for effect in self.effects]


@dataclass(frozen=True, eq=False)
class LevelSums:
    """DᵀWA for each effect, and the entries of each crossing."""

    sums: Sequence[np.ndarray]
    entries: Sequence[np.ndarray]

    @classmethod
    def empty(cls, pattern: Pattern, columns: int) -> Self:
        sums = [np.zeros((effect.size, columns)) for effect in pattern.effects]
        return cls(sums, [np.zeros(pairs.size) for pairs in pattern.pairs])

    def add(
        self,
        pattern: Pattern,
        levels: Sequence[np.ndarray],
        weights: np.ndarray,
        columns: np.ndarray,
    ) -> None:
        for sums, at in zip(self.sums, levels, strict=True):
            add_to_levels(sums, at, weights, columns)
        for entries, pairs in zip(self.entries, pattern.pairs, strict=True):
            add_to_places(entries, pairs.places(levels), weights)

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        return cls(added([p.sums for p in parts]), added([p.entries for p in parts]))

    def crossings(self, pattern: Pattern) -> list[Crossing]:
        return [
            Crossing(pairs.a, pairs.b, pairs.matrix(entries))
            for entries, pairs in zip(self.entries, pattern.pairs, strict=True)
        ]


def added(parts: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """The sums of the parts' first arrays, of their second, and so on."""
    return [reduce(np.add, arrays) for arrays in zip(*parts, strict=True)]


def _known(numbers: np.ndarray) -> np.ndarray:
    if numbers.min() < 0:
        raise changed_data("a later pass found absorbed levels that the first did not")
    return numbers
