"""How the steps of one fit are summed and solved. Newton's method asks for nothing else."""

from copy import copy
from math import isclose
from typing import Self

from streamreg.design.coding import Coding, require_rows
from streamreg.design.design import Design
from streamreg.errors import changed_data
from streamreg.estimation.gram import pooled_gram
from streamreg.estimation.least_squares import LeastSquares
from streamreg.estimation.solve import solve, solve_coded
from streamreg.irls.job import Reweigh, Sums
from streamreg.irls.separation import coding_for
from streamreg.passes import Runner
from streamreg.statistics.state import State


class Steps:
    """Each step is a pass over the source, and a solve in the columns that the first one found."""

    def __init__(self, design: Design, runner: Runner) -> None:
        self.design, self.runner = design, runner
        self.passes = 0
        self.coding: Coding | None = None
        self._first: tuple[int, float] | None = None
        self._whole: LeastSquares | None = None

    def anew(self, whole: LeastSquares | None = None) -> Self:
        """Steps that begin again: on the same rows, or on some of those of a `whole` fit."""
        steps = copy(self)
        steps.coding, steps._first, steps._whole = None, None, whole
        return steps

    def run(self, job: Reweigh) -> Sums:
        """One pass, which must see the rows that the first saw."""
        found = self.sum(job)
        self.passes += 1
        if self._first is None:
            require_rows(found.state)
            self._first = found.rows, found.checksum
        rows, checksum = self._first
        if found.rows != rows or not isclose(found.checksum, checksum, rel_tol=1e-11):
            seen = f"{found.rows:,} rows, not {rows:,}" if found.rows != rows else "other values"
            raise changed_data(f"pass {self.passes} found {seen}")
        return found

    def retract(self) -> None:
        """Let the next step build on nothing of the last solve."""

    def sum(self, job: Reweigh) -> Sums:
        return self.runner.run(job)

    def solve(self, state: State) -> LeastSquares:
        """The fit of the working response."""
        if self.coding is None:
            fit = first_solve(self.design, state, self._whole)
            self.coding = fit.coding
            return fit
        return _solve(self.coding, state)


def first_solve(design: Design, state: State, whole: LeastSquares | None) -> LeastSquares:
    """The fit that settles the columns. For some of the rows of a `whole` fit, they are its own."""
    return _solve(coding_for(whole, state), state) if whole else solve(design, state)[0]


def _solve(coding: Coding, state: State) -> LeastSquares:
    return solve_coded(coding, pooled_gram(coding, state), state)[0]
