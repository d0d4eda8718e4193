"""Newton's method on the deviance, a pass for each step.

Every rule here is about changes in η, which has no units.
"""

from collections.abc import Sequence
from math import copysign, log1p

import numpy as np

from streamreg.errors import StreamregError
from streamreg.estimation.gram import pooled_gram
from streamreg.irls.job import Reweigh, Sums
from streamreg.irls.line_search import Deviances
from streamreg.irls.linear import Linear, Point, between
from streamreg.irls.separation import Faint
from streamreg.irls.steps import Steps
from streamreg.irls.working import Guess, Separated, Working

MAX_PASSES = 100
#: After a whole step that moves no row's η further than this, η is off by about its square.
_CONVERGED = 3e-4
#: Or the next step is so short that it would change no standard error's seventh digit.
_NEGLIGIBLE = 1e-7
#: A good start needs only this many passes. Until then they save measuring their moves.
_FEW_PASSES = 3
#: The deviance is known to about this share.
_ROUNDING = 1e-11
#: At first, a longer step than this in one column or level is checked.
_TRUSTED = 6.0
#: How many parts of a step are tried, and the size of one that was not measured.
_SHARES, _FAR = 12, 1000.0


class Newton:
    """The search from one start. `found` are the sums at `point`, and `fit` is their solve.

    The same passes fit the model of only a constant and the offset, starting from `constant`.
    """

    def __init__(
        self,
        steps: Steps,
        start: Point | Guess,
        constant: float,
        separated: Sequence[Separated] = (),
    ) -> None:
        self.steps, self.separated, self.constant = steps, separated, constant
        self.point, self._trusted = start, _TRUSTED
        #: The point before, if a whole step led from there.
        self.previous: Point | None = None
        self.found = self._sum(start, None, is_first=True)
        self.responses = self.found.responses
        self.first_state = self.found.state
        self.fit = self.first = steps.solve(self.found.state)

    def advance(self) -> None:
        """Take a step, or the best part of it if the whole raises the deviance."""
        base, deviance = self._base
        target, share = self._target(), 1.0
        point: Point = target
        is_measured = self.steps.passes >= _FEW_PASSES or bool(self.fit.effects)
        found = self._sum(point, base if is_measured else None)
        if base and not found.deviance <= deviance * (1 + _ROUNDING):
            share = self._best_share(base, target, max(found.move) if is_measured else _FAR)
            found = self._sum(point := between(base, target, share), base)
        is_whole = share == 1 and base is self.point
        self.previous = base if is_measured and is_whole else None
        self.point, self.found, self.fit = point, found, self.steps.solve(found.state)

    def _target(self) -> Linear:
        """Newton's, unless that is far because some badly fitted rows have next to no curvature."""
        target = Linear.fitted(self.fit)
        if (size := max(self._step_to(target), default=0.0)) <= self._trusted:
            return target
        self.steps.retract()
        job = Reweigh(self.steps.design, Working(self.point, self.separated, is_damped=True))
        target = Linear.fitted(self.steps.solve(self.steps.run(job).state))
        if max(self._step_to(target)) > size / 2:  # Steps are long for another reason.
            self._trusted = 10 * size
        return target

    def _best_share(self, base: Point, target: Linear, size: float) -> float:
        """Of a step that moves some row's η by `size`. Moving none by more than 1 is safe."""
        shares = np.geomspace(1 / max(size, 4), 0.5, _SHARES)
        job = Deviances(self.steps.design, Working(base, self.separated), target, shares)
        self.steps.passes += 1
        return float(shares[np.nan_to_num(self.steps.runner.run(job), nan=np.inf).argmin()])

    @property
    def faint_rows(self) -> Faint | None:
        """Those rows, if all the others have converged."""
        move, point = self.found.move, self.point
        if (
            self.previous
            and move.informative < _CONVERGED <= max(move)
            and not isinstance(point, Guess)
        ):
            return Faint(point, self.responses.faintness(self.steps.design.family))
        return None

    @property
    def _base(self) -> tuple[Point | None, float]:
        """The point that a step must beat, and its deviance. A guess is no point of the model."""
        if not isinstance(self.point, Guess):
            return self.point, self.found.deviance
        if not self.fit.has_constant:
            return None, np.inf
        return Linear.constant(self.fit.coding, self.point.typical), self.found.null.deviance

    @property
    def has_converged(self) -> bool:
        has_settled = bool(self.previous) and max(self.found.move) < _CONVERGED
        step = self._step_to(Linear.fitted(self.fit))
        # With effects it is that of the one level that moves most, on which little depends.
        is_short = bool(step) and sum(step) < _NEGLIGIBLE * (10 if self.fit.effects else 1)
        return (has_settled or is_short) and self._has_null

    def _step_to(self, target: Linear) -> list[float]:
        """How far each column and effect would typically move η, if that can be told."""
        if not (isinstance(point := self.point, Linear) and point.is_like(target)):
            return []
        step, spreads = (
            target.plus(point, -1),
            pooled_gram(point.coding, self.found.state).spreads[0],
        )
        return [*np.abs(step.vector) * spreads, *(np.abs(values).max() for values in step.values)]

    def _sum(self, point: Point | Guess, base: Point | None, is_first: bool = False) -> Sums:
        if self.steps.passes >= MAX_PASSES:
            raise StreamregError(
                f"The fit did not converge in {MAX_PASSES} passes. Look for extreme values in "
                "the terms or the offset, and for terms that nearly decide the response."
            )
        constant = self.constant if is_first or not self._has_null else None
        design, working = self.steps.design, Working(point, self.separated)
        faintness = 0.0 if is_first else self.responses.faintness(design.family)
        job = Reweigh(design, working, base, constant, is_first, faintness)
        found = self.steps.run(job)
        if constant is not None:
            self._refine_null(found)
        return found

    def _refine_null(self, found: Sums) -> None:
        design, (deviance, score, curvature) = self.steps.design, found.null
        if design.offset is None:
            # Apart from a constant, every family's deviance is linear in the response.
            mean = np.array([found.responses.mean])
            excess = design.family.terms(mean, np.array([self.constant])).deviance.item()
            self.null_deviance, self._has_null = deviance - found.responses.weight * excess, True
        else:
            step = score / curvature
            self.null_deviance, self._has_null = deviance - score * step, abs(step) < _CONVERGED
            self.constant += copysign(log1p(abs(step)), step)
