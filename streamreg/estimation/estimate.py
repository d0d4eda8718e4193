"""Least squares for one response, and the measures of fit that follow from it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from streamreg.design.coding import Coding
from streamreg.design.matrix import Matrix
from streamreg.design.placement import Placement
from streamreg.design.rows import Rows
from streamreg.errors import StreamregError
from streamreg.estimation.elimination import eliminate
from streamreg.estimation.gram import Gram
from streamreg.postfit.quadratic import QuadraticForm
from streamreg.statistics.state import State

if TYPE_CHECKING:
    from streamreg.estimation.effects import Effects


@dataclass(frozen=True, eq=False)
class Estimate:
    """A fit. Vectors over "the matrix" weigh the columns of `coding`, less their shifts."""

    coding: Coding
    #: The columns of the response and of the coefficients.
    response: int
    columns: np.ndarray
    #: The coefficients, with NaN for those that are not estimable.
    params: np.ndarray
    #: A (rank, coefficients) array. ``root.T @ root`` is the covariance over σ².
    root: np.ndarray
    #: A (rank, matrix) array that gives a row's coordinates in the orthonormal basis of `root`.
    whitener: np.ndarray
    #: The vector over the matrix that gives a row's residual.
    residual: np.ndarray
    #: For each coefficient that is not estimable, a vector over the matrix that is 0 in the data.
    aliases: np.ndarray
    ssr: float
    ess: float
    centered_tss: float
    uncentered_tss: float
    #: The coefficients that would give 1 in every row, if there are such.
    constant: np.ndarray | None
    #: The summed norms of the terms that make up the residuals, which bounds their rounding.
    magnitude: float
    nobs: int
    #: The rows that were left out for a missing value.
    incomplete: int
    log_weights: float
    effects: "Effects | None" = None
    #: With instruments, the regression of each endogenous term on them and the other terms.
    first_stages: tuple["Estimate", ...] = ()

    @property
    def names(self) -> list[str]:
        return self.coding.names(self.columns)

    @property
    def not_estimable(self) -> list[str]:
        return self.coding.names(self.columns[np.isnan(self.params)])

    @property
    def response_name(self) -> str:
        return self.coding.columns[self.response].name

    @property
    def has_constant(self) -> bool:
        """Whether the model spans a constant, so that R² is centred."""
        return self.constant is not None or self.effects is not None

    @property
    def rank(self) -> int:
        """The number of estimable coefficients and absorbed effects."""
        return len(self.root) + (self.effects.degrees_of_freedom if self.effects else 0)

    @property
    def df_model(self) -> int:
        return len(self.root) - (self.constant is not None)

    @property
    def df_resid(self) -> int:
        return self.nobs - self.rank

    @property
    def scale(self) -> float:
        return self.ssr / self.df_resid

    @property
    def tss(self) -> float:
        return self.centered_tss if self.has_constant else self.uncentered_tss

    @property
    def rsquared(self) -> float:
        return self.ess / self.tss if self.tss else np.nan

    @property
    def rsquared_adj(self) -> float:
        penalty = (self.rank - self.has_constant) * self.scale
        return (self.ess - penalty) / self.tss if self.tss else np.nan

    @property
    def llf(self) -> float:
        if not self.ssr:
            return np.inf
        return (
            float(self.log_weights - self.nobs * (np.log(2 * np.pi * self.ssr / self.nobs) + 1)) / 2
        )

    @property
    def aic(self) -> float:
        return 2 * self.rank - 2 * self.llf

    @property
    def bic(self) -> float:
        return float(np.log(self.nobs)) * self.rank - 2 * self.llf

    @property
    def rsquared_within(self) -> float:
        """The share explained of what the absorbed effects leave, or NaN without them."""
        within = self.effects.within_squares(self.response) if self.effects else 0.0
        return 1 - self.ssr / within if within > 0 else np.nan

    @cached_property
    def leverage(self) -> QuadraticForm:
        """From a matrix to ``row @ inv(AᵀWA) @ row`` for each of its rows."""
        return QuadraticForm(self.whitener)

    @cached_property
    def placement(self) -> Placement:
        """The placement of what `matrix` returns."""
        own = self.coding.placement
        return Placement.dense(own.size) if self.effects else replace(own, grouped=())

    def matrix(self, rows: Rows) -> Matrix:
        """The matrix of a batch, less any absorbed effects."""
        matrix = Matrix.of(self.coding, rows)
        return self.effects.remove(matrix) if self.effects else matrix


def regress(
    coding: Coding,
    gram: Gram,
    state: State,
    columns: np.ndarray,
    responses: np.ndarray,
    effects: "Effects | None" = None,
    projected: Gram | None = None,
) -> list[Estimate]:
    """Regress each of `responses` on `columns`, which start with the coding's regressors.

    Total sums of squares come from `gram`. The coefficients come from what `effects` leave of
    it, or from `projected`, if either is given.
    """
    size, count = len(coding.columns), len(columns)
    order = np.concatenate([columns, responses, [size - 1]]).astype(np.intp)
    solved = eliminate((projected or (effects.within if effects else gram)).take(order), count)
    kept = solved.independent[0, :count]
    combinations = np.zeros((len(order), size))
    combinations[:, order] = solved.combinations[0]
    scales = solved.scales[0, kept, None]
    root, whitener = (
        scales * solved.unshifted[0, :count, :count][kept],
        scales * combinations[:count][kept],
    )
    has_constant = bool(effects) or not solved.independent[0, -1]
    constant = -solved.unshifted[0, -1, :count] if has_constant and not effects else None

    def estimate(row: int, response: int) -> Estimate:
        centered, uncentered = (sums[0] for sums in total_squares(gram, response))
        ssr = solved.remainders[0, :, row]
        return Estimate(
            coding,
            response,
            columns,
            params=np.where(kept, 0.0 - solved.unshifted[0, row, :count], np.nan),
            root=root,
            whitener=whitener,
            residual=combinations[row],
            aliases=combinations[:count][~kept],
            ssr=max(float(ssr[0]), 0.0),
            ess=max(float(((centered if has_constant else uncentered) - ssr).sum()), 0.0),
            centered_tss=max(float(centered[0]), 0.0),
            uncentered_tss=float(uncentered[0]),
            constant=constant,
            magnitude=float(np.abs(combinations[row]) @ np.sqrt(gram.squares[0])),
            nobs=state.nobs,
            incomplete=state.incomplete,
            log_weights=state.log_weights,
            effects=effects,
        )

    estimates = [estimate(count + k, int(response)) for k, response in enumerate(responses)]
    _require_enough_rows(estimates[0])
    return estimates


def total_squares(gram: Gram, response: int) -> tuple[np.ndarray, np.ndarray]:
    """A column's centred and uncentred sums of squares, as (groups, 2) double-doubles."""
    pair = gram.take([len(gram.shift) - 1, response])
    centered, products = eliminate(pair, 1).remainders[:, :, 1], pair.products
    uncentered = products[:, :, 1, 1].copy()
    if shift := pair.shift[1]:
        uncentered[:, 0] += shift * (2 * products[:, 0, 0, 1] + shift * products[:, 0, 0, 0])
    return centered, uncentered


def _require_enough_rows(estimate: Estimate) -> None:
    if estimate.df_resid <= 0:
        usable, needed = estimate.nobs, len(estimate.columns) + estimate.rank - len(estimate.root)
        left_out = f" ({estimate.incomplete:,} more lack a value)" if estimate.incomplete else ""
        raise StreamregError(
            f"Too few rows: {usable:,} are usable{left_out}, and {needed:,} coefficients need "
            f"at least {needed + 1:,}. Add data, or use fewer terms."
        )
