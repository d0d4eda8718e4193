"""The plots and report of a generalised linear model."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from streamreg.api.inspection import Inspection
from streamreg.irls.estimate import GLMEstimate
from streamreg.postfit.predictions.calibration import Calibration, calibrate
from streamreg.presentation.calibration import calibration_chart, glm_parts
from streamreg.presentation.charts import Chart
from streamreg.presentation.report import Parts


@dataclass(frozen=True, eq=False)
class GLMInspection(Inspection):
    estimate: GLMEstimate

    from_state, from_rows = ("coefficients",), ("calibration",)

    def _parts(self, drawn: Mapping[str, Chart | str], obstacle: str | None) -> Parts:
        if obstacle:
            missing = f"The plot of calibration needs another pass, but {obstacle}."
            return glm_parts(self.estimate, {**drawn, "calibration": missing}, None)
        return glm_parts(self.estimate, drawn, self._calibration)

    def _particular_chart(self, kind: str) -> Chart | str:
        return calibration_chart(self.estimate, self._calibration)

    @cached_property
    def _calibration(self) -> Calibration:
        return calibrate(self.estimate, self.gram, self.statistics.reread("Calibration"))
