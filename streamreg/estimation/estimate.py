"""What every estimator gives. Predictions need `Coefficients`, and tests an `Estimate`.

An estimator is a subclass of one of them, which says through the methods here what is particular
to it. Summaries, tests, robust covariances and predictions ask only those. ANOVA and diagnostics
are for least squares.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamreg.design.coding import Coding
from streamreg.design.compatibility import Feature, named
from streamreg.design.design import Design
from streamreg.design.rows import Rows, select_rows
from streamreg.design.terms import Term
from streamreg.errors import Caveat, listed
from streamreg.estimation.covariance import Covariance
from streamreg.estimation.effects import Effects
from streamreg.estimation.inference import FTest, TTests, t_tests, wald_test
from streamreg.sources.base import Batch

#: The share of the largest variance below which another is lost in rounding, with a wide margin.
VARIANCE_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class Coefficients:
    """Vectors over "the matrix" weigh the columns of `coding`, less their shifts and effects."""

    coding: Coding
    #: The columns of the response and of the coefficients.
    response: int
    columns: np.ndarray
    #: The coefficients, with NaN for those that are not estimable.
    params: np.ndarray
    #: The vector over the matrix that gives a row's residual.
    residual: np.ndarray
    #: For each coefficient that is not estimable, a vector over the matrix that is 0 in the data.
    aliases: np.ndarray
    effects: Effects

    @property
    def names(self) -> list[str]:
        return self.coding.names(self.columns)

    @property
    def response_name(self) -> str:
        return self.coding.columns[self.response].name

    @property
    def estimable(self) -> np.ndarray:
        return ~np.isnan(self.params)

    @property
    def not_estimable(self) -> list[str]:
        return self.coding.names(self.columns[~self.estimable])

    @property
    def relations(self) -> dict[str, np.ndarray]:
        """The `aliases`, each under the name of the column that it leaves out."""
        return dict(zip(self.not_estimable, self.aliases, strict=True))

    @property
    def terms(self) -> dict[Term, np.ndarray]:
        """Each term, in order, with the mask of its coefficients."""
        numbers: dict[Term, int] = {}
        terms = [self.coding.columns[column].term for column in self.columns]
        places = np.array([numbers.setdefault(term, len(numbers)) for term in terms])
        return {term: places == number for term, number in numbers.items()}

    @property
    def features(self) -> dict[Feature, str]:
        """What rules out some uses of the fit."""
        has = {
            Feature.EFFECTS: self.effects.terms,
            Feature.SLOPES: self.effects.slopes,
            Feature.DECAY: self.coding.design.decays,
        }
        return named(*filter(has.get, has))


@dataclass(frozen=True, eq=False)
class Estimate(Coefficients, ABC):
    """Coefficients with the bread of their covariance."""

    #: A (rank, coefficients) array. ``root.T @ root`` is the inverse of AᵀWA.
    root: np.ndarray
    #: A (rank, matrix) array that gives a row's coordinates in the orthonormal basis of `root`.
    whitener: np.ndarray
    #: The coefficients that would give 1 in every row, if there are such.
    constant: np.ndarray | None
    nobs: int
    #: The rows that were left out for a missing value.
    incomplete: int

    @property
    @abstractmethod
    def estimator(self) -> str:
        """Its name in a summary."""

    @property
    @abstractmethod
    def scale(self) -> float:
        """The variance of the noise in a row of weight 1."""

    @property
    @abstractmethod
    def goodness_of_fit(self) -> dict[str, float]:
        """Its measures of fit, under the names of a result's attributes."""

    @abstractmethod
    def has_residual_squares(self, ssr: float) -> bool:
        """Whether a pass that found this weighted sum of squared residuals saw the fit's rows."""

    @abstractmethod
    def plain_covariance(self) -> Covariance:
        """The covariance that the model itself implies, which needs no second pass."""

    def rows(self, design: Design, batch: Batch, expect_nan: bool = True) -> Rows:
        """The rows of the least-squares problem that it solves, for a design like its own."""
        return select_rows(design, batch, expect_nan)

    def vetted(self, covariance: Covariance) -> Covariance:
        """A covariance of this estimate, told which of its variances are only rounding."""
        return replace(
            covariance, floor=VARIANCE_ROUNDING * float(np.abs(covariance.core).max(initial=0))
        )

    @property
    def auxiliary(self) -> tuple[Estimate, ...]:
        """Regressions over the same matrix, whose covariances `notes` and `extras` need too."""
        return ()

    def extras(self, covariance: Covariance) -> dict[str, Any]:
        """The attributes of a result that only some fits have."""
        return {}

    def notes(self, covariance: Covariance) -> list[str]:
        """What a reader of the coefficients should know."""
        notes = [*covariance.notes, *self.coding.design.learned.notes]
        if self.is_partial:
            notes.append(
                "Fitted to the same rows as the whole model: those that have all its columns."
            )
        lost = self.columns[~self.estimable]
        absorbed = self.effects.absorbed(lost)
        notes += self.effects.notes(lost)
        if collinear := [name for name in self.not_estimable if name not in absorbed]:
            notes.append(
                "Not estimable, being constant or collinear with earlier terms: "
                f"{listed(collinear)}."
            )
        return [*notes, *map(Caveat, self.coding.caveats)]

    @property
    def is_partial(self) -> bool:
        """Whether it is a sub-model, or the fit of one of several responses."""
        return self.coding.is_partial or len(self.coding.having("response")) > 1

    @property
    def has_constant(self) -> bool:
        return self.constant is not None or bool(self.effects)

    @property
    def rank(self) -> int:
        """The number of estimable coefficients and absorbed effects."""
        return len(self.root) + self.effects.rank

    @property
    def df_model(self) -> int:
        return len(self.root) - (self.constant is not None)

    @property
    def df_resid(self) -> int:
        return self.nobs - self.rank

    def covariance_matrix(self, covariance: Covariance) -> np.ndarray:
        """The covariance of the coefficients, with NaN for those that have no standard error."""
        matrix, known = covariance.between(self.root), ~np.isnan(self.t_tests(covariance).errors)
        return np.where(known & known[:, None], (matrix + matrix.T) / 2, np.nan)

    def t_tests(self, covariance: Covariance) -> TTests:
        return t_tests(covariance, self.root, self.params)

    def overall_test(self, covariance: Covariance) -> FTest:
        """Test that the terms explain nothing beyond a constant or the absorbed effects."""
        kept, restrictions = self.estimable, np.eye(len(self.root))
        if self.constant is not None:
            # All that is left when the coefficients may move along those that make the constant.
            constant = self.constant[kept]
            pivot = np.abs(constant).argmax()
            restrictions[:, pivot] -= constant / constant[pivot]
            restrictions = np.delete(restrictions, pivot, axis=0)
        directions = self.root[:, kept] @ restrictions.T
        return wald_test(covariance, directions, restrictions @ self.params[kept])
