"""A generalised linear model's calibration as a chart, and its part of the report."""

from collections.abc import Mapping

import numpy as np

from streamreg.estimation.inference import critical_value
from streamreg.irls.estimate import GLMEstimate
from streamreg.postfit.predictions.calibration import Calibration
from streamreg.presentation.charts import Axis, Chart, Marks, segment, shortened
from streamreg.presentation.report import Parts, figures, folded_table
from streamreg.presentation.summary import number


def calibration_chart(estimate: GLMEstimate, groups: Calibration) -> Chart:
    margins = critical_value(np.inf, 0.05) * groups.errors
    limits = np.clip(groups.observed + np.outer([-1, 1], margins), *estimate.family.limits)
    bars = np.column_stack([*limits, np.full(len(margins), np.nan)]).ravel()
    name, values = shortened(estimate.response_name), np.append(bars, groups.fitted)
    x, y = Axis.around(f"Fitted mean of {name}", values), Axis.around("Observed mean", values)
    count = len(margins)
    return Chart(
        "Calibration",
        f"All {groups.rows.sum():,} rows, in {count} group{'s' * (count > 1)} by their fitted "
        "mean. If the model is right and rows are independent, about 95% of the bars cross the "
        "diagonal.",
        x,
        y,
        [
            segment([x.low, x.high], [y.low, y.high]),
            Marks("line", groups.fitted.repeat(3), bars),
            Marks("dots", groups.fitted, groups.observed),
        ],
    )


def glm_parts(
    estimate: GLMEstimate, charts: Mapping[str, Chart | str], groups: Calibration | None
) -> Parts:
    found = estimate.likelihood
    explained = 1 - found.deviance / found.null_deviance if found.null_deviance else np.nan
    headline = {"Pseudo-R² (deviance)": number(explained, 4), "Deviance": number(found.deviance)}
    markup = figures(charts, "calibration")
    if groups:
        table = [["Group", "Rows", "Fitted", "Observed", "Std. error"]]
        for place, (rows, *values) in enumerate(zip(*groups, strict=True), start=1):
            table.append([str(place), f"{rows:,}", *(number(value, 4) for value in values)])
        markup += folded_table("Calibration by group", table)
    return Parts(headline, markup, [])
