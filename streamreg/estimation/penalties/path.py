"""Penalised fits along a path of alphas, and the choice among them by cross-validation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamreg.design.coding import Coding
from streamreg.design.design import Design
from streamreg.errors import StreamregError
from streamreg.estimation.effects import Effects
from streamreg.estimation.estimate import Coefficients
from streamreg.estimation.gram import Gram, gram_of
from streamreg.estimation.groups import sorted_groups
from streamreg.estimation.penalties.penalty import Penalty, Problem, penalised_coding
from streamreg.statistics.state import State


@dataclass(frozen=True, eq=False)
class Path:
    coding: Coding
    #: All the rows.
    problem: Problem
    penalty: Penalty
    #: In descending order, each with a row of coefficients of the shifted columns.
    alphas: np.ndarray
    shifted: np.ndarray
    #: For each fold's label, its mean squared error at each alpha under the fit to the others.
    errors: dict[Any, np.ndarray]

    @property
    def names(self) -> list[str]:
        return self.coding.names(self.coding.having("regressor"))

    @property
    def params(self) -> np.ndarray:
        return self.problem.unshifted(self.shifted)

    @property
    def mean_errors(self) -> np.ndarray:
        """Every fold counts the same, as in scikit-learn."""
        return np.mean(list(self.errors.values()), axis=0)

    @property
    def chosen(self) -> int | None:
        """The place of the only alpha or of the best. A path without folds has no best."""
        if self.errors:
            means, by_fold = self.mean_errors, np.array(list(self.errors.values()))
            best = int(means.argmin())
            if self.penalty.rule == "min":
                return best
            error = by_fold[:, best].std(ddof=1) / np.sqrt(len(by_fold))
            return int((means <= means[best] + error).argmax())
        return 0 if len(self.alphas) == 1 else None

    @property
    def ssr(self) -> np.ndarray:
        return self.problem.squares(self.shifted)

    @property
    def rsquared(self) -> np.ndarray:
        """Centred if there is an intercept."""
        total = np.square(self.problem.centred[:, -1]).sum()
        return 1 - self.ssr / (total or np.nan)

    def coefficients(self, at: int) -> Coefficients:
        """One of the fits. A penalty determines every coefficient, so it has no aliases."""
        coding, size = self.coding, len(self.coding.columns)
        columns, (response,) = coding.having("regressor"), coding.having("response")
        residual = np.zeros(size)
        residual[columns], residual[response] = -self.shifted[at], 1.0
        aliases = np.empty((0, size))
        return Coefficients(
            coding, int(response), columns, self.params[at], residual, aliases, Effects(coding)
        )


def fit_path(design: Design, state: State, penalty: Penalty, alphas: np.ndarray | int) -> Path:
    """The fits at some alphas, or at that many. If the state has folds, they are validated."""
    coding = penalised_coding(design, state)
    labels: list[Any] = []
    if design.groups:
        _check_folds(coding)
        folds = sorted_groups(coding, state)
        gram, labels = folds.gram, folds.keys[0].values
    else:
        gram = gram_of(coding, state)

    def problem(part: Gram) -> Problem:
        return Problem.of(coding, part.pooled(), coding.having("response")[0])

    whole = problem(gram)
    grid = whole.grid(penalty, alphas, state.nobs) if isinstance(alphas, int) else alphas

    def error(fold: int) -> np.ndarray:
        is_test = np.arange(len(gram)) == fold
        training, test = problem(gram[~is_test]), problem(gram[is_test])
        return test.squares(training.solve(penalty, grid)) / test.weight

    errors = {label: error(fold) for fold, label in enumerate(labels)}
    return Path(coding, whole, penalty, grid, whole.solve(penalty, grid), errors)


def _check_folds(coding: Coding) -> None:
    folds, count = coding.design.definition.folds, len(coding.levels[coding.placement.grouped[0]])
    if count < 2:
        remedy = (
            f"Number them in column {folds!r}."
            if isinstance(folds, str)
            else "Rows are dealt by their number within each file, so name a column of folds."
        )
        raise StreamregError(f"Cross-validation needs two folds, but the rows are in one. {remedy}")
