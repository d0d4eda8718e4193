"""The diagnostics, plots and report of a fit, which share one pass over its residuals."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from streamreg.api.diagnostics import Diagnostics
from streamreg.api.staging import staged
from streamreg.api.statistics import Statistics
from streamreg.design.compatibility import Feature, conflict
from streamreg.errors import StreamregError, suggestion
from streamreg.estimation.anova import analyse
from streamreg.estimation.covariance import Covariance
from streamreg.estimation.gram import Gram
from streamreg.estimation.least_squares import LeastSquares
from streamreg.postfit.diagnostics.residuals import Examine, Residuals
from streamreg.presentation import charts
from streamreg.presentation.charts import Chart, Record
from streamreg.presentation.event import event_chart, is_event_study
from streamreg.presentation.figures import to_figure
from streamreg.presentation.report import is_report, report_page
from streamreg.presentation.summary import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_FROM_STATE, _FROM_ROWS = ("coefficients", "variance"), ("residuals", "qq")
_PLOTS = *_FROM_STATE, *_FROM_ROWS


@dataclass(frozen=True, eq=False)
class Inspection:
    statistics: Statistics
    estimate: LeastSquares
    covariance: Covariance
    gram: Gram

    def diagnostics(self) -> Diagnostics:
        return Diagnostics.of(self.estimate, self.covariance.method, self.gram, self._residuals)

    def report(
        self,
        summary: Summary,
        out: str | os.PathLike[str],
        overwrite: bool,
        history: Sequence[Record],
    ) -> None:
        with staged(out, overwrite, is_report) as path:
            if isinstance(reason := self.statistics.rows, str):
                checks: Diagnostics | str = f"These need a second pass, but {reason}."
                drawn = {kind: self._chart(kind) for kind in _FROM_STATE}
            else:
                checks, drawn = self.diagnostics(), {kind: self._chart(kind) for kind in _PLOTS}
            if is_event_study(self.estimate):
                drawn["event"] = self._chart("event")
            fit = self.estimate, self.covariance, self.statistics.state
            path.write_text(report_page(summary, *fit, drawn, checks, history), "utf-8")

    def plot(
        self, kind: str, ax: "Axes | None", history: Sequence[Record], term: str | None
    ) -> "Figure":
        if term is not None and kind != "event":
            raise StreamregError("term applies only to the plot 'event'.")
        if kind == "history":
            if not (history and (panels := charts.history_charts(self.estimate.names, history))):
                raise StreamregError("This plot needs a saved model: give history=model.history().")
            count = len(self.estimate.names)
            some = f"The {len(panels)} of {count:,} coefficients that moved most for their size"
            return to_figure(panels, ax, some if len(panels) < count else "")
        if kind not in (*_PLOTS, "event"):
            hint = suggestion(str(kind), [*_PLOTS, "event", "history"])
            raise StreamregError(f"There is no plot {kind!r}. {hint}")
        if isinstance(chart := self._chart(kind, term), str):
            raise StreamregError(chart)
        return to_figure([chart], ax)

    def _chart(self, kind: str, term: str | None = None) -> Chart | str:
        """A plot, or the reason why there is none."""
        estimate, covariance = self.estimate, self.covariance
        if kind == "coefficients":
            return charts.coefficient_chart(estimate, estimate.t_tests(covariance), self.gram)
        if kind == "event":
            return event_chart(estimate, estimate.t_tests(covariance), term)
        if kind == "variance":
            return conflict(estimate.features, Feature.ANOVA) or charts.variance_chart(
                estimate, analyse(estimate, covariance, self.gram, 1)
            )
        if estimate.is_exact:
            return "The fit is exact, so there are no residuals to plot."
        if kind == "qq":
            return charts.qq_chart(self._residuals)
        return charts.residual_chart(self._examination, self._residuals)

    @property
    def _examination(self) -> Examine:
        return Examine.of(self.estimate, self.gram)

    @cached_property
    def _residuals(self) -> Residuals:
        return self._examination.run(self.statistics.reread("Checking the residuals"))
