"""Plain errors under weights that decay.

Decay says how much a row matters, and not how precise it is. With D for those weights, W for the
precision weights and B = AᵀDWA, the coefficients have the covariance σ² B⁻¹ (AᵀD²WA) B⁻¹. In the
orthonormal basis that is σ² C, and the residual sum of squares has the mean σ² (Σd − tr C).
"""

from dataclasses import dataclass, replace

import numpy as np

from streamreg.design.coding import require_rows
from streamreg.errors import StreamregError
from streamreg.estimation.effects import Effects
from streamreg.estimation.gram import Gram, gram_of
from streamreg.estimation.groups import count_rows
from streamreg.kernels.elimination import congruence
from streamreg.statistics.state import State
from streamreg.statistics.weighting import weighted

#: A smaller share of Σd is lost in the rounding of what the coefficients use up.
_LEAST_SHARE = 1e-9


@dataclass(frozen=True, eq=False)
class Decay:
    #: AᵀD²WA, for the columns less their effects, as (2, columns, columns) double-doubles.
    meat: np.ndarray
    #: Σd and Σd² over the rows.
    sums: np.ndarray
    #: The part of each that absorbed effects use up, and the part of Σd that a constant would.
    absorbed: np.ndarray
    constant: float

    @classmethod
    def of(cls, effects: Effects, gram: Gram, state: State) -> Decay | None:
        """For a state whose weights have decayed, and otherwise None."""
        coding, design = effects.coding, effects.coding.design
        if not (design.recent and design.recent.half_life):
            return None
        once = require_rows(state)
        twice = weighted(once, design.timeline, design.recent.weights)
        squared = gram_of(coding, state := replace(state, moments=twice)).pooled()
        meat, absorbed = squared.products[0], np.zeros(2)
        if effects:
            from streamreg.estimation.absorption.decay import decayed_effects  # SciPy is slow.

            meat, absorbed = decayed_effects(effects, squared, state)
        sums = np.array([count_rows(design, moments).sum() for moments in (once, twice)])
        return cls(meat, sums, absorbed, float(squared.weights[0, -1] / gram.weights[0, -1]))

    def core(self, whitener: np.ndarray) -> np.ndarray:
        """C, for a fit with some orthonormal basis."""
        return congruence(np.ascontiguousarray(whitener), self.meat)[0]

    def residual_weight(self, core: np.ndarray) -> float:
        """What takes the place of the residual degrees of freedom in the estimate of σ²."""
        return float(self.sums[0] - self.absorbed[0] - np.trace(core))

    def require_enough_weight(self, whitener: np.ndarray) -> None:
        if self.residual_weight(self.core(whitener)) < _LEAST_SHARE * self.sums[0]:
            raise StreamregError(
                "Too few rows: the coefficients fit exactly those that still have weight. "
                "Lengthen half_life, or use fewer terms."
            )

    def df(self, core: np.ndarray) -> int:
        """Satterthwaite's (1946) degrees of freedom for that estimate, or a few less.

        Its variance has a term in AᵀD³WA. That is replaced by a bound, which is met without decay.
        """
        weight, squares = self.residual_weight(core), np.square(core).sum()
        spread = self.sums[1] - self.absorbed[1] - squares
        return max(int(weight**2 / spread + 1e-6), 1) if spread > 0 else 1
