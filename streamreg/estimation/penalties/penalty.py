"""Ridge, lasso and elastic net for one set of rows.

Cross products are centred and factored in double-double. Only their triangular factor, whose
condition number is that of the data and not its square, is rounded to float64.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real

import numpy as np

from streamreg.design.coding import Coding, code_columns
from streamreg.design.design import Design
from streamreg.errors import StreamregError
from streamreg.estimation.elimination import ARITHMETIC_ERROR, eliminate
from streamreg.estimation.gram import Gram
from streamreg.kernels.lasso import lasso_path
from streamreg.statistics.state import State

#: This leaves room to multiply by the sum of the weights.
_MAX_ALPHA = 1e280


@dataclass(frozen=True)
class Penalty:
    """A penalty apart from its strength, alpha, which has scikit-learn's meaning."""

    #: The lasso's share of an elastic net, or None for ridge.
    l1_ratio: float | None
    #: Whether each column is penalised as if it had been divided by its standard deviation.
    standardize: bool = False
    #: How cross-validation chooses: the least error, or the one-standard-error rule.
    rule: str = "min"

    @property
    def name(self) -> str:
        return {None: "ridge", 1.0: "lasso"}.get(self.l1_ratio, "elastic net")

    def multipliers(self, weight: float) -> tuple[float, float]:
        """What multiplies ``alpha ‖w‖₁`` and ``alpha ‖w‖² / 2`` beside half the sum of squares."""
        if self.l1_ratio is None:  # Ridge weighs the sum of squares, and the others their mean.
            return 0.0, 1.0
        return weight * self.l1_ratio, weight * (1 - self.l1_ratio)


def checked_alpha(alpha: object) -> float:
    if not isinstance(alpha, Real) or not 0 < float(alpha) < _MAX_ALPHA:
        raise StreamregError(
            f"alpha must be a positive number below {_MAX_ALPHA}, not {alpha!r}. "
            "Give several as alphas, and for no penalty use least squares."
        )
    return float(alpha)


def checked_ratio(ratio: object) -> float:
    if not isinstance(ratio, Real) or not 0 <= float(ratio) <= 1:
        raise StreamregError(f"l1_ratio must be one number from 0 to 1, not {ratio!r}.")
    return float(ratio)


def penalised_coding(design: Design, state: State) -> Coding:
    """The design's columns, shifted only where the intercept, which has no penalty, makes up."""
    coding = code_columns(design, state)
    origin = coding.stored_origin * (() in design.formula.terms)
    origin[[column.numeric for column in coding.columns if column.cell]] = 0.0
    return replace(coding, stored_origin=origin)


