"""The five assumptions of a fit, and its most influential rows."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from streamreg.api.pickling import Versioned
from streamreg.errors import StreamregError, suggestion
from streamreg.postfit.diagnostics.findings import Findings
from streamreg.postfit.diagnostics.residuals import Influence
from streamreg.presentation.diagnostics import summarise_diagnostics
from streamreg.presentation.shown import Shown
from streamreg.presentation.summary import Summary

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics(Shown, Findings, Versioned):
    """Each assumption is an attribute, and `checks` has all five."""

    def influential(self, by: str = "cooks_distance") -> pd.DataFrame:
        """The ten rows that are highest in ``"cooks_distance"`` or ``"leverage"``."""
        import pandas as pd

        if self.no_influence:
            raise StreamregError(self.no_influence)
        if by not in self.highest:
            raise StreamregError(f"Rows are not ranked by {by!r}. {suggestion(by, self.highest)}")
        return pd.DataFrame(self.highest[by], columns=Influence._fields)

    def summary(self) -> Summary:
        return summarise_diagnostics(self)

    def to_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = {name: asdict(check) for name, check in self.checks.items()}
        rows = {by: [row._asdict() for row in rows] for by, rows in self.highest.items()}
        return data | {"influential": None if self.no_influence else rows, "notes": self.notes}
