"""How the steps of one fit are summed and solved. Newton's method asks for nothing else."""

from math import isclose

from streamreg.design.coding import Coding, require_rows
from streamreg.design.design import Design
from streamreg.errors import StreamregError
from streamreg.estimation.gram import gram_of
from streamreg.estimation.least_squares import LeastSquares
from streamreg.estimation.solve import solve, solve_coded
from streamreg.irls.job import Reweigh, Sums
from streamreg.irls.linear import Linear
from streamreg.irls.working import Guess
from streamreg.passes import Runner
from streamreg.statistics.state import State


class Steps:
    """Each step is a pass over the source, and a solve in the columns that the first one found."""

    def __init__(self, design: Design, runner: Runner) -> None:
        self.design, self.runner = design, runner
        self.passes = 0
        self.coding: Coding | None = None
        self._first: tuple[int, float] | None = None

    def start(self) -> Linear | Guess:
        """Where to begin, without an earlier fit."""
        return Guess(0.0)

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
            raise StreamregError(
                f"The data has changed during the fit: pass {self.passes} found {seen}. "
                "Fit it again, from a copy if it is still being written."
            )
        return found

    def sum(self, job: Reweigh) -> Sums:
        return self.runner.run(job)

    def solve(self, state: State) -> LeastSquares:
        """The fit of the working response. Rows that are separated may be missing from `state`."""
        if self.coding is None:
            fit = solve(self.design, state)[0]
            self.coding = fit.coding
            return fit
        return solve_coded(self.coding, gram_of(self.coding, state).pooled(), state)[0]
