"""The five assumptions of a fit, and its most influential rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from math import isnan
from typing import TYPE_CHECKING, Any

from streamreg.errors import StreamregError, listed, suggestion
from streamreg.estimation.collinearity import collinearity
from streamreg.estimation.covariance import Method
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.gram import Gram
from streamreg.postfit.diagnostics import assumptions, verdicts
from streamreg.postfit.diagnostics.residuals import Influence, Residuals
from streamreg.postfit.diagnostics.verdicts import Check
from streamreg.presentation.shown import Shown
from streamreg.presentation.summary import Summary, number, probability

if TYPE_CHECKING:
    import pandas as pd

ROW_ORDER = "rows as they are stored, and files in the order in which they were read"
_ASSUMPTIONS = "linearity", "independence", "equal_variance", "normality", "collinearity"


@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics(Shown):
    linearity: Check
    independence: Check
    equal_variance: Check
    normality: Check
    collinearity: Check
    #: The rows that are highest in Cook's distance and in leverage, or why those are unknown.
    highest: Mapping[str, Sequence[Influence]]
    no_influence: str | None

    @classmethod
    def of(cls, estimate: Estimate, method: Method, gram: Gram, sums: Residuals) -> Diagnostics:
        overlap = None if estimate.first_stages else collinearity(estimate, gram)
        no_influence = None
        if estimate.effects or estimate.first_stages:
            cause = "absorbed effects" if estimate.effects else "instruments"
            no_influence = f"Leverage and Cook's distance are not available with {cause}."
        serial, normal = (
            assumptions.durbin_watson(estimate, sums),
            assumptions.jarque_bera(estimate, sums),
        )
        return cls(
            verdicts.linearity(assumptions.reset(estimate, gram, sums)),
            verdicts.independence(serial, estimate, method, ROW_ORDER),
            verdicts.equal_variance(assumptions.breusch_pagan(estimate, gram, sums), method),
            verdicts.normality(normal, *assumptions.shape(sums), estimate),
            verdicts.collinearity(overlap, estimate),
            sums.highest,
            no_influence,
        )

    @property
    def checks(self) -> dict[str, Check]:
        return {name: getattr(self, name) for name in _ASSUMPTIONS}

    def influential(self, by: str = "cooks_distance") -> pd.DataFrame:
        """The ten rows that are highest in ``"cooks_distance"`` or ``"leverage"``."""
        import pandas as pd

        if self.no_influence:
            raise StreamregError(self.no_influence)
        if by not in self.highest:
            raise StreamregError(f"Rows are not ranked by {by!r}. {suggestion(by, self.highest)}")
        return pd.DataFrame(self.highest[by], columns=Influence._fields)

    def summary(self) -> Summary:
        table = [["", "test", "statistic", "p", "verdict"]]
        notes = []
        for name, check in self.checks.items():
            statistic = "" if isnan(check.statistic) else readable(check.statistic)
            pvalue = "" if isnan(check.pvalue) else probability(check.pvalue)
            table.append([heading(name), check.test, statistic, pvalue, check.status])
            finding = f"{check.finding}. " if check.finding else ""
            notes.append(f"{heading(name)}: {finding}{check.verdict}")
        notes += self.notes
        for measure, label in (("cooks_distance", "Cook's distance"), ("leverage", "leverage")):
            if rows := self.highest[measure][:3]:
                places = (f"row {r.row:,} of {r.file} ({getattr(r, measure):.3g})" for r in rows)
                notes.append(f"Highest {label}: {'; '.join(places)}.")
        return Summary("Diagnostics", table=table, notes=notes)

    @property
    def notes(self) -> list[str]:
        """What the verdicts leave unsaid."""
        notes = [f"Durbin–Watson used {ROW_ORDER}."] if self.independence.details else []
        details = self.collinearity.details
        if details.get("vif"):
            plain, scaled = details["condition_number"], details["scaled_condition_number"]
            notes.append(
                f"The condition number is {readable(plain)}, or {readable(scaled)} with the "
                "columns centred and scaled."
            )
        dropped = list(details.get("explained_by", {}).items())
        for name, terms in dropped[:8]:
            cause = f"is explained by {listed(terms)}" if terms else "is zero in every row"
            notes.append(f"{name!r} {cause}.")
        if len(dropped) > 8:
            notes.append(f"{len(dropped) - 8:,} more coefficients are not estimable.")
        return [*notes, *filter(None, [self.no_influence])]

    def to_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = {name: asdict(check) for name, check in self.checks.items()}
        rows = {by: [row._asdict() for row in rows] for by, rows in self.highest.items()}
        return data | {"influential": None if self.no_influence else rows}


def heading(name: str) -> str:
    return name.replace("_", " ").capitalize()


def readable(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= value < 1e9 else number(value, 4)
