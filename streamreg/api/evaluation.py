"""A fit's error on other rows."""

from dataclasses import asdict, dataclass
from math import nan, sqrt
from typing import Any

from streamreg.api.pickling import Versioned
from streamreg.design.definition import Definition
from streamreg.errors import Caveat, StreamregError, warn
from streamreg.postfit.predictions.evaluation import ErrorSums
from streamreg.presentation.fit import row_notes
from streamreg.presentation.shown import Shown
from streamreg.presentation.summary import Summary, number
from streamreg.statistics.state import State


@dataclass(frozen=True, repr=False)
class Evaluation(Shown, Versioned):
    """Errors are observed less predicted values. Their means are weighted if the fit was."""

    nobs: int
    n_missing: int
    #: The rows in absorbed levels that the fit left out. They have no prediction, and do not count.
    n_unpredicted: int
    mse: float
    rmse: float
    mae: float
    mean_error: float
    #: Against the mean of these rows, so it is negative if that mean predicts them better.
    rsquared: float
    definition: Definition

    @classmethod
    def of(cls, errors: ErrorSums, definition: Definition) -> Evaluation:
        if not errors.nobs:
            chosen = f"pass the filter {definition.filter!r} and " if definition.filter else ""
            raise StreamregError(
                f"The data has no usable rows: none {chosen}have every column of the model. "
                "Give other data, or another filter."
            )
        mse, mae, mean = (
            s / errors.weight for s in (errors.squares, errors.absolute, errors.total)
        )
        rsquared = 1 - errors.squares / errors.centered_tss if errors.centered_tss else nan
        warn(_caveats(errors.unpredicted))
        return cls(
            errors.nobs,
            errors.incomplete,
            errors.unpredicted,
            mse,
            sqrt(mse),
            mae,
            mean,
            rsquared,
            definition,
        )

    def summary(self) -> Summary:
        facts = [
            ("Rows", f"{self.nobs:,}"),
            ("Rows with a missing value", f"{self.n_missing:,}"),
            *self._scores,
            ("Root mean squared error", number(self.rmse)),
            ("Mean absolute error", number(self.mae)),
            ("Mean error", number(self.mean_error)),
        ]
        return Summary(
            "Error of predictions",
            facts,
            notes=[*_caveats(self.n_unpredicted), *row_notes(self.definition, State())],
        )

    def to_dict(self) -> dict[str, Any]:
        measures = {name: value for name, value in asdict(self).items() if name != "definition"}
        return measures | {"filter": self.definition.filter}

    @property
    def _scores(self) -> list[tuple[str, str]]:
        return [("R²", number(self.rsquared))]


@dataclass(frozen=True, repr=False)
class GLMEvaluation(Evaluation):
    """Errors are those of the predicted means, so for 0 and 1 `mse` is the Brier score."""

    deviance: float
    #: Per row, or per unit of weight. For 0 and 1 it is twice the log loss.
    mean_deviance: float
    #: One less the deviance over that of these rows' own mean, with no offset: scikit-learn's D².
    deviance_explained: float

    @classmethod
    def of(cls, errors: ErrorSums, definition: Definition) -> GLMEvaluation:
        plain, deviance = Evaluation.of(errors, definition), errors.deviance
        return cls(
            **vars(plain),
            deviance=deviance,
            mean_deviance=deviance / errors.weight,
            deviance_explained=1 - deviance / errors.null_deviance if errors.null_deviance else nan,
        )

    @property
    def _scores(self) -> list[tuple[str, str]]:
        return [
            ("Deviance", number(self.deviance, 10)),
            ("Mean deviance", number(self.mean_deviance)),
            ("Deviance explained", number(self.deviance_explained)),
        ]


def _caveats(unpredicted: int) -> list[Caveat]:
    text = f"Not counted, as the fit left out their absorbed levels: {unpredicted:,} of the rows."
    return [Caveat(text)] if unpredicted else []