@dataclass(frozen=True, eq=False)
class Problem:
    """Some rows, as a few that have the same cross products. Columns keep their shifts."""

    #: The cross products of the regressors and then the response, in one group.
    gram: Gram
    #: The sum of the rows' weights.
    weight: float
    #: Whether the first column is the intercept.
    intercept: bool
    #: The weighted mean of each shifted regressor.
    means: np.ndarray

    @classmethod
    def of(cls, coding: Coding, gram: Gram, response: int) -> Problem:
        taken = gram.take([*coding.having("regressor"), response])
        sums = gram.products[0, 0, -1]
        means = sums[coding.having("regressor")] / sums[-1]
        return cls(taken, float(sums[-1]), () in coding.design.formula.terms, means)

    @cached_property
    def factor(self) -> np.ndarray:
        """The upper triangle R with RᵀR equal to the products.

        A penalty shares a coefficient among collinear columns, so none may be dropped. Raising the
        diagonal by the error of the sums keeps the products positive definite, and R stable.
        """
        gram, lift = self.gram, np.zeros_like(self.gram.products)
        lift[0, 0] = np.diag(ARITHMETIC_ERROR**2 * gram.squares[0])
        lifted = replace(gram, rounding=0 * gram.rounding) + replace(gram, products=lift)
        solved = eliminate(lifted, len(gram.shift), error=0.0)
        factor = solved.scales[0, :, None] * np.triu(solved.rows[0, 0])
        if self.intercept:  # What centring leaves of a constant column is only rounding.
            factor[1:, ~eliminate(gram, 1).independent[0]] = 0.0
        return factor

    @property
    def centred(self) -> np.ndarray:
        """The factor of the penalised columns and the response, less any intercept."""
        return self.factor[1:, 1:] if self.intercept else self.factor

    def squares(self, path: np.ndarray) -> np.ndarray:
        """The residual sum of squares of each row of coefficients."""
        return np.square(self.factor[:, -1] - path @ self.factor[:, :-1].T).sum(axis=1)

    def unshifted(self, path: np.ndarray) -> np.ndarray:
        """Rows of coefficients, for the columns as the user gave them."""
        shift, result = self.gram.shift, path.copy()
        if self.intercept:
            result[:, 0] += shift[-1] - path @ shift[:-1]
        return result

    def grid(self, penalty: Penalty, count: int, nobs: int) -> np.ndarray:
        """Descending alphas, from one that leaves nothing or little of the coefficients."""
        system, _ = self._scaled(penalty)
        columns, (l1, l2) = system[:, :-1], penalty.multipliers(self.weight)
        if l1:  # The grid of scikit-learn's LassoCV.
            top = np.abs(system[:, -1] @ columns).max(initial=0.0) / l1 or 1.0
            return np.geomspace(top, top / 1000, count)
        # The best ridge penalty is near one row's share of the squares times noise over signal.
        squares = np.square(columns).sum(axis=0)
        squares = squares[squares > 0] if squares.any() else np.ones(1)
        return np.geomspace(100 * squares.max(), squares.min() / nobs / 1000, count) / l2

    def solve(self, penalty: Penalty, alphas: np.ndarray) -> np.ndarray:
        """The coefficients of the shifted columns, with a row for each alpha."""
        system, scales = self._scaled(penalty)
        l1, l2 = penalty.multipliers(self.weight)
        slopes = np.zeros((len(alphas), len(scales)))
        if l2 and len(scales):
            for at, alpha in enumerate(alphas):
                slopes[at] = _elastic_net(system, alpha * l1, alpha * l2, slopes[at - 1])
        elif len(scales):
            slopes = lasso_path(system[:-1], alphas * l1, slopes[0])
        slopes /= scales
        if not self.intercept:
            return slopes
        means = self.factor[0, 1:] / self.factor[0, 0]
        return np.column_stack([means[-1] - slopes @ means[:-1], slopes])

    def _scaled(self, penalty: Penalty) -> tuple[np.ndarray, np.ndarray]:
        """`centred` with its regressors divided by their scales, and those scales."""
        scales = np.ones(len(self.centred) - 1)
        if penalty.standardize:
            spread = np.linalg.norm(self.centred[:, :-1], axis=0) / np.sqrt(self.weight)
            if not self.intercept:  # Columns are not centred, but deviations are still about means.
                variances = spread**2 - self.means**2
                spread = np.sqrt(np.where(variances > 1e-14 * spread**2, variances, 0.0))
            scales = np.where(spread > 0, spread, 1.0)
        return self.centred / np.append(scales, 1.0), scales


def _elastic_net(system: np.ndarray, l1: float, l2: float, start: np.ndarray) -> np.ndarray:
    """Ridge is least squares with the further rows ``√l2 I``, and an elastic net their lasso."""
    from scipy.linalg import lapack, solve_triangular  # Slow to import, and a lasso needs neither.

    size = len(system)
    extra = np.sqrt(l2) * np.diag(np.arange(size) < size - 1)
    joined = lapack.dtpqrt(size, min(size, 32), system, extra)[0][:-1]
    if l1:
        return lasso_path(joined, np.array([l1]), start)[0]
    return solve_triangular(joined[:, :-1], joined[:, -1])
