"""The tests of a two-stage fit's instruments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from streamreg.api.statistics import Statistics
from streamreg.errors import Caveat, StreamregError, warn
from streamreg.estimation.covariance import Covariance
from streamreg.estimation.doubts import caveat
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.gram import Gram
from streamreg.estimation.inference import FTest
from streamreg.estimation.instruments import TwoStage
from streamreg.estimation.least_squares import LeastSquares
from streamreg.postfit.covariances.robust import robust_covariance
from streamreg.postfit.iv_tests import ChiSquareTest, overidentification, wu_hausman
from streamreg.presentation.shown import Shown
from streamreg.presentation.summary import Summary, number, probability

if TYPE_CHECKING:
    import pandas as pd

NO_INSTRUMENTS = "The model has no instruments to test. Name them as in 'y ~ x | d ~ z'."
_COLUMNS = "statistic", "df", "df_denom", "pvalue"
_Row = tuple[float, float, float, float]


@dataclass(frozen=True, eq=False, repr=False)
class IVTests(Shown):
    """All follow the fit's covariance."""

    #: Sargan's test or Hansen's J, with `statistic`, `df` and `pvalue`.
    overidentification: ChiSquareTest
    #: With `fvalue`, `df_num`, `df_denom` and `pvalue`.
    wu_hausman: FTest
    #: That of Montiel Olea and Pflueger (2013), or NaN with several endogenous terms.
    effective_f: float
    _first_stages: Mapping[str, FTest]
    _covariance: Covariance
    _weakness: Sequence[str]

    @classmethod
    def of(
        cls, statistics: Statistics, fit: Estimate, covariance: Covariance, gram: Gram
    ) -> IVTests:
        if not isinstance(fit, TwoStage):
            raise StreamregError(NO_INSTRUMENTS)
        method = covariance.method

        def covariance_of(regression: LeastSquares) -> Covariance:
            if not method.is_robust:
                return regression.plain_covariance()
            runner = statistics.reread(f"A test of instruments ({method})")
            return robust_covariance(regression, method, runner)

        tests = cls(
            overidentification(fit, gram, covariance_of),
            wu_hausman(fit, gram, statistics.state, covariance_of),
            fit.effective_f(covariance),
            fit.first_stage_tests(covariance),
            covariance,
            fit.weakness(covariance),
        )
        warn(tests._notes)
        return tests

    @property
    def conditional_f(self) -> dict[str, float]:
        """For each endogenous term, the F statistic of its instruments, given the other terms."""
        return {name: test.fvalue for name, test in self._first_stages.items()}

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self._rows.values(), list(self._rows), _COLUMNS)

    def summary(self) -> Summary:
        table = [["", "statistic", "df", "p"]]
        for name, (statistic, *dfs, pvalue) in self._rows.items():
            shown = ", ".join(f"{df:,}" for df in dfs if not np.isnan(df))
            table.append(
                [name, number(statistic), shown, "" if np.isnan(pvalue) else probability(pvalue)]
            )
        return Summary("Tests of the instruments", table=table, notes=self._notes)

    def to_dict(self) -> dict[str, Any]:
        first, second, *_ = (dict(zip(_COLUMNS, row, strict=True)) for row in self._rows.values())
        del first["df_denom"]
        return {
            "overidentification": {"name": self._name, **first},
            "wu_hausman": second,
            "effective_f": self.effective_f,
            "conditional_f": self.conditional_f,
            "notes": self.notes,
        }

    @property
    def _name(self) -> str:
        return "Hansen's J" if self._covariance.method.is_robust else "Sargan"

    @property
    def _rows(self) -> dict[str, _Row]:
        """An F of the first stage is judged by its size, and so has no p-value."""
        j, f = self.overidentification, self.wu_hausman
        rows: dict[str, _Row] = {
            self._name: (j.statistic, j.df, np.nan, j.pvalue),
            "Wu–Hausman": (f.fvalue, f.df_num, f.df_denom, f.pvalue),
        }
        if len(self._first_stages) == 1:
            rows["Effective F"] = self.effective_f, np.nan, np.nan, np.nan
        kind = "First-stage" if len(self._first_stages) == 1 else "Conditional"
        return rows | {
            f"{kind} F of {name}": (test.fvalue, test.df_num, test.df_denom, np.nan)
            for name, test in self._first_stages.items()
        }

    @property
    def _notes(self) -> list[str]:
        j, f, covariance = self.overidentification, self.wu_hausman, self._covariance
        notes = [
            *covariance.notes,
            f"{self._name}: a small p-value says that the instruments disagree, so that some are "
            "not valid or the effect varies."
            if j.df
            else "There are no more instruments than endogenous terms, so none can be checked.",
            "Wu–Hausman: a small p-value says that least squares is biased, if the instruments "
            "are valid."
            if f.df_num
            else "The first stages leave no residuals, or no rows to spare, for Wu–Hausman.",
        ]
        if j.doubt:
            notes.append(
                caveat(j.doubt, f"the instruments ({self._name})", covariance.method.units)
            )
        elif j.is_corrected:
            notes.append(
                Caveat(
                    f"The sample is small for the model, so the p-value of {self._name} is that of "
                    f"the statistic over the covariance's small-sample factor, {j.correction:.3g}."
                )
            )
        notes += f.caveats("endogeneity (Wu–Hausman)", covariance)
        return list(dict.fromkeys([*notes, *self._weakness]))
