"""Ordinary and weighted least squares."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from streamreg.errors import StreamregError
from streamreg.estimation.covariance import Covariance, Method
from streamreg.estimation.decay import Decay
from streamreg.estimation.doubts import Doubt
from streamreg.estimation.effects import Effects
from streamreg.estimation.elimination import eliminate
from streamreg.estimation.estimate import VARIANCE_ROUNDING, Estimate
from streamreg.estimation.gram import Gram
from streamreg.estimation.inference import FTest, f_ratio
from streamreg.estimation.measures import FitMeasures
from streamreg.estimation.recency import recency_notes
from streamreg.statistics.state import State

_MEASURES = "scale", "ssr", "ess", "centered_tss", "uncentered_tss", "rsquared", "rsquared_adj"


@dataclass(frozen=True, eq=False)
class LeastSquares(Estimate):
    measures: FitMeasures
    #: The summed norms of the terms that make up the residuals, which bounds their rounding.
    magnitude: float
    #: Whether the residuals are only rounding.
    is_exact: bool
    log_weights: float
    #: What plain errors need if the weights decay.
    decay: Decay | None

    @property
    def estimator(self) -> str:
        return "Weighted least squares" if self.coding.design.is_weighted else "Least squares"

    @property
    def scale(self) -> float:
        if self.decay:
            return self.measures.ssr / self.decay.residual_weight(self._decayed_core)
        return self.measures.scale

    @cached_property
    def _decayed_core(self) -> np.ndarray:
        assert self.decay
        return self.decay.core(self.whitener)

    @property
    def goodness_of_fit(self) -> dict[str, float]:
        measures, likelihood = self.measures, self._log_likelihood
        within = self.effects.within_squares(self.response)
        share = 1 - measures.ssr / within if within > 0 else np.nan
        return {
            **{name: float(getattr(measures, name)) for name in _MEASURES},
            **self._decayed_measures,
            **({"rsquared_within": share} if self.effects else {}),
            "llf": likelihood,
            "aic": 2 * self.rank - 2 * likelihood,
            "bic": float(np.log(self.nobs)) * self.rank - 2 * likelihood,
        }

    @property
    def _decayed_measures(self) -> dict[str, float]:
        if not self.decay:
            return {}
        free = float(self.decay.sums[0]) - self.has_constant * self.decay.constant
        unexplained = self.scale * free / (self.measures.tss or np.nan)
        return {"scale": self.scale, "rsquared_adj": 1 - unexplained}

    def has_residual_squares(self, ssr: float) -> bool:
        # Residuals in float64 are off by the rounding of the terms that they are the sum of.
        tolerance = 1e-7 * ssr**0.5 + 1e-13 * self.magnitude
        return abs(ssr**0.5 - self.measures.ssr**0.5) <= tolerance

    def plain_covariance(self) -> Covariance:
        auxiliary = tuple(estimate.plain_covariance() for estimate in self.auxiliary)
        core, df = np.array(self.scale), self.df_resid
        if self.decay:
            core, df = core * self._decayed_core, self.decay.df(self._decayed_core)
        return self.vetted(Covariance(Method(), core, df, auxiliary=auxiliary))

    def vetted(self, covariance: Covariance) -> Covariance:
        if self.is_exact:
            return replace(covariance, doubt=Doubt.EXACT)
        if not covariance.method.is_robust:
            return super().vetted(covariance) if self.decay else covariance
        # A second pass finds the residuals in float64.
        floor = VARIANCE_ROUNDING * self.measures.scale + (1e-15 * self.magnitude) ** 2 / self.nobs
        return replace(covariance, floor=max(floor, super().vetted(covariance).floor))

    def overall_test(self, covariance: Covariance) -> FTest:
        if covariance.core.ndim or self.features:
            return super().overall_test(covariance)
        return f_ratio(self.measures.ess, self.df_model, covariance)

    def extras(self, covariance: Covariance) -> dict[str, Any]:
        recent = self.coding.design.recent
        spans = {"window": recent.window, "half_life": recent.half_life} if recent else {}
        return self.effects.extras | spans

    def notes(self, covariance: Covariance) -> list[str]:
        design = self.coding.design
        return [*recency_notes(design, covariance, self.log_weights), *super().notes(covariance)]

    @property
    def _log_likelihood(self) -> float:
        if not self.measures.ssr:
            return np.inf
        variance = self.measures.ssr / self.nobs
        return float(self.log_weights - self.nobs * (np.log(2 * np.pi * variance) + 1)) / 2


def regress(
    effects: Effects,
    gram: Gram,
    state: State,
    columns: np.ndarray,
    responses: np.ndarray,
    projected: Gram | None = None,
) -> list[LeastSquares]:
    """Regress each of `responses` on `columns`, which start with the coding's regressors.

    Total sums of squares come from `gram`. The coefficients come from what `effects` leave of
    it, or from `projected` if that is given.
    """
    size, count = len(effects.coding.columns), len(columns)
    order = np.concatenate([columns, responses, [size - 1]]).astype(np.intp)
    solved = eliminate((projected or effects.within(gram)).take(order), count)
    kept = solved.independent[0, :count]
    _require_enough_rows(state, int(kept.sum()), count, effects)
    combinations = np.zeros((len(order), size))
    combinations[:, order] = solved.combinations[0]
    scales = solved.scales[0, kept, None]
    root = scales * solved.unshifted[0, :count, :count][kept]
    whitener = scales * combinations[:count][kept]
    has_constant = ~solved.independent[:, -1] | bool(effects)
    constant = -solved.unshifted[0, -1, :count] if has_constant[0] and not effects else None
    counts = np.array([state.nobs]), np.array([len(root) + effects.rank])
    decay = Decay.of(effects, gram, state)

    def estimate(row: int, response: int) -> LeastSquares:
        remainder = solved.remainders[:, :, row]
        return LeastSquares(
            effects.coding,
            response,
            columns,
            params=np.where(kept, 0.0 - solved.unshifted[0, row, :count], np.nan),
            residual=combinations[row],
            aliases=combinations[:count][~kept],
            effects=effects,
            root=root,
            whitener=whitener,
            constant=constant,
            nobs=state.nobs,
            incomplete=state.incomplete,
            measures=FitMeasures.of(gram, response, remainder, has_constant, *counts).single(),
            magnitude=float(np.abs(combinations[row]) @ np.sqrt(gram.squares[0])),
            is_exact=bool(solved.is_exact(row)[0]),
            log_weights=state.log_weights,
            decay=decay,
        )

    if decay:
        decay.require_enough_weight(whitener)
    return [estimate(count + k, int(response)) for k, response in enumerate(responses)]


def _require_enough_rows(state: State, estimable: int, columns: int, effects: Effects) -> None:
    if state.nobs <= estimable + effects.rank:
        needed = columns + effects.rank
        left_out = f" ({state.incomplete:,} more lack a value)" if state.incomplete else ""
        raise StreamregError(
            f"Too few rows: {state.nobs:,} are usable{left_out}, and {needed:,} coefficients need "
            f"at least {needed + 1:,}. Add data, or use fewer terms."
        )
