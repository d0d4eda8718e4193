"""Newton's steps with absorbed effects.

The first pass finds the levels by label, and its solve settles their rank. The others sum by level
number what the earlier effects leave of each column, and solve only for a correction.
"""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from streamreg.design.coding import require_rows
from streamreg.design.design import Design
from streamreg.design.matrix import Matrix
from streamreg.design.rows import naming_bad_values
from streamreg.estimation.absorption.levels import Levels
from streamreg.estimation.absorption.singletons import find_singletons
from streamreg.estimation.effects import Effects
from streamreg.estimation.least_squares import LeastSquares, regress
from streamreg.irls.effects.pattern import Pattern
from streamreg.irls.effects.reweighting import Reabsorber, Remainders
from streamreg.irls.effects.separation import without_separated
from streamreg.irls.job import Reweigh, Sums
from streamreg.irls.steps import Steps
from streamreg.passes import Runner
from streamreg.sources.base import Batch, Request
from streamreg.statistics.merger import Merger
from streamreg.statistics.state import State

#: The error of a correction to the effects, as a share of its size.
_TOLERANCE = 1e-6


class AbsorbedSteps(Steps):
    """The state of every step is that of the first, since the later ones keep only `Remainders`."""

    def __init__(self, design: Design, runner: Runner, drops_singletons: bool) -> None:
        design = without_separated(design, runner)
        if drops_singletons:
            design = replace(design, left_out=find_singletons(design, runner))
        super().__init__(design, runner)
        self._state = State()
        self._absorber: Reabsorber | None = None
        self._earlier: Reabsorber | None = None
        self._remainders: Remainders | None = None

    def anew(self, whole: LeastSquares | None = None) -> Self:
        steps = super().anew(whole)
        steps._absorber = steps._earlier = steps._remainders = None
        return steps

    def retract(self) -> None:
        self._absorber = self._earlier or self._absorber

    def sum(self, job: Reweigh) -> Sums:
        if (absorber := self._absorber) is None:
            return super().sum(job)
        self._remainders = None  # It makes room for the next.
        found, self._remainders = self.runner.run(
            _ReweighLevels(job, absorber.pattern, absorber.effects)
        )
        return replace(found, state=self._state)

    def solve(self, state: State) -> LeastSquares:
        if self._absorber is None or self._remainders is None:
            fit, self._state = super().solve(state), state
            levels = Levels(self.design, fit.coding.placement, require_rows(state))
            self._absorber = Reabsorber(fit, Pattern.of(levels))
            return fit
        self._earlier = copy(self._absorber)
        effects, gram = self._absorber.absorb(self._remainders, _TOLERANCE)
        having = effects.coding.having
        (fit,) = regress(effects, gram, state, having("regressor"), having("response"))
        return replace(fit, coding=self.coding or fit.coding)  # That knows its baselines.


class _Found(NamedTuple):
    sums: Sums
    remainders: Remainders


@dataclass(frozen=True, eq=False)
class _ReweighLevels:
    """The job of a step after the first."""

    step: Reweigh
    pattern: Pattern
    effects: Effects
    bulky = True
    uses_blas = False

    @property
    def request(self) -> Request:
        return self.step.request

    def scan(self, batches: Iterable[Batch]) -> _Found:
        step, coding = self.step, self.effects.coding
        sums, remainders = Merger(step.merge), Remainders.empty(self.pattern, len(coding.columns))
        for batch in batches:
            with naming_bad_values(batch):
                rows = step.working.rows(step.design, batch)
                if rows.kept.size:
                    matrix = Matrix.of(coding, rows)
                    remainders.add(self.pattern, self.effects.solution, rows, matrix)
                    sums.add(step.besides_products(rows))
        return _Found(sums.total(), remainders)

    def merge(self, parts: Sequence[_Found]) -> _Found:
        sums, remainders = zip(*parts, strict=True)
        return _Found(self.step.merge(sums), Remainders.merged(remainders))
