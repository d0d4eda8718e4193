"""What the results of least squares and of generalised linear models share.

What predicts, draws or writes is imported on use, so that a plain fit does not wait for it.
"""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np

from streamreg.api.attributes import Forwarded
from streamreg.api.hypotheses import FTestResult, TTestResult
from streamreg.api.keywords import keywords
from streamreg.api.options import (
    FittedOptions,
    PredictionOptions,
    ResultOptions,
    RowOptions,
    check_options,
    given,
    only,
)
from streamreg.api.pickling import Versioned
from streamreg.api.statistics import Statistics
from streamreg.design.compatibility import Feature, require_compatible
from streamreg.design.definition import column_names
from streamreg.errors import StreamregError, warn
from streamreg.estimation.covariance import Covariance, CovarianceOptions, Method, choose_method
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.gram import Gram, pooled_gram
from streamreg.estimation.inference import FTest, TTests
from streamreg.estimation.restrictions import Restrictions, matching, parse_restrictions
from streamreg.presentation.fit import row_notes, summarise_fit
from streamreg.presentation.shown import Shown
from streamreg.presentation.summary import Summary

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from streamreg.api.evaluation import Evaluation
    from streamreg.api.inspection import Inspection
    from streamreg.postfit.predictions.predictor import Predictor
    from streamreg.postfit.predictions.uncertainty import Uncertainty
    from streamreg.presentation.charts import Record
    from streamreg.presentation.table_column import TableColumn

_SMALL_COVARIANCE = 100
_OF_EVERY_FIT = "nobs", "df_model", "df_resid", "not_estimable"


