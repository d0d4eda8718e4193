"""Ridge, lasso and elastic net, with paths and exact cross-validation, from one pass."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from numbers import Integral
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from streamreg.api import predictions
from streamreg.api.first_pass import first_pass
from streamreg.api.keywords import keywords
from streamreg.api.options import PenaltyOptions, RowOptions, check_options, given, only
from streamreg.api.pickling import Versioned
from streamreg.api.statistics import Statistics
from streamreg.design.compatibility import Feature
from streamreg.design.definition import ModelOptions
from streamreg.design.recency import RecencyOptions
from streamreg.errors import Caveat, StreamregError, warn
from streamreg.estimation.covariance import CovarianceOptions
from streamreg.estimation.gram import pooled_gram
from streamreg.estimation.penalties.path import Path, fit_path
from streamreg.estimation.penalties.penalty import Penalty, checked_alpha, checked_ratio
from streamreg.passes import RunOptions
from streamreg.postfit.predictions.predictor import Predictor
from streamreg.presentation.penalised import path_as_dict, summarise_path
from streamreg.presentation.shown import Shown
from streamreg.presentation.summary import Summary

if TYPE_CHECKING:
    import pandas as pd

    from streamreg.api.evaluation import Evaluation

DEFAULT_FOLDS, DEFAULT_ALPHAS, MAX_ALPHAS = 5, 100, 10_000
_REFUSED = "by", *RecencyOptions.__annotations__, *CovarianceOptions.__annotations__


class PenalisedFitOptions(ModelOptions, PenaltyOptions, RunOptions, total=False):
    """Everything about a penalised fit in one call."""


@dataclass(frozen=True, eq=False, repr=False)
class PenalisedResult(Shown, Versioned):
    """The fits along a path of alphas, and among them the one given or cross-validated."""

    _statistics: Statistics
    _path: Path

    @property
    def alpha(self) -> float:
        """The strength that was given, or chosen by cross-validation."""
        return float(self._path.alphas[self._chosen])

    @property
    def params(self) -> pd.Series:
        """The coefficients at `alpha`, in the columns' units."""
        import pandas as pd

        return pd.Series(self._path.params[self._chosen], self._path.names)

    @property
    def ssr(self) -> float:
        """The residual sum of squares at `alpha`."""
        return float(self._path.ssr[self._chosen])

    @property
    def rsquared(self) -> float:
        """R² at `alpha`, which is centred if there is an intercept."""
        return float(self._path.rsquared[self._chosen])

    @property
    def nobs(self) -> int:
        """The rows in the fit."""
        return self._statistics.state.nobs

    @property
    def alphas(self) -> np.ndarray:
        """All the alphas that were fitted, in descending order."""
        return self._path.alphas.copy()

    @property
    def path(self) -> pd.DataFrame:
        """The coefficients, with a row for each alpha."""
        return self._by_alpha(self._path.params, self._path.names)

    @property
    def mse_path(self) -> pd.DataFrame:
        """The mean squared error in each fold of the fit to the others, for each alpha."""
        if not (errors := self._path.errors):
            raise StreamregError("Nothing was cross-validated. Define the model with folds.")
        return self._by_alpha(np.column_stack(list(errors.values())), list(errors))

    def at(self, alpha: float) -> PenalisedResult:
        """The fit at any other alpha, from the same statistics."""
        return _solve(self._statistics, self._path.penalty, np.array([checked_alpha(alpha)]))

    @keywords(RowOptions)
    def predict(self, data: Any, **options: Unpack[RowOptions]) -> pd.Series:
        """The fitted value of each row, or NaN where an input is missing or `filter` fails."""
        return predictions.predict(self._predictor, data, options)

    @keywords(RowOptions)
    def evaluate(self, data: Any, **options: Unpack[RowOptions]) -> Evaluation:
        """The error and R² on other rows, under the model's weights and, by default, its filter."""
        return predictions.evaluate(self._predictor, data, options)

    def summary(self) -> Summary:
        """The fit at `alpha` as a table, or the path if none is chosen."""
        return summarise_path(self._path, self._statistics.state)

    def to_dict(self) -> dict[str, Any]:
        """The attributes by name, in Python's own types."""
        return path_as_dict(self._path, self._statistics.state) | {"notes": self.notes}

    @property
    def _chosen(self) -> int:
        if (chosen := self._path.chosen) is None:
            raise StreamregError(
                "No alpha is chosen, as the model has no folds. Take one with at(alpha), read all "
                "from path, or define the model with folds=5."
            )
        return chosen

    @cached_property
    def _predictor(self) -> Predictor:
        gram = pooled_gram(self._path.coding, self._statistics.state)
        return Predictor.of(self._path.coefficients(self._chosen), gram)

    def _by_alpha(self, values: np.ndarray, columns: list[Any]) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(values, pd.Index(self.alphas, name="alpha"), columns)


