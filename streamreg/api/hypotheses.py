"""Tests of restrictions, and ANOVA tables. Attributes have statsmodels' names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from streamreg.api.attributes import Forwarded
from streamreg.api.pickling import Versioned
from streamreg.errors import StreamregError, warn
from streamreg.estimation.covariance import Covariance, Method
from streamreg.estimation.doubts import caveats
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.gram import Gram
from streamreg.estimation.inference import FTest, TTests
from streamreg.estimation.least_squares import LeastSquares
from streamreg.estimation.restrictions import Restrictions
from streamreg.presentation.fit import coefficient_table
from streamreg.presentation.shown import Shown
from streamreg.presentation.summary import Summary, number, probability

if TYPE_CHECKING:
    import pandas as pd

    from streamreg.estimation.anova import AnovaTerm


@dataclass(frozen=True, eq=False, repr=False)
class TTestResult(Shown, Versioned):
    """A t test of each restriction on its own. Arrays have an entry for each."""

    restrictions: list[str]
    #: The estimate of each left side, and the test of its distance from the right side.
    effect: np.ndarray
    _gaps: TTests
    df_denom: float
    _notes: Sequence[str]
    _subject: str = ""

    @classmethod
    def of(
        cls, restrictions: Restrictions, estimate: Estimate, covariance: Covariance
    ) -> TTestResult:
        labels, gaps = restrictions.labels, restrictions.t_tests(estimate, covariance)
        warn(notes := covariance.notes + gaps.caveats(labels, covariance))
        return cls(labels, restrictions.values(estimate), gaps, covariance.df, notes)

    @property
    def sd(self) -> np.ndarray:
        return self._gaps.errors

    @property
    def tvalue(self) -> np.ndarray:
        return self._gaps.tvalues

    @property
    def pvalue(self) -> np.ndarray:
        return self._gaps.pvalues

    def conf_int(self, alpha: float = 0.05) -> np.ndarray:
        """Lower and upper limits for each `effect`."""
        return replace(self._gaps, values=self.effect).intervals(alpha)

    def to_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        import pandas as pd

        lower, upper = self.conf_int(alpha).T
        columns = self._columns | {"ci_lower": lower, "ci_upper": upper}
        return pd.DataFrame(columns, self.restrictions)

    def summary(self, alpha: float = 0.05) -> Summary:
        # The limits are those of the effect, while t and p measure its gap.
        effects = replace(self._gaps, values=self.effect)
        tables = (coefficient_table(self.restrictions, t, alpha) for t in (effects, self._gaps))
        table = [[*row[:3], *gap[3:5], *row[5:]] for row, gap in zip(*tables, strict=True)]
        is_normal = self.df_denom == np.inf
        title = "z tests" if is_normal else f"t tests with {self.df_denom:,} degrees of freedom"
        title = f"{self._subject}: {title}" if self._subject else title
        return Summary(title, table=table, notes=self._notes)

    def to_dict(self) -> dict[str, Any]:
        columns = self._columns | {"conf_int": self.conf_int()}
        lists = {name: values.tolist() for name, values in columns.items()}
        return {
            "restrictions": self.restrictions,
            **lists,
            "df_denom": self.df_denom,
            "notes": self.notes,
        }

    @property
    def _columns(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in ("effect", "sd", "tvalue", "pvalue")}


@dataclass(frozen=True, eq=False, repr=False)
class FTestResult(Shown, Versioned):
    """The test that all restrictions hold together."""

    _test: FTest
    #: The test of each alone.
    t_tests: TTestResult
    _caveats: Sequence[str]

    fvalue = Forwarded[float]()
    pvalue = Forwarded[float]()
    df_num = Forwarded[int]()
    df_denom = Forwarded[float]()

    @classmethod
    def of(cls, restrictions: Restrictions, estimate: Estimate, covariance: Covariance) -> Self:
        test = restrictions.f_test(estimate, covariance)
        warn(doubts := test.caveats("the restrictions together", covariance))
        return cls(test, TTestResult.of(restrictions, estimate, covariance), doubts)

    def summary(self) -> Summary:
        each = self.t_tests.summary()
        notes = list(dict.fromkeys([*each.notes, *self._caveats]))
        name = "F" if self._test.law == "F" else "Wald"
        return Summary(f"{name} test: {self._test}", table=each.table, notes=notes)

    def to_dict(self) -> dict[str, Any]:
        names = "fvalue", "pvalue", "df_num", "df_denom", "notes"
        return {name: getattr(self, name) for name in names} | {"t_tests": self.t_tests.to_dict()}

    def _attribute(self, name: str) -> Any:
        return getattr(self._test, name)


class WaldTestResult(FTestResult):
    """The same test, as a χ² with `df_num` degrees of freedom."""

    @property
    def statistic(self) -> float:
        return self._test.chi2

    def to_dict(self) -> dict[str, Any]:
        return {"statistic": self.statistic} | super().to_dict()


@dataclass(frozen=True, eq=False, repr=False)
class Anova(Shown, Versioned):
    typ: int
    terms: Sequence[AnovaTerm]
    ssr: float
    df_resid: int
    method: Method

    @classmethod
    def of(cls, estimate: LeastSquares, covariance: Covariance, gram: Gram, typ: int) -> Anova:
        from streamreg.estimation.anova import analyse  # SciPy's algebra is slow to import.

        if typ not in (1, 2):
            raise StreamregError(f"typ is 1 or 2, not {typ!r}.")
        terms = analyse(estimate, covariance, gram, typ)
        anova = cls(int(typ), terms, estimate.measures.ssr, estimate.df_resid, covariance.method)
        warn(anova._caveats)
        return anova

    def to_frame(self) -> pd.DataFrame:
        """The table, with the columns of statsmodels' ``anova_lm``."""
        import pandas as pd

        names, *columns = zip(*self._rows, strict=True)
        return pd.DataFrame(dict(zip(_COLUMNS, columns, strict=True)), list(names))

    def summary(self) -> Summary:
        table = [["", "df", "sum of squares", "mean square", "F", "p"]]
        for name, df, squares, mean, fvalue, pvalue in self._rows:
            table.append(
                [name, f"{df:,}", *map(number, (squares, mean, fvalue)), probability(pvalue)]
                if df
                else [name, "0", "0", "", "", ""]
            )
        table[-1][-2:] = "", ""
        others = "the terms above it" if self.typ == 1 else "all terms that do not contain it"
        notes = [f"Each term is adjusted for {others}."]
        if self.method.is_robust:
            notes.append(f"F is a Wald test under the fit's covariance: {self.method}.")
        return Summary(
            f"Analysis of variance, type {'I' * self.typ}", table=table, notes=notes + self._caveats
        )

    def to_dict(self) -> dict[str, Any]:
        *rows, (_, *residual) = self._rows
        return {
            "typ": self.typ,
            "terms": {name: dict(zip(_COLUMNS, row, strict=True)) for name, *row in rows},
            "residual": dict(zip(_COLUMNS[:3], residual[:3], strict=True)),
            "notes": self.notes,
        }

    @property
    def _caveats(self) -> list[str]:
        doubts = np.array([line.test.doubt for line in self.terms])
        return caveats([line.term for line in self.terms], doubts, self.method.units)

    @property
    def _rows(self) -> list[tuple[str, int, float, float, float, float]]:
        residual = "Residual", self.ssr, FTest(np.nan, self.df_resid, self.df_resid)
        return [
            (name, f.df_num, squares, squares / (f.df_num or np.nan), f.fvalue, f.pvalue)
            for name, squares, f in [*self.terms, residual]
        ]


_COLUMNS = "df", "sum_sq", "mean_sq", "F", "PR(>F)"