@dataclass(frozen=True, eq=False, repr=False)
class BaseResult(Shown, Versioned):
    """Coefficients with their covariance, and the tests and predictions that follow from them."""

    _statistics: Statistics
    _estimate: Estimate
    _covariance: Covariance

    nobs = Forwarded[int]("The rows in the fit, each as often as its frequency says.")
    df_model = Forwarded[int]("The estimable coefficients, apart from the constant.")
    df_resid = Forwarded[int]("The rows, less the estimable coefficients and absorbed effects.")
    not_estimable = Forwarded[list[str]]("The coefficients that are constant or collinear.")

    @classmethod
    def of(cls, statistics: Statistics, estimate: Estimate, method: Method) -> Self:
        return cls(statistics, estimate, statistics.covariance(estimate, method))

    def __post_init__(self) -> None:
        warn(self._notes)

    @property
    def formula(self) -> str:
        """The formula of the model, or of the whole model if this is a part of one."""
        return self._estimate.coding.design.definition.formula

    @property
    def params(self) -> pd.Series:
        """The coefficients, with NaN for those that are not estimable."""
        return self._named(self._estimate.params)

    @property
    def bse(self) -> pd.Series:
        """The standard errors."""
        return self._named(self._tests.errors)

    @property
    def tvalues(self) -> pd.Series:
        """The t statistics, with NaN where the data supports no test."""
        return self._named(self._tests.tvalues)

    @property
    def pvalues(self) -> pd.Series:
        """The two-sided p-values, with NaN where the data supports no test."""
        return self._named(self._tests.pvalues)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Lower and upper confidence limits, in columns 0 and 1."""
        return self._named(self._tests.intervals(alpha))

    def cov_params(self) -> pd.DataFrame:
        """The covariance matrix of the coefficients."""
        return self._named(self._estimate.covariance_matrix(self._covariance), self._estimate.names)

    def to_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The table of coefficients."""
        t = self._tests
        table = np.column_stack([t.values, t.errors, t.tvalues, t.pvalues, t.intervals(alpha)])
        return self._named(table, ["params", "bse", "tvalues", "pvalues", "ci_lower", "ci_upper"])

    @property
    def cov_type(self) -> str:
        """The kind of covariance, such as ``"nonrobust"`` or ``"cluster"``."""
        return self._covariance.method.cov_type

    @property
    def learned(self) -> dict[str, dict[str, Any]]:
        """For each use of center, scale or a spline, the arguments that the data gave it."""
        return self._estimate.coding.design.learned.to_dict()

    @property
    def n_missing(self) -> int:
        """How many rows were left out for a missing value."""
        return self._statistics.state.incomplete

    @property
    def missing(self) -> dict[str, int]:
        """How many of those lack each column."""
        return dict(sorted(self._statistics.state.missing.items()))

    def fixef(self) -> dict[str, pd.Series]:
        """The absorbed effects, by level."""
        return self._estimate.effects.by_level(self._estimate.residual)

    def connected_sets(self, *effects: str) -> dict[str, pd.Series]:
        """The set of each level of two absorbed effects: those named, or the two largest.

        Rows link the levels within a set, and effects can be compared only there.
        """
        return self._estimate.effects.connected_sets(effects)

    def write_fixef(self, out: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write `fixef` and `connected_sets` to a new folder, a Parquet file for each effect."""
        from streamreg.api.fixef import write_fixef

        write_fixef(self._estimate, out, overwrite)

    def summary(self, alpha: float = 0.05) -> Summary:
        """The fit as a table, for a terminal or a notebook."""
        notes = [*self._notes, *self._overall_caveats]
        notes += row_notes(self._statistics.design.definition, self._statistics.state)
        return summarise_fit(self._estimate, self._tests, self._facts, notes, alpha)

    def to_dict(self, cov_params: bool = False) -> dict[str, Any]:
        """The attributes by name, in Python's own types.

        Past 100 coefficients their covariance matrix would dwarf the rest, and is given on request.
        """
        estimate, covariance, tests = self._estimate, self._covariance, self._tests

        def named(values: np.ndarray) -> dict[str, Any]:
            return dict(zip(estimate.names, values.tolist(), strict=True))

        matrix = {}
        if cov_params or len(estimate.names) <= _SMALL_COVARIANCE:
            rows = zip(estimate.names, estimate.covariance_matrix(covariance), strict=True)
            matrix["cov_params"] = {name: named(row) for name, row in rows}
        clusters = dict(zip(covariance.method.cluster, covariance.clusters, strict=True))
        return {
            "formula": self.formula,
            "response": estimate.response_name,
            "params": named(tests.values),
            "bse": named(tests.errors),
            "tvalues": named(tests.tvalues),
            "pvalues": named(tests.pvalues),
            "conf_int": named(tests.intervals()),
            **{name: getattr(self, name) for name in _OF_EVERY_FIT},
            **self._measures,
            **{name: getattr(self, name) for name in ("cov_type", "n_missing", "missing")},
            **matrix,
            **({"n_clusters": clusters} if clusters else {}),
            **({"learned": self.learned} if self.learned else {}),
            **estimate.extras(covariance),
            "notes": self.notes,
        }

    @keywords(ResultOptions)
    def get_robustcov_results(
        self, kind: str | None = None, /, **options: Unpack[ResultOptions]
    ) -> Self:
        """The same coefficients under another covariance: HC1, unless one is named."""
        check_options(options, ResultOptions)
        named = options.get("cov_type")
        if kind and named:
            raise StreamregError(f"Name one covariance, not both {kind!r} and {named!r}.")
        kind = kind or named or (None if options.get("cluster") else "HC1")
        method = choose_method(**only(options, CovarianceOptions) | {"cov_type": kind})
        statistics = self._statistics.running(options)
        return self.of(statistics, self._estimate, method)

    def t_test(self, hypothesis: str | Sequence[str]) -> TTestResult:
        """Test each of some linear restrictions, such as ``"a = b, 2 * c = 1"``, on its own."""
        restrictions = parse_restrictions(hypothesis, self._estimate)
        return TTestResult.of(restrictions, self._estimate, self._covariance)

    def f_test(
        self, hypothesis: str | Sequence[str] | None = None, *, regex: str | None = None
    ) -> FTestResult:
        """Test that some linear restrictions, such as ``"a = b, 2 * c = 1"``, all hold.

        Or that all coefficients are zero whose names match a `regex`, such as ``"::200[0-4]"``.
        """
        restrictions = self._restrictions(hypothesis, regex)
        return FTestResult.of(restrictions, self._estimate, self._covariance)

    def delta(self, functions: str | Sequence[str]) -> TTestResult:
        """Functions of coefficients, such as ``"-a / (2 * b)"``, with delta-method errors.

        Each is tested against zero, or against a number, as in ``"a / b = 1"``.
        """
        from streamreg.estimation.delta import parse_functions

        tangents = parse_functions(functions, self._estimate)
        return TTestResult.of(tangents, self._estimate, self._covariance)

    def margins(self, columns: str | Sequence[str] | None = None) -> TTestResult:
        """The average marginal effects of some columns, by default all, in one more pass.

        A number's is the mean slope of the fitted mean, through every term that has it. A
        category's are the mean changes from its reference level. Rows count by their weights.
        """
        from streamreg.postfit.margins.averaging import average_margins
        from streamreg.postfit.margins.choosing import margins_of, variables_of

        fit, statistics = self._estimate, self._statistics
        require_compatible(fit.features, Feature.MARGINS)
        names = column_names("margins", columns) or variables_of(fit)
        if not (wanted := [x for name in names for x in margins_of(fit, statistics.state, name)]):
            raise StreamregError("The model has no term that could have a marginal effect.")
        tangents = average_margins(fit, self._gram, wanted, statistics.reread("A marginal effect"))
        found = TTestResult.of(tangents, fit, self._covariance)
        return replace(found, _subject="Average marginal effects")

    def describe(self) -> pd.DataFrame:
        """pandas' ``describe()`` of the numeric variables, over the rows in the fit.

        Its quartiles are exact, and it takes about three more passes.
        """
        import pandas as pd

        from streamreg.postfit.description import STATISTICS, describe

        table = describe(self._estimate, self._statistics.reread("Describing the variables"))
        return pd.DataFrame(table, list(STATISTICS))

    def to_list(self) -> list[TableColumn]:
        """Its column of a regression table, which is how ``maketables.ETable`` takes a fit."""
        from streamreg.presentation.table_column import TableColumn

        return [TableColumn(self._estimate, self._covariance, self._tests)]

    def report(
        self, out: str | os.PathLike[str], overwrite: bool = False, history: Sequence[Record] = ()
    ) -> None:
        """Write one self-contained HTML page. `history` is that of a saved model."""
        self._inspection.report(self.summary(), out, overwrite, history)

    def plot(
        self,
        kind: str = "coefficients",
        ax: Axes | None = None,
        history: Sequence[Record] = (),
        term: str | None = None,
    ) -> Figure:
        """One of the report's plots as a Matplotlib figure, drawn on `ax` if that is given.

        `kind` is ``"coefficients"``, ``"history"`` with the `history` of a saved model, or
        ``"event"`` for the coefficients of a term such as ``i(year, treated, ref=2005)``, which
        `term` names if there are several. Least squares also has ``"variance"``, ``"residuals"``
        and ``"qq"``, and a generalised linear model has ``"calibration"``.
        """
        return self._inspection.plot(kind, ax, history, term)

    @keywords(FittedOptions)
    def predict(self, data: Any, **options: Unpack[FittedOptions]) -> pd.Series:
        """The fitted value of each row, or NaN where an input is missing or `filter` fails.

        A generalised linear model's is the mean, or with ``which="linear"`` the link of that.
        Both include the offset.
        """
        from streamreg.api.predictions import predict

        return predict(self._predictor, data, options)

    @keywords(PredictionOptions)
    def predict_frame(self, data: Any, **options: Unpack[PredictionOptions]) -> pd.DataFrame:
        """A row of predictions for each row of the data, under its index if it has one.

        Args:
            keep: Columns of the data to carry along, such as its keys.
            residuals: Whether to add observed less fitted values.
            interval: ``"confidence"`` for the mean, ``"prediction"`` for a new row, or ``"both"``.
            alpha: One less the intervals' level.
            which: ``"linear"`` for values and limits on the scale of a model's link.
            filter: A condition. Rows that fail it keep their places, with no prediction.
        """
        from streamreg.api.predictions import predict_frame

        return predict_frame(self._predictor, data, options, self._uncertainty(options))

    @keywords(PredictionOptions)
    def write_predictions(
        self,
        data: Any,
        out: str | os.PathLike[str],
        overwrite: bool = False,
        **options: Unpack[PredictionOptions],
    ) -> int:
        """Stream the table of `predict_frame` to a new folder of Parquet files; count its rows."""
        from streamreg.api.predictions import write_predictions

        uncertainty = self._uncertainty(options)
        return write_predictions(self._predictor, data, out, overwrite, options, uncertainty)

    @keywords(RowOptions)
    def evaluate(self, data: Any, **options: Unpack[RowOptions]) -> Evaluation:
        """The error on other rows, under the model's weights and, by default, its filter.

        Least squares gives their R² too, and a generalised linear model their deviance.
        """
        from streamreg.api.predictions import evaluate

        return evaluate(self._predictor, data, options)

    @property
    @abstractmethod
    def _facts(self) -> list[tuple[str, str]]:
        """What `summary` says of the fit as a whole."""

    @property
    @abstractmethod
    def _measures(self) -> dict[str, Any]:
        """What `to_dict` says of the fit as a whole."""

    @property
    @abstractmethod
    def _inspection(self) -> Inspection:
        """Its plots and report."""

    @cached_property
    def _tests(self) -> TTests:
        return self._estimate.t_tests(self._covariance)

    @cached_property
    def _overall_test(self) -> FTest:
        return self._estimate.overall_test(self._covariance)

    @cached_property
    def _notes(self) -> list[str]:
        estimate, covariance = self._estimate, self._covariance
        return estimate.notes(covariance) + self._tests.caveats(estimate.names, covariance)

    @property
    def _overall_caveats(self) -> list[str]:
        test = self._overall_test
        caveats = test.caveats(f"all terms together ({test.law})", self._covariance)
        return [caveat for caveat in caveats if caveat not in self._notes]

    @cached_property
    def _gram(self) -> Gram:
        return pooled_gram(self._estimate.coding, self._statistics.state)

    @property
    def _predictor(self) -> Predictor:
        from streamreg.postfit.predictions.predictor import Predictor

        return Predictor.of(self._estimate, self._gram)

    def _restrictions(
        self, hypothesis: str | Sequence[str] | None, regex: str | None
    ) -> Restrictions:
        if hypothesis is not None and regex is None:
            return parse_restrictions(hypothesis, self._estimate)
        if hypothesis is None and regex is not None:
            return matching(regex, self._estimate)
        raise StreamregError("Give either a hypothesis or regex.")

    def _uncertainty(self, options: Mapping[str, Any]) -> Uncertainty | None:
        from streamreg.postfit.predictions.uncertainty import Uncertainty

        if not options.get("interval"):
            return None
        return Uncertainty.of(self._estimate, self._covariance, given(options).get("alpha", 0.05))

    def _attribute(self, name: str) -> Any:
        if name in _OF_EVERY_FIT:
            return getattr(self._estimate, name)
        return self._estimate.goodness_of_fit.get(name, np.nan)

    def _named(self, values: np.ndarray, columns: Sequence[str] | None = None) -> Any:
        import pandas as pd

        if values.ndim == 1:
            return pd.Series(values, self._estimate.names, copy=True)
        return pd.DataFrame(values, self._estimate.names, columns)
