"""The diagnostics, plots and report of a fit, which share one pass over its residuals."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

from streamreg.api.diagnostics import Diagnostics
from streamreg.api.staging import staged
from streamreg.api.statistics import Statistics
from streamreg.design.compatibility import Feature, conflict, require_compatible
from streamreg.errors import StreamregError, suggestion
from streamreg.estimation.anova import analyse
from streamreg.estimation.covariance import Covariance
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.gram import Gram
from streamreg.estimation.least_squares import LeastSquares
from streamreg.postfit.diagnostics.residuals import Examine, Residuals
from streamreg.presentation import charts
from streamreg.presentation.charts import Chart, Record
from streamreg.presentation.event import event_chart, is_event_study
from streamreg.presentation.figures import to_figure
from streamreg.presentation.report import Parts, is_report, least_squares_parts, report_page
from streamreg.presentation.summary import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Inspection(ABC):
    statistics: Statistics
    estimate: Estimate
    covariance: Covariance
    gram: Gram

    #: The plots of the report that need no rows, and those that do.
    from_state: ClassVar[tuple[str, ...]]
    from_rows: ClassVar[tuple[str, ...]]

    def report(
        self,
        summary: Summary,
        out: str | os.PathLike[str],
        overwrite: bool,
        history: Sequence[Record],
    ) -> None:
        with staged(out, overwrite, is_report) as path:
            rows, kinds = self.statistics.rows, [*self.from_state]
            obstacle = rows if isinstance(rows, str) else None
            kinds += [] if obstacle else self.from_rows
            kinds += ["event"] if is_event_study(self.estimate) else []
            parts = self._parts({kind: self._chart(kind) for kind in kinds}, obstacle)
            fit = self.estimate, self.covariance, self.statistics.state
            path.write_text(report_page(summary, *fit, parts, history), "utf-8")

    def plot(
        self, kind: str, ax: Axes | None, history: Sequence[Record], term: str | None
    ) -> Figure:
        if term is not None and kind != "event":
            raise StreamregError("term applies only to the plot 'event'.")
        if kind == "history":
            if not (history and (panels := charts.history_charts(self.estimate.names, history))):
                raise StreamregError("This plot needs a saved model: give history=model.history().")
            count = len(self.estimate.names)
            some = f"The {len(panels)} of {count:,} coefficients that moved most for their size"
            return to_figure(panels, ax, some if len(panels) < count else "")
        if kind not in (kinds := [*self.from_state, *self.from_rows, "event"]):
            hint = suggestion(str(kind), [*kinds, "history"])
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
        return self._particular_chart(kind)

    @abstractmethod
    def _particular_chart(self, kind: str) -> Chart | str:
        """A plot that only this kind of fit has."""

    @abstractmethod
    def _parts(self, drawn: Mapping[str, Chart | str], obstacle: str | None) -> Parts:
        """Those of the report. An `obstacle` is why the rows cannot be read again."""


@dataclass(frozen=True, eq=False)
class LeastSquaresInspection(Inspection):
    estimate: LeastSquares

    from_state, from_rows = ("coefficients", "variance"), ("residuals", "qq")

    def diagnostics(self) -> Diagnostics:
        require_compatible(self.estimate.features, Feature.DIAGNOSTICS)
        return Diagnostics.of(self.estimate, self.covariance.method, self.gram, self._residuals)

    def _parts(self, drawn: Mapping[str, Chart | str], obstacle: str | None) -> Parts:
        checks = conflict(self.estimate.features, Feature.DIAGNOSTICS) or (
            f"These need a second pass, but {obstacle}." if obstacle else self.diagnostics()
        )
        return least_squares_parts(self.estimate, drawn, checks)

    def _particular_chart(self, kind: str) -> Chart | str:
        estimate, covariance = self.estimate, self.covariance
        if kind == "variance":
            return conflict(estimate.features, Feature.ANOVA) or charts.variance_chart(
                estimate, analyse(estimate, covariance, self.gram, 1)
            )
        if reason := conflict(estimate.features, Feature.DIAGNOSTICS):
            return reason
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