@keywords(PenalisedFitOptions, refused=_REFUSED)
def elastic_net(
    formula: str | None = None, data: Any = None, **options: Unpack[PenalisedFitOptions]
) -> PenalisedResult:
    """Minimise ``mean(residual²) / 2 + alpha (l1_ratio ‖w‖₁ + (1 - l1_ratio) ‖w‖² / 2)``.

    The mean is weighted if rows are, and w is all coefficients but the intercept. The model and its
    data are given as to `ols`.

    Args:
        alpha: The strength of the penalty. Without it, cross-validation chooses among `alphas`.
        alphas: The strengths along a path, or how many to try. By default 100.
        folds: How many folds to deal each file's rows into, or a column of folds. By default 5,
            unless `alpha` is given. None gives the path alone.
        l1_ratio: The lasso's share of the penalty. By default 0.5.
        standardize: Whether to penalise columns as if each had a standard deviation of 1.
        rule: ``"1se"`` takes the largest alpha whose cross-validated error is within one standard
            error of the least. The default, ``"min"``, takes that of the least.
    """
    return fit_penalised("elastic_net", formula, data, options)


@keywords(PenalisedFitOptions, refused=[*_REFUSED, "l1_ratio"])
def lasso(
    formula: str | None = None, data: Any = None, **options: Unpack[PenalisedFitOptions]
) -> PenalisedResult:
    """Minimise ``mean(residual²) / 2 + alpha ‖w‖₁``. The options are those of `elastic_net`."""
    return fit_penalised("lasso", formula, data, options)


@keywords(PenalisedFitOptions, refused=[*_REFUSED, "l1_ratio"])
def ridge(
    formula: str | None = None, data: Any = None, **options: Unpack[PenalisedFitOptions]
) -> PenalisedResult:
    """Minimise ``sum(residual²) + alpha ‖w‖²``. The options are those of `elastic_net`."""
    return fit_penalised("ridge", formula, data, options)


def fit_penalised(
    kind: str, formula: str | None, data: Any, options: Mapping[str, Any]
) -> PenalisedResult:
    """Check all that can be checked, and only then make the pass."""
    if name := next(iter(only(given(options), CovarianceOptions)), None):
        raise StreamregError(f"A penalised fit has no standard errors, so it takes no {name}.")
    check_options(options, PenalisedFitOptions)
    penalty, alphas = _penalty(kind, given(options)), _alphas(options)
    folds = DEFAULT_FOLDS if options.get("alpha") is None else None
    _require_folds(options, options.get("folds", folds))
    statistics = first_pass(formula, data, {"folds": folds, **options}, Feature.PENALTY)
    return _solve(replace(statistics, rows="a penalised fit does not keep them"), penalty, alphas)


def penalised_result(
    kind: str, statistics: Statistics, options: Mapping[str, Any]
) -> PenalisedResult:
    if name := next(iter(only(given(options), ModelOptions)), None):
        raise StreamregError(f"{name} shapes the statistics, so give it when defining the model.")
    check_options(options, PenaltyOptions)
    penalty = _penalty(kind, given(options))
    statistics.require(Feature.PENALTY)
    _require_folds(options, statistics.design.definition.folds)
    return _solve(statistics.standardised(), penalty, _alphas(options))


def _require_folds(options: Mapping[str, Any], folds: int | str | None) -> None:
    if options.get("rule") and not folds:
        raise StreamregError("rule chooses alpha by cross-validation. Define the model with folds.")


def _solve(statistics: Statistics, penalty: Penalty, alphas: np.ndarray | int) -> PenalisedResult:
    path = fit_path(statistics.design, statistics.state, penalty, alphas)
    warn(map(Caveat, path.coding.caveats))
    return PenalisedResult(statistics, path)


def _penalty(kind: str, options: Mapping[str, Any]) -> Penalty:
    if kind != "elastic_net" and "l1_ratio" in options:
        raise StreamregError(
            f"l1_ratio belongs to the elastic net, not to {kind}. Use elastic_net."
        )
    ratios = {"ridge": None, "lasso": 1.0}
    ratio = ratios[kind] if kind in ratios else checked_ratio(options.get("l1_ratio", 0.5))
    if (rule := options.get("rule", "min")) not in ("min", "1se"):
        raise StreamregError(f"rule is 'min' or '1se', not {rule!r}.")
    if "rule" in options and "alpha" in options:
        raise StreamregError("rule chooses alpha by cross-validation. Give only one of them.")
    return Penalty(ratio, bool(options.get("standardize")), rule)


def _alphas(options: Mapping[str, Any]) -> np.ndarray | int:
    """The alphas in descending order, or how many to try."""
    alpha, alphas = options.get("alpha"), options.get("alphas")
    if alpha is not None and alphas is not None:
        raise StreamregError("Give either alpha, for one fit, or alphas, for a path.")
    if alpha is not None:
        return np.array([checked_alpha(alpha)])
    if alphas is None:
        return DEFAULT_ALPHAS
    if isinstance(alphas, Integral) and 2 <= int(alphas) <= MAX_ALPHAS:
        return int(alphas)
    if isinstance(alphas, Iterable):
        values = [checked_alpha(value) for value in islice(alphas, MAX_ALPHAS + 1)]
        if 1 <= len(values) <= MAX_ALPHAS:
            return np.unique(values)[::-1]
    raise StreamregError(
        f"alphas is a list of up to {MAX_ALPHAS:,} strengths, or a count from 2 to that. "
        "For a single strength give alpha."
    )
