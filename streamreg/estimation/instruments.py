"""Two-stage least squares: least squares on what the instruments explain of each column."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamreg.design.compatibility import Feature, named
from streamreg.errors import StreamregError, listed
from streamreg.estimation.covariance import Covariance
from streamreg.estimation.effects import Effects
from streamreg.estimation.elimination import eliminate
from streamreg.estimation.gram import Gram
from streamreg.estimation.inference import FTest, wald_test
from streamreg.estimation.least_squares import LeastSquares, regress
from streamreg.kernels.elimination import congruence
from streamreg.kernels.extended import add
from streamreg.statistics.state import State


@dataclass(frozen=True, eq=False)
class TwoStage(LeastSquares):
    #: The regression of each endogenous term on the instruments and the other terms.
    first_stages: tuple[LeastSquares, ...]

    @property
    def estimator(self) -> str:
        return "Two-stage least squares"

    @property
    def features(self) -> dict[Feature, str]:
        return super().features | named(Feature.INSTRUMENTS)

    @property
    def auxiliary(self) -> tuple[LeastSquares, ...]:
        return self.first_stages

    def notes(self, covariance: Covariance) -> list[str]:
        tests = self._first_stage_tests(covariance).items()
        return super().notes(covariance) + [f"First stage of {name}: {f}." for name, f in tests]

    def extras(self, covariance: Covariance) -> dict[str, Any]:
        strength = {name: f.fvalue for name, f in self._first_stage_tests(covariance).items()}
        return super().extras(covariance) | {"first_stage_f": strength}

    def _first_stage_tests(self, covariance: Covariance) -> dict[str, FTest]:
        """For each endogenous term, the test that the instruments add nothing to other terms."""
        tests = {}
        for stage, errors in zip(self.first_stages, covariance.auxiliary, strict=True):
            tested = np.isin(stage.columns, self.coding.having("instrument")) & stage.estimable
            tests[stage.response_name] = wald_test(
                errors, stage.root[:, tested], stage.params[tested]
            )
        return tests


def two_stage(effects: Effects, gram: Gram, state: State) -> list[LeastSquares]:
    """One estimate for each response."""
    coding, within = effects.coding, effects.within(gram)
    instruments, endogenous = coding.having("regressor", "instrument"), coding.having("endogenous")
    terms, responses = coding.having("regressor", "endogenous"), coding.having("response")
    stages = regress(effects, gram, state, instruments, endogenous)
    projected = _projected(within, instruments, coding.having("endogenous", "response", "constant"))
    estimates = regress(effects, gram, state, terms, responses, projected)

    separable = eliminate(within.take(terms), len(terms)).independent[0]
    if len(lost := terms[separable & ~estimates[0].estimable]):
        raise StreamregError(
            f"The instruments do not identify {listed(coding.names(lost))}. Each endogenous term "
            "needs an instrument of its own that the other terms do not explain."
        )
    unexplained = np.array([stage.residual for stage in stages])

    def with_true_residuals(second: LeastSquares) -> TwoStage:
        ssr = max(float(congruence(second.residual[None], within.products[0]).sum()), 0.0)
        changed = replace(
            second,
            measures=replace(second.measures, ssr=ssr, ess=second.measures.tss - ssr),
            whitener=second.whitener - second.whitener[:, endogenous] @ unexplained,
        )
        return TwoStage(**vars(changed), first_stages=tuple(stages))

    return list(map(with_true_residuals, estimates))


def _projected(gram: Gram, onto: np.ndarray, columns: np.ndarray) -> Gram:
    """The products with `columns` replaced by their fitted values. The last is the constant."""
    count = len(onto)
    upper = np.triu(eliminate(gram.take([*onto, *columns]), count).rows[0, :, count:, count:])
    unexplained = upper + np.triu(upper, 1).swapaxes(1, 2)
    unexplained[:, -1, -1] = 0  # The constant stays itself, to show whether the terms span it.
    products, block = gram.products.copy(), (0, slice(None), columns[:, None], columns)
    whole = np.moveaxis(products[block], -1, 0)
    explained = add((whole[0], whole[1]), (-unexplained[0], -unexplained[1]))
    products[block] = np.stack(explained, axis=-1)
    return replace(gram, products=products)
