"""Find the rows that are alone in a level, and those that are once these are gone, and so on.

The effects fit such rows exactly. They change no coefficient, but they add to the counts of rows
and clusters in a covariance.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamreg.design.coding import require_rows
from streamreg.design.design import Design
from streamreg.design.left_out import LeftOut
from streamreg.design.placement import Placement, Slots
from streamreg.design.rows import naming_bad_values, select_rows
from streamreg.errors import StreamregError
from streamreg.estimation.absorption.crossing import Crossing
from streamreg.estimation.absorption.levels import Levels, level_set
from streamreg.kernels.effects import peel
from streamreg.passes import Runner
from streamreg.sources.base import Batch, Request
from streamreg.statistics import state
from streamreg.statistics.measure import Sample, measure
from streamreg.statistics.merger import Merger
from streamreg.statistics.moments import Key, Layout
from streamreg.statistics.state import State


def without_singletons(
    counts: Sequence[np.ndarray], crossings: Sequence[Crossing]
) -> Sequence[np.ndarray]:
    """The rows that each level of each effect has left, from those that it has and shares."""
    if not any((part == 1).any() for part in counts):
        return counts
    starts = np.cumsum([0, *map(len, counts)])
    places = list(map(slice, starts, starts[1:]))
    numbers = np.arange(starts[-1], dtype=float)
    partners = np.zeros((starts[-1], len(counts)))
    for at, place in enumerate(places):
        partners[place, at] = counts[at] * numbers[place]
    for c in crossings:
        partners[places[c.a], c.b] = c.weights @ numbers[places[c.b]]
        partners[places[c.b], c.a] = c.weights.T @ numbers[places[c.a]]
    left = np.concatenate(counts)
    peel(left, partners, np.empty(len(left), np.int32))
    return [left[place] for place in places]


def find_singletons(design: Design, runner: Runner) -> LeftOut:
    """What a design leaves out once its singletons go too, from a pass that counts rows."""
    counted = runner.run(_CountLevels(design))
    moments = require_rows(counted)
    labels = {factor: moments.levels(factor) for factor in moments.layout.factors}
    constant: dict[Key, Slots] = {(): Slots(np.array([0]), np.array([0]))}
    levels = Levels(design, Placement(1, constant, labels, moments.origin), moments)
    counts = [levels.sums(effect)[:, 0, 0] for effect in levels.effects]
    left = without_singletons(counts, levels.crossings())
    if not left[0].any():
        raise StreamregError(
            "Every row is a singleton, or becomes one as others are left out. Absorb fewer effects."
        )
    emptied = [
        level_set(design, labels, {effect: rows == 0})
        for effect, rows in zip(levels.effects, left, strict=True)
        if not rows.all()
    ]
    return design.left_out + LeftOut(emptied, singletons=counted.nobs - int(left[0].sum()))


@dataclass(frozen=True)
class _CountLevels:
    """The job that counts rows, whatever their weights, by level and by pair of levels."""

    design: Design
    bulky = True

    @property
    def request(self) -> Request:
        return self.design.request

    @cached_property
    def _layout(self) -> Layout:
        keys = dict.fromkeys(map(self.design.key, self.design.formula.absorbed))
        return Layout(1, tuple((key, (0,)) for key in keys))

    def scan(self, batches: Iterable[Batch]) -> State:
        merger = Merger(self.merge)
        for batch in batches:
            with naming_bad_values(batch):
                rows = select_rows(self.design, batch)
                factors = [rows.labels(factor.expression) for factor in self.design.factors]
            sample = Sample([], factors, rows.kept, rows.frequency)
            moments = measure(sample, self._layout) if rows.kept.size else None
            merger.add(State(moments, rows.count, incomplete=rows.incomplete, missing=rows.missing))
        return merger.total()

    def merge(self, parts: Sequence[State]) -> State:
        return state.merge(parts, self._layout)
