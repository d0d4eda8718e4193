"""scikit-learn's linear regressors, with a `partial_fit` that is exact.

After any sequence of `partial_fit`, the coefficients are those of `fit` on all the rows together.
Threads that share an estimator take turns.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection
from copy import copy
from dataclasses import dataclass
from threading import RLock
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from streamreg.api.accumulator import Accumulator
from streamreg.errors import StreamregError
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

#: float32 stays as it is, so that its rounding is not taken for information.
_FEATURE_TYPES = [np.float64, np.float32]
#: Values within this power of two of 1 can be weighted, squared and summed with room to spare.
_MODERATE_EXPONENT = 200
_SOLVED = "coef_", "intercept_"

#: A penalty with its alpha, or None for least squares.
_Penalty = tuple[Penalty, float] | None

#: Kept outside the estimators, whose attributes scikit-learn clones, compares and pickles.
_LOCKS: WeakKeyDictionary[object, RLock] = WeakKeyDictionary()


def _lock_of(estimator: object) -> RLock:
    return _LOCKS.setdefault(estimator, RLock())


@dataclass(frozen=True)
class _Fit:
    """What the latest `partial_fit` asked for, whatever parameters have been set since."""

    penalty: _Penalty
    intercept: bool
    targets: int
    #: Whether the one target came as a vector.
    is_flat: bool

    @property
    def formula(self) -> str:
        responses = " + ".join(f"y{k}" for k in range(self.targets))
        return f"{responses} ~ {'.' if self.intercept else '0 + .'}"

    def require_same_model(self, later: _Fit) -> None:
        if (self.intercept, self.targets) != (later.intercept, later.targets):
            raise StreamregError(
                f"The rows so far have {self.targets} targets and fit_intercept={self.intercept}, "
                f"but these have {later.targets} and {later.intercept}. Call fit to start anew."
            )

    def solve(self, total: Accumulator) -> dict[str, Any]:
        statistics = total._statistics({})
        coding = penalised_coding(statistics.design, statistics.state)
        gram = gram_of(coding, statistics.state)
        problems = (Problem.of(coding, gram, response) for response in coding.having("response"))
        params = np.array([self._coefficients(problem) for problem in problems])
        intercepts = params[:, 0] if self.intercept else np.zeros(len(params))
        which = 0 if self.is_flat else slice(None)
        return {"coef_": params[which, int(self.intercept) :], "intercept_": intercepts[which]}

    def _coefficients(self, problem: Problem) -> np.ndarray:
        """Those of one response, starting with any intercept."""
        if self.penalty is None:
            return 0.0 - eliminate(problem.gram, len(problem.gram.shift) - 1).unshifted[0, -1, :-1]
        penalty, alpha = self.penalty
        return problem.unshifted(problem.solve(penalty, np.array([alpha])))[0]


class _Regressor(MultiOutputMixin, RegressorMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """Bad arrays raise ValueError, as scikit-learn's tools expect."""

    fit_intercept: bool
    accumulator_: Accumulator
    _fit: _Fit
    _is_moderate: bool

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit these rows, forgetting any others."""
        with _lock_of(self):
            self._forget("accumulator_", "_fit", *_SOLVED)
            return self.partial_fit(X, y, sample_weight)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add these rows to the fit. If that fails, the fit has not changed."""
        with _lock_of(self):
            return self._add(X, y, sample_weight)

    def _add(self, X: Any, y: Any, sample_weight: Any) -> Self:
        is_first = not self.__sklearn_is_fitted__()
        X, y = self._validated(X, y, is_first)
        responses = y.reshape(len(X), -1).T
        weights = _weights(sample_weight, len(X))
        fit = _Fit(self._penalty(), bool(self.fit_intercept), len(responses), y.ndim == 1)
        if is_first:
            if not weights.any():
                raise ValueError("Every sample weight is zero, so there is nothing to fit.")
            total = Accumulator(fit.formula, weights="sample_weight")
        else:
            self._fit.require_same_model(fit)
            total = copy(self.accumulator_)
        columns = {f"y{k}": column for k, column in enumerate(responses)}
        columns |= {f"x{k}": column for k, column in enumerate(X.T)}
        total.update(columns | {"sample_weight": weights})

        # Solving can wait until it is asked for, unless it might refuse these rows.
        is_moderate = (is_first or self._is_moderate) and _are_moderate(X, y, weights)
        solved = {} if is_moderate and not is_first else fit.solve(total)
        self._forget(*_SOLVED)
        self.__dict__.update(solved, accumulator_=total, _fit=fit, _is_moderate=is_moderate)
        return self

    def _validated(self, X: Any, y: Any, is_first: bool) -> tuple[np.ndarray, np.ndarray]:
        """scikit-learn's checks take longer than a small batch, so arrays that pass are spared."""
        if (
            not is_first
            and "feature_names_in_" not in vars(self)
            and _is_clean(X, (2,), _FEATURE_TYPES)
            and _is_clean(y, (1, 2), [np.float64])
            and X.shape == (len(y), self.n_features_in_)
        ):
            return X, y
        X, y = validate_data(self, X, y, reset=is_first, dtype=_FEATURE_TYPES, multi_output=True)
        return X, check_array(y, dtype=np.float64, ensure_2d=False)

    def _forget(self, *names: str) -> None:
        for name in names:
            self.__dict__.pop(name, None)

    def __getattr__(self, name: str) -> Any:
        """Solve for the rows so far, on the first use of the coefficients after `partial_fit`."""
        if name in _SOLVED:
            with _lock_of(self):
                if self.__sklearn_is_fitted__():
                    if name not in vars(self):
                        self.__dict__.update(self._fit.solve(self.accumulator_) | vars(self))
                    return vars(self)[name]
        return object.__getattribute__(self, name)

    def predict(self, X: Any) -> np.ndarray:
        with _lock_of(self):
            check_is_fitted(self)
            X, slopes, intercept = validate_data(self, X, reset=False), self.coef_, self.intercept_
        return X @ slopes.T + intercept

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "accumulator_")

    @abstractmethod
    def _penalty(self) -> _Penalty:
        """The estimator's settings, once they are checked."""


