"""Two-stage least squares: least squares on what the instruments explain of each column."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from streamreg.design.coding import Coding
from streamreg.errors import StreamregError, listed
from streamreg.estimation.elimination import eliminate
from streamreg.estimation.estimate import Estimate, regress
from streamreg.estimation.gram import Gram
from streamreg.kernels.elimination import congruence
from streamreg.kernels.extended import add
from streamreg.statistics.state import State

if TYPE_CHECKING:
    from streamreg.estimation.effects import Effects


def two_stage(
    coding: Coding, gram: Gram, state: State, effects: "Effects | None"
) -> list[Estimate]:
    """One estimate for each response."""
    within = effects.within if effects else gram
    instruments, endogenous = coding.having("regressor", "instrument"), coding.having("endogenous")
    terms, responses = coding.having("regressor", "endogenous"), coding.having("response")
    stages = regress(coding, gram, state, instruments, endogenous, effects)
    projected = _projected(within, instruments, coding.having("endogenous", "response", "constant"))
    estimates = regress(coding, gram, state, terms, responses, effects, projected)

    separable = eliminate(within.take(terms), len(terms)).independent[0]
    if len(lost := terms[separable & np.isnan(estimates[0].params)]):
        raise StreamregError(
            f"The instruments do not identify {listed(coding.names(lost))}. Each endogenous term "
            "needs an instrument of its own that the other terms do not explain."
        )
    unexplained = np.array([stage.residual for stage in stages])

    def with_true_residuals(estimate: Estimate) -> Estimate:
        ssr = max(float(congruence(estimate.residual[None], within.products[0]).sum()), 0.0)
        whitener = estimate.whitener - estimate.whitener[:, endogenous] @ unexplained
        return replace(
            estimate, ssr=ssr, ess=estimate.tss - ssr, whitener=whitener, first_stages=tuple(stages)
        )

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
