"""scikit-learn's linear regressors, with a `partial_fit` that is exact.

After any sequence of `partial_fit`, the coefficients are those of `fit` on all the rows together.
Threads that share an estimator take turns.
"""

from abc import ABC, abstractmethod
from threading import RLock
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from streamreg.api.accumulator import Accumulator
from streamreg.estimation.elimination import eliminate
from streamreg.estimation.gram import gram_of
from streamreg.estimation.penalties.penalty import (
    Penalty,
    Problem,
    checked_alpha,
    checked_ratio,
    penalised_coding,
)

try:
    from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "These estimators need scikit-learn. In your clone of streamreg, run: "
        'pip install ".[sklearn]"'
    ) from error

__all__ = ["ElasticNet", "Lasso", "LinearRegression", "Ridge"]

#: Kept outside the estimators, whose attributes scikit-learn clones, compares and pickles.
_LOCKS: "WeakKeyDictionary[object, RLock]" = WeakKeyDictionary()


def _lock_of(estimator: object) -> RLock:
    return _LOCKS.setdefault(estimator, RLock())


class _Regressor(MultiOutputMixin, RegressorMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """Bad arrays raise ValueError, as scikit-learn's tools expect."""

    fit_intercept: bool
    accumulator_: Accumulator

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit these rows, forgetting any others."""
        with _lock_of(self):
            for name in ("accumulator_", "coef_", "intercept_"):
                self.__dict__.pop(name, None)
            return self.partial_fit(X, y, sample_weight)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add these rows to the fit. If that fails, the fit has not changed."""
        with _lock_of(self):
            return self._add(X, y, sample_weight)

    def _add(self, X: Any, y: Any, sample_weight: Any) -> Self:
        is_first = not self.__sklearn_is_fitted__()
        # float32 stays as it is, so that its rounding is not taken for information.
        X, y = validate_data(
            self, X, y, reset=is_first, dtype=[np.float64, np.float32], multi_output=True
        )
        responses = check_array(y, dtype=np.float64, ensure_2d=False).reshape(len(X), -1)
        columns = {f"y{k}": column for k, column in enumerate(responses.T)}
        formula = f"{' + '.join(columns)} ~ {'.' if self.fit_intercept else '0 + .'}"
        columns |= {f"x{k}": column for k, column in enumerate(X.T)}
        columns["sample_weight"] = weights = _weights(sample_weight, len(X))
        if is_first and not weights.any():
            raise ValueError("Every sample weight is zero, so there is nothing to fit.")
        total = Accumulator(formula, weights="sample_weight").update(columns)
        if not is_first:
            total = self.accumulator_ + total

        statistics = total._statistics({})
        coding = penalised_coding(statistics.design, statistics.state)
        gram = gram_of(coding, statistics.state)
        problems = (Problem.of(coding, gram, response) for response in coding.having("response"))
        params = np.array([self._solve(problem) for problem in problems])
        intercepts = params[:, 0] if self.fit_intercept else np.zeros(len(params))
        slopes, which = params[:, -X.shape[1] :], 0 if y.ndim == 1 else slice(None)
        self.accumulator_, self.coef_, self.intercept_ = total, slopes[which], intercepts[which]
        return self

    def predict(self, X: Any) -> np.ndarray:
        with _lock_of(self):
            check_is_fitted(self)
            X, slopes, intercept = validate_data(self, X, reset=False), self.coef_, self.intercept_
        return X @ slopes.T + intercept

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "accumulator_")

    @abstractmethod
    def _solve(self, problem: Problem) -> np.ndarray:
        """The coefficients for one response, starting with any intercept."""


class LinearRegression(_Regressor):
    """Least squares. A feature that is collinear with earlier ones has the coefficient 0."""

    def __init__(self, *, fit_intercept: bool = True) -> None:
        self.fit_intercept = fit_intercept

    def _solve(self, problem: Problem) -> np.ndarray:
        return 0.0 - eliminate(problem.gram, len(problem.gram.shift) - 1).unshifted[0, -1, :-1]


class Ridge(_Regressor):
    def __init__(self, alpha: float = 1.0, *, fit_intercept: bool = True) -> None:
        self.alpha, self.fit_intercept = alpha, fit_intercept

    def _solve(self, problem: Problem) -> np.ndarray:
        return _penalised(problem, self.alpha, None)


class ElasticNet(_Regressor):
    def __init__(
        self, alpha: float = 1.0, *, l1_ratio: float = 0.5, fit_intercept: bool = True
    ) -> None:
        self.alpha, self.l1_ratio, self.fit_intercept = alpha, l1_ratio, fit_intercept

    def _solve(self, problem: Problem) -> np.ndarray:
        return _penalised(problem, self.alpha, checked_ratio(self.l1_ratio))


class Lasso(_Regressor):
    def __init__(self, alpha: float = 1.0, *, fit_intercept: bool = True) -> None:
        self.alpha, self.fit_intercept = alpha, fit_intercept

    def _solve(self, problem: Problem) -> np.ndarray:
        return _penalised(problem, self.alpha, 1.0)


def _penalised(problem: Problem, alpha: float, l1_ratio: float | None) -> np.ndarray:
    return problem.unshifted(problem.solve(Penalty(l1_ratio), np.array([checked_alpha(alpha)])))[0]


def _weights(given: Any, rows: int) -> np.ndarray:
    if given is None or np.isscalar(given):
        given = np.full(rows, 1.0 if given is None else given)
    weights = check_array(given, dtype=np.float64, ensure_2d=False, ensure_non_negative=True)
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has the shape {weights.shape}, but X has {rows:,} rows.")
    return weights
