"""What a result can do beyond reporting itself: test, check, predict and draw.

The modules behind these methods are imported on use, so that a plain fit does not wait for them.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

from streamreg.api.options import check_options, open_runner
from streamreg.api.statistics import Statistics
from streamreg.errors import StreamregError, suggestion
from streamreg.estimation.covariance import Covariance
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.gram import Gram, gram_of

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from streamreg.api.diagnostics import Diagnostics
    from streamreg.api.evaluation import Evaluation
    from streamreg.api.hypotheses import Anova, FTestResult, TTestResult
    from streamreg.estimation.restrictions import Restrictions
    from streamreg.passes import Runner
    from streamreg.postfit.diagnostics.residuals import Examine, Residuals
    from streamreg.postfit.predictions.predictor import Predictor
    from streamreg.postfit.predictions.tables import Predict, PredictionOptions, RowOptions
    from streamreg.presentation.charts import Chart, Record

_PLOTS = "coefficients", "variance", "residuals", "qq"


class Uses:
    held: Statistics
    estimate: Estimate
    covariance: Covariance

    def t_test(self, hypothesis: str | Sequence[str]) -> TTestResult:
        """Test each of some linear restrictions, such as ``"a = b, 2 * c = 1"``, on its own."""
        from streamreg.estimation.restrictions import parse_restrictions

        return self._t_tests(parse_restrictions(hypothesis, self.estimate))

    def f_test(self, hypothesis: str | Sequence[str]) -> FTestResult:
        """Test that some linear restrictions, such as ``"a = b, 2 * c = 1"``, all hold."""
        from streamreg.api.hypotheses import FTestResult
        from streamreg.estimation.restrictions import parse_restrictions

        restrictions = parse_restrictions(hypothesis, self.estimate)
        f = restrictions.f_test(self.estimate, self.covariance)
        return FTestResult(f.fvalue, f.pvalue, f.df_num, f.df_denom, self._t_tests(restrictions))

    def anova(self, typ: int = 1) -> Anova:
        """Test each term after those before it (1), or after all that do not contain it (2)."""
        from streamreg.api.hypotheses import Anova
        from streamreg.estimation.anova import analyse

        if typ not in (1, 2):
            raise StreamregError(f"typ is 1 or 2, not {typ!r}.")
        estimate = self.estimate
        sources = analyse(estimate, self.covariance, self._gram, typ)
        return Anova(int(typ), sources, estimate.ssr, estimate.df_resid, self.covariance.method)

    def diagnostics(self) -> Diagnostics:
        """Check the five assumptions and find the most influential rows, in one more pass."""
        from streamreg.api.diagnostics import Diagnostics

        return Diagnostics.of(self.estimate, self.covariance.method, self._gram, self._residuals)

    def predict(self, data: Any, **options: Unpack[RowOptions]) -> pd.Series:
        """The fitted value of each row, or NaN where an input is missing or `filter` fails."""
        from streamreg.postfit.predictions.tables import RowOptions

        check_options(options, RowOptions)
        return self.predict_frame(data, **options)["fitted"]

    def predict_frame(self, data: Any, **options: Unpack[PredictionOptions]) -> pd.DataFrame:
        """A row of predictions for each row of the data, under its index if it has one.

        Args:
            keep: Columns of the data to carry along, such as its keys.
            residuals: Whether to add observed less fitted values.
            interval: ``"confidence"`` for the mean, ``"prediction"`` for a new row, or ``"both"``.
            alpha: One less the intervals' level.
            filter: A condition. Rows that fail it keep their places, with no prediction.
        """
        import pandas as pd

        from streamreg.postfit.predictions.tables import as_frame

        runner, job = self._prediction(data, options)
        frame = as_frame(runner.run(job), job.schema)
        return frame.set_axis(data.index) if isinstance(data, pd.DataFrame) else frame

    def write_predictions(
        self,
        data: Any,
        out: str | os.PathLike[str],
        overwrite: bool = False,
        **options: Unpack[PredictionOptions],
    ) -> int:
        """Stream the table of `predict_frame` to a new folder of Parquet files; count its rows."""
        from streamreg.api.staging import staged
        from streamreg.postfit.predictions.tables import Write, assemble, holds_predictions

        runner, job = self._prediction(data, options)
        with staged(out, overwrite, holds_predictions) as folder:
            parts = runner.run(Write(job, folder.parent))
            assemble(parts, folder)
        return sum(rows for _, rows in parts)

    def evaluate(self, data: Any, **options: Unpack[RowOptions]) -> Evaluation:
        """The error and R² on other rows, under the model's weights and, by default, its filter."""
        from streamreg.api.evaluation import Evaluation
        from streamreg.postfit.predictions.evaluation import Evaluate
        from streamreg.postfit.predictions.predictor import design_for
        from streamreg.postfit.predictions.tables import RowOptions

        check_options(options, RowOptions)
        runner, own = open_runner(data, options), self.held.design.definition
        design = design_for(
            self.estimate,
            runner.source,
            inputs=True,
            response=True,
            weights=own.weights,
            frequency=own.frequency,
            filter=options.get("filter", own.filter),
        )
        return Evaluation.of(runner.run(Evaluate(self._predictor, design)), design.definition)

    def report(
        self, out: str | os.PathLike[str], overwrite: bool = False, history: Sequence[Record] = ()
    ) -> None:
        """Write one self-contained HTML page. `history` is that of a saved model."""
        from streamreg.api.staging import staged
        from streamreg.presentation.report import is_report, report_page

        with staged(out, overwrite, is_report) as path:
            if isinstance(self.held.rows, str):
                checks: Diagnostics | str = f"These need a second pass, but {self.held.rows}."
                charts = {kind: self._chart(kind) for kind in _PLOTS[:2]}
            else:
                checks, charts = self.diagnostics(), {kind: self._chart(kind) for kind in _PLOTS}
            fit = self.estimate, self.covariance, self.held.state
            path.write_text(report_page(*fit, charts, checks, history), "utf-8")

    def plot(
        self, kind: str = "coefficients", ax: Axes | None = None, history: Sequence[Record] = ()
    ) -> Figure:
        """One of the report's plots as a Matplotlib figure, drawn on `ax` if that is given.

        `kind` is ``"coefficients"``, ``"variance"``, ``"residuals"``, ``"qq"``, or ``"history"``
        with the `history` of a saved model.
        """
        from streamreg.presentation.charts import history_charts
        from streamreg.presentation.figures import to_figure

        if kind == "history":
            if not (history and (charts := history_charts(self.estimate.names, history))):
                raise StreamregError("This plot needs a saved model: give history=model.history().")
            return to_figure(charts, ax)
        if kind not in _PLOTS:
            hint = suggestion(str(kind), [*_PLOTS, "history"])
            raise StreamregError(f"There is no plot {kind!r}. {hint}")
        if isinstance(chart := self._chart(kind), str):
            raise StreamregError(chart)
        return to_figure([chart], ax)

    def _t_tests(self, restrictions: Restrictions) -> TTestResult:
        from streamreg.api.hypotheses import TTestResult

        effects = restrictions.values(self.estimate)
        gaps = restrictions.t_tests(self.estimate, self.covariance)
        return TTestResult(restrictions.labels, effects, gaps, self.covariance.method)

    def _prediction(self, data: Any, options: Mapping[str, Any]) -> tuple[Runner, Predict]:
        from streamreg.postfit.predictions.tables import Predict, PredictionOptions

        check_options(options, PredictionOptions)
        runner = open_runner(data, options)
        return runner, Predict.of(self._predictor, self.covariance, runner.source, options)

    def _chart(self, kind: str) -> Chart | str:
        """A plot, or the reason why there is none."""
        from streamreg.estimation.inference import coefficient_tests
        from streamreg.postfit.diagnostics.assumptions import is_exact
        from streamreg.presentation import charts

        estimate = self.estimate
        if kind == "coefficients":
            tests = coefficient_tests(estimate, self.covariance)
            return charts.coefficient_chart(estimate, tests, self._gram)
        if kind == "variance":
            if estimate.first_stages:
                return "With instruments, the variance does not split into explained and residual."
            return charts.variance_chart(estimate, self.anova(1).sources)
        if is_exact(estimate):
            return "The fit is exact, so there are no residuals to plot."
        if kind == "qq":
            return charts.qq_chart(self._residuals)
        return charts.residual_chart(self._examination, self._residuals)

    @cached_property
    def _gram(self) -> Gram:
        return gram_of(self.estimate.coding, self.held.state).pooled()

    @property
    def _predictor(self) -> Predictor:
        from streamreg.postfit.predictions.predictor import Predictor

        return Predictor.of(self.estimate, self._gram)

    @property
    def _examination(self) -> Examine:
        from streamreg.postfit.diagnostics.residuals import Examine

        return Examine.of(self.estimate, self._gram)

    @cached_property
    def _residuals(self) -> Residuals:
        """The pass that diagnostics, plots and the report share."""
        from streamreg.kernels.residuals import RESIDUAL
        from streamreg.postfit.rereading import require_same_rows

        job = self._examination
        sums = self.held.reread("Checking the residuals").run(job)
        require_same_rows(
            self.estimate, sums.nobs, sums.products[RESIDUAL, RESIDUAL] * job.sigma**2
        )
        return sums
