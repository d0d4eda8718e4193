"""What turns fitted values into intervals."""

from dataclasses import dataclass

import numpy as np

from streamreg.design.compatibility import Feature, require_compatible
from streamreg.design.matrix import Matrix
from streamreg.estimation.covariance import Covariance
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.inference import critical_value, is_beyond_doubt, t_tests
from streamreg.postfit.covariances.scores import scaled_rows
from streamreg.postfit.quadratic import QuadraticForm

#: About how many values are kept for the rows that are judged together.
_VALUES = 1 << 20


@dataclass(frozen=True, eq=False)
class Uncertainty:
    covariance: Covariance
    whitener: np.ndarray
    #: The variance of a new row's noise, at weight 1.
    scale: float
    alpha: float
    #: The quick way to a row's variance, unless each row's test must be judged.
    form: QuadraticForm | None

    @classmethod
    def of(cls, estimate: Estimate, covariance: Covariance, alpha: float) -> Uncertainty:
        require_compatible(estimate.features, Feature.INTERVALS)
        critical_value(covariance.df, alpha)  # Refuse a bad alpha before any row is read.
        form, core = None, covariance.core
        if is_beyond_doubt(covariance):
            root = np.linalg.cholesky(core).T if core.ndim else np.sqrt(core)
            form = QuadraticForm(np.dot(root, estimate.whitener))
        return cls(covariance, estimate.whitener, estimate.scale, alpha, form)

    def __call__(self, matrix: Matrix) -> tuple[np.ndarray, np.ndarray]:
        """Each row's standard error of the mean, and half the width of its confidence interval."""
        if self.form:
            errors = np.sqrt(self.form(matrix).clip(min=0))
            return errors, errors * critical_value(self.covariance.df, self.alpha)
        rows, parts = scaled_rows(matrix, None), []
        widest = max(len(self.whitener), *(len(way.units) for way in self.covariance.support), 1)
        for start in range(0, matrix.length, step := max(_VALUES // widest, 1)):
            with np.errstate(all="ignore"):  # Rows that are left out hold anything.
                directions = (rows[start : start + step] @ self.whitener.T).T
                tests = t_tests(self.covariance, directions, np.zeros(directions.shape[1]))
                parts.append([tests.errors, tests.intervals(self.alpha)[:, 1]])
        errors, margins = np.hstack(parts)
        return errors, margins

    def of_new_rows(self, margins: np.ndarray, weights: np.ndarray | float) -> np.ndarray:
        """Half the width of prediction intervals, from that of confidence intervals."""
        noise = critical_value(self.covariance.df, self.alpha) * np.sqrt(self.scale / weights)
        return np.hypot(margins, noise)
