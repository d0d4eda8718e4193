"""A generalised linear model's coefficients as the factors by which they multiply."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from streamreg.api.pickling import Versioned
from streamreg.design.compatibility import Feature, require_compatible
from streamreg.estimation.inference import TTests
from streamreg.irls.estimate import GLMEstimate
from streamreg.presentation.fit import limit_headings
from streamreg.presentation.shown import Shown
from streamreg.presentation.summary import Summary, number, probability

if TYPE_CHECKING:
    import pandas as pd

_KINDS = {"binomial": "Odds ratios", "poisson": "Rate ratios", "gamma": "Ratios of means"}
_COLUMNS = "ratio", "ci_lower", "ci_upper", "pvalues"


@dataclass(frozen=True, eq=False, repr=False)
class Ratios(Shown, Versioned):
    """The intercept's entry is no ratio, but the odds, rate or mean where all terms are 0."""

    kind: str
    alpha: float
    _names: Sequence[str]
    _table: np.ndarray
    _notes: Sequence[str]

    @classmethod
    def of(cls, estimate: GLMEstimate, tests: TTests, alpha: float, notes: Sequence[str]) -> Self:
        require_compatible(estimate.features, Feature.RATIOS)
        with np.errstate(over="ignore"):
            columns = np.exp(tests.values), np.exp(tests.intervals(alpha)), tests.pvalues
        kind = _KINDS[estimate.family.name]
        return cls(kind, alpha, estimate.names, np.column_stack(columns), notes)

    def to_frame(self) -> pd.DataFrame:
        """Each ratio, its limits, and the p-value of the test that it is 1."""
        import pandas as pd

        return pd.DataFrame(self._table, list(self._names), list(_COLUMNS), copy=True)

    def summary(self) -> Summary:
        table = [["", "ratio", *limit_headings(self.alpha), "p"]]
        for name, (*values, p) in zip(self._names, self._table, strict=True):
            cells = [*map(number, values), probability(p)]
            table.append([name, *(["not estimable", "", "", ""] if np.isnan(values[0]) else cells)])
        return Summary(self.kind, table=table, notes=self._notes)

    def to_dict(self) -> dict[str, Any]:
        columns = (dict(zip(self._names, c, strict=True)) for c in self._table.T.tolist())
        return dict(zip(_COLUMNS, columns, strict=True)) | {"kind": self.kind, "alpha": self.alpha}