class LinearRegression(_Regressor):
    """Least squares. A feature that is collinear with earlier ones has the coefficient 0."""

    def __init__(self, *, fit_intercept: bool = True) -> None:
        self.fit_intercept = fit_intercept

    def _penalty(self) -> _Penalty:
        return None


class Ridge(_Regressor):
    def __init__(self, alpha: float = 1.0, *, fit_intercept: bool = True) -> None:
        self.alpha, self.fit_intercept = alpha, fit_intercept

    def _penalty(self) -> _Penalty:
        return Penalty(None), checked_alpha(self.alpha)


class ElasticNet(_Regressor):
    def __init__(
        self, alpha: float = 1.0, *, l1_ratio: float = 0.5, fit_intercept: bool = True
    ) -> None:
        self.alpha, self.l1_ratio, self.fit_intercept = alpha, l1_ratio, fit_intercept

    def _penalty(self) -> _Penalty:
        return Penalty(checked_ratio(self.l1_ratio)), checked_alpha(self.alpha)


class Lasso(_Regressor):
    def __init__(self, alpha: float = 1.0, *, fit_intercept: bool = True) -> None:
        self.alpha, self.fit_intercept = alpha, fit_intercept

    def _penalty(self) -> _Penalty:
        return Penalty(1.0), checked_alpha(self.alpha)


def _is_clean(values: Any, dimensions: Collection[int], types: Collection[type]) -> bool:
    """Whether `check_array` would return some values as they are."""
    return (
        type(values) is np.ndarray
        and values.ndim in dimensions
        and values.dtype in types
        and values.size > 0
        and bool(np.isfinite(values).all())
    )


def _are_moderate(*arrays: np.ndarray) -> bool:
    """Whether all values are zero or so far inside float64's range that their products are too."""
    return all(np.abs(np.frexp(values)[1]).max() < _MODERATE_EXPONENT for values in arrays)


def _weights(given: Any, rows: int) -> np.ndarray:
    if given is None:
        return np.ones(rows)
    weights = np.full(rows, given) if np.isscalar(given) else given
    if not (_is_clean(weights, (1,), [np.float64]) and weights.min() >= 0):
        weights = check_array(weights, dtype=np.float64, ensure_2d=False, ensure_non_negative=True)
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has the shape {weights.shape}, but X has {rows:,} rows.")
    return weights
