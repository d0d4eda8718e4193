"""Marginal effects as functions of the coefficients, from one pass."""

from collections.abc import Sequence

import numpy as np

from streamreg.errors import changed_data
from streamreg.estimation.collinearity import dependencies, elimination
from streamreg.estimation.delta import Tangents
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.gram import Gram
from streamreg.irls.estimate import GLMEstimate
from streamreg.passes import Runner
from streamreg.postfit.margins.choosing import Contrast, Slope, refusal
from streamreg.postfit.margins.sums import SumMargins


def average_margins(
    fit: Estimate, gram: Gram, margins: Sequence[Slope | Contrast], runner: Runner
) -> Tangents:
    """One that depends on a coefficient without an estimate is NaN."""
    solved = fit.last if isinstance(fit, GLMEstimate) else fit
    sums = runner.run(SumMargins(fit, solved, margins))
    if sums[-1, 1] != fit.nobs:
        raise changed_data(f"it has {sums[-1, 1]:,.0f} rows, not {fit.nobs:,}")
    means = sums[:-1] / sums[-1, 0]
    if not (is_finite := np.isfinite(means).all(axis=1)).all():
        raise refusal(margins[int(is_finite.argmin())].name, "some row has no finite slope")
    gradients, lost = means[:, fit.columns], ~solved.estimable
    relations = dependencies(solved, elimination(solved, gram))
    gaps = np.abs(gradients[:, lost] - gradients @ relations.T)
    is_known = (gaps <= 1e-7 * (np.abs(gradients) @ np.abs(relations.T))).all(axis=1)
    values, names = np.where(is_known, means[:, -1], np.nan), [margin.name for margin in margins]
    return Tangents(fit.names, gradients, np.zeros(len(names)), names, values)
