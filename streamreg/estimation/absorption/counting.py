"""A pass that only counts rows by level, from which it is known which rows to leave out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamreg.design.coding import require_rows
from streamreg.design.design import Design
from streamreg.design.placement import Placement, Slots
from streamreg.design.rows import naming_bad_values, select_rows
from streamreg.estimation.absorption.levels import Levels
from streamreg.passes import Runner
from streamreg.sources.base import Batch, Request
from streamreg.statistics import state
from streamreg.statistics.measure import Sample, measure
from streamreg.statistics.merger import Merger
from streamreg.statistics.moments import Key, Layout
from streamreg.statistics.state import State


def count_levels(design: Design, runner: Runner) -> Levels:
    """A design's levels, whose only sums are their numbers of rows."""
    moments = require_rows(runner.run(_CountLevels(design)))
    labels = {factor: moments.levels(factor) for factor in moments.layout.factors}
    constant: dict[Key, Slots] = {(): Slots(np.array([0]), np.array([0]))}
    return Levels(design, Placement(1, constant, labels, moments.origin), moments)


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
