"""What a state's tables say of the levels of absorbed effects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from math import prod

import numpy as np

from streamreg.design.coding import Coding, require_rows
from streamreg.design.design import Design
from streamreg.design.left_out import LevelSet
from streamreg.design.placement import Placement
from streamreg.design.terms import Term, term_name
from streamreg.errors import StreamregError
from streamreg.estimation.absorption.crossing import Crossing
from streamreg.estimation.effects import Effect
from streamreg.kernels.counting import add_counts
from streamreg.kernels.effects import copy_sums
from streamreg.statistics.labels import Index
from streamreg.statistics.moments import Key, Moments
from streamreg.statistics.state import State
from streamreg.statistics.tables import Grid
from streamreg.statistics.weighting import pooled


@dataclass(frozen=True, eq=False)
class Levels:
    design: Design
    placement: Placement
    #: About the placement's origin.
    moments: Moments

    @classmethod
    def of(cls, coding: Coding, state: State) -> Levels:
        """Effects are shared by all groups."""
        design, placement, moments = coding.design, coding.placement, require_rows(state)
        if design.groups:
            moments = pooled(moments, placement.grouped, design.layout_by(()))
        return cls(design, placement, moments.about(placement.origin))

    @cached_property
    def effects(self) -> Sequence[Effect]:
        return [self._effect(term) for term in self.design.formula.absorbed]

    def sums(self, effect: Effect, numeric: int = 0) -> np.ndarray:
        """DᵀWA for one effect times a numeric column, as (levels, columns, 2) double-doubles."""
        placement, moments = self.placement, self.moments
        sums = np.zeros((effect.size, placement.size, 2))
        for key, slots in placement.slots.items():
            table = tuple(sorted({*effect.key, *key}))
            levels, columns = self.in_cells(table, effect), placement.columns(moments, table, key)
            pairs = moments.layout.locate(table, numeric, slots.numerics)
            copy_sums(moments.tables[table].sums, pairs, levels, columns, sums)
        return sums

    def crossings(self) -> list[Crossing]:
        """That of every two effects, starting with any that has slopes, and then the largest."""
        sloped = {slope.effect for slope in self.design.formula.slopes}
        ranks = [(effect.term not in sloped, -effect.size) for effect in self.effects]
        order = sorted(range(len(ranks)), key=ranks.__getitem__)
        return [self._crossing(a, b) for a, b in combinations(order, 2)]

    def labelled(self, chosen: Mapping[Effect, np.ndarray]) -> LevelSet:
        """Some levels of one effect, or combinations of several effects' levels."""
        factors, labels = self.design.factors, self.placement.levels
        return LevelSet.of(
            {
                factors[factor].expression: labels[factor][positions[levels]]
                for effect, levels in chosen.items()
                for factor, positions in zip(effect.key, effect.positions, strict=True)
            }
        )

    def _effect(self, term: Term) -> Effect:
        key = self.design.key(term)
        grid = tuple(len(self.placement.levels[factor]) for factor in key)
        if len(key) == 1:
            return Effect(term, key, grid)
        if prod(grid) >= 2**62:
            raise StreamregError(
                f"{term_name(term)!r} joins too many levels. Store it as one column."
            )
        places = np.ravel_multi_index(self.placement.positions(self.moments, key, key), grid)
        return Effect(term, key, grid, Index(np.sort(places)))

    def _crossing(self, a: int, b: int) -> Crossing:
        first, second = self.effects[a], self.effects[b]
        key = tuple(sorted({*first.key, *second.key}))
        table = self.moments.tables[key]
        if not isinstance(table, Grid) or len(first.key + second.key) > 2:
            pairs = self.in_cells(key, first), self.in_cells(key, second)
            return Crossing.of_pairs(a, b, pairs, table.sums[:, 0])
        places = [self.placement.indexes[f].find(x) for f, x in zip(key, table.axes, strict=True)]
        counts = np.zeros_like(table.counts)
        add_counts(counts, *places, table.counts)
        return Crossing.of_counts(a, b, counts if first.key < second.key else counts.T)

    def in_cells(self, table: Key, effect: Effect) -> np.ndarray:
        """An effect's level in each cell of a table."""
        return effect.level(self.placement.positions(self.moments, table, effect.key))
