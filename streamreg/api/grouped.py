"""One fit for each group of rows, or for each window of groups."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from streamreg.api.attributes import Forwarded
from streamreg.api.pickling import Versioned
from streamreg.api.statistics import Statistics
from streamreg.design.compatibility import Feature
from streamreg.errors import Caveat, StreamregError, warn
from streamreg.estimation.doubts import Doubt
from streamreg.estimation.groups import STATUSES, GroupFits, Groups, fit_groups, sorted_groups
from streamreg.estimation.inference import TTests
from streamreg.estimation.references import coding_for_groups
from streamreg.estimation.rolling import windows
from streamreg.presentation.grouped import exact_notes, groups_as_dict, summarise_groups
from streamreg.presentation.shown import Shown
from streamreg.presentation.summary import Summary

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class GroupedResult(Shown, Versioned):
    """Attributes are those of `Result`, with a row for each group in ascending order."""

    _statistics: Statistics
    _groups: Groups
    #: The windows in words, if groups have been merged into such.
    _window: str | None = None

    nobs = Forwarded["pd.Series"]("The rows in each group.")
    df_model = Forwarded["pd.Series"]("The estimable coefficients, apart from the constant.")
    df_resid = Forwarded["pd.Series"]("The rows, less the estimable coefficients.")
    ssr = Forwarded["pd.Series"]("The residual sum of squares.")
    scale = Forwarded["pd.Series"]("The estimate of the noise's variance.")
    rsquared = Forwarded["pd.Series"]("R², which is centred if the model spans a constant.")
    rsquared_adj = Forwarded["pd.Series"]("R², adjusted for the degrees of freedom.")

    @property
    def params(self) -> pd.DataFrame:
        """The coefficients, with NaN for those that a group cannot estimate."""
        return self._labelled(self._tests.values)

    @property
    def bse(self) -> pd.DataFrame:
        """The standard errors."""
        return self._labelled(self._tests.errors)

    @property
    def tvalues(self) -> pd.DataFrame:
        """The t statistics."""
        return self._labelled(self._tests.tvalues)

    @property
    def pvalues(self) -> pd.DataFrame:
        """The two-sided p-values."""
        return self._labelled(self._tests.pvalues)

    @property
    def status(self) -> pd.Series:
        """One of "ok", "partly estimable", "too few rows" and "incomplete window"."""
        import pandas as pd

        return self._labelled(pd.Categorical.from_codes(self._fits.status, STATUSES))

    def to_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The tidy table: a row for each group and term, indexed by both."""
        import pandas as pd

        t, terms = self._tests, len(self._groups.names)
        lower, upper = np.moveaxis(t.intervals(alpha), -1, 0)
        by_term = {"params": t.values, "bse": t.errors, "tvalues": t.tvalues, "pvalues": t.pvalues}
        by_term |= {"ci_lower": lower, "ci_upper": upper}
        columns = {name: values.ravel() for name, values in by_term.items()}
        for name in ("nobs", "rsquared", "status"):
            columns[name] = getattr(self, name).array.repeat(terms)
        keys = self._groups.keys
        index = pd.MultiIndex(
            [*(key.values for key in keys), self._groups.names],
            [*(key.codes.repeat(terms) for key in keys), np.tile(np.arange(terms), len(self))],
            names=[*(key.name for key in keys), "term"],
        )
        return pd.DataFrame(columns, index)

    def rolling(self, n: int) -> GroupedResult:
        """The fit to each group together with the `n` - 1 groups before it.

        Windows run along the last column of `by`, within each combination of the others. They
        count the groups that have rows, so a day without any does not shorten them.
        """
        return self._windows(checked_length(n), f"rolling over {n}")

    def expanding(self) -> GroupedResult:
        """Like `rolling`, with all the groups before each."""
        return self._windows(None, "expanding")

    def summary(self) -> Summary:
        """The first and last groups as a table."""
        return summarise_groups(self._groups, self._fits, self._statistics.state, self._window)

    def to_dict(self) -> dict[str, Any]:
        """The attributes by name, as lists with an entry for each of "groups"."""
        data = groups_as_dict(
            self._groups, self._fits, self._tests, self._statistics.state, self._window
        )
        return data | {"notes": self.notes}

    def __len__(self) -> int:
        return len(self._groups.nobs)

    def _attribute(self, name: str) -> pd.Series:
        return self._labelled(getattr(self._fits, name))

    def _windows(self, length: int | None, description: str) -> GroupedResult:
        if self._window:
            raise StreamregError("These are windows already. Take new ones from the fit by group.")
        return GroupedResult(self._statistics, windows(self._groups, length), description)

    @cached_property
    def _fits(self) -> GroupFits:
        fits = fit_groups(self._groups)
        warn([*map(Caveat, self._groups.coding.caveats), *exact_notes(fits)])
        return fits

    @property
    def _tests(self) -> TTests:
        fits = self._fits
        doubts = np.where(fits.is_exact, Doubt.EXACT, Doubt.NONE)
        return TTests(fits.params, fits.bse, fits.df_resid[:, None], doubts[:, None])

    @cached_property
    def _index(self) -> pd.Index:
        import pandas as pd

        names, values, codes = zip(*self._groups.keys, strict=True)
        if len(names) == 1:  # The groups are then that key's values, in their order.
            return pd.Index(values[0], name=names[0])
        return pd.MultiIndex(values, codes, names=names)

    def _labelled(self, values: Any) -> Any:
        import pandas as pd

        if values.ndim == 1:
            return pd.Series(values, self._index, copy=True)
        return pd.DataFrame(values, self._index, self._groups.names, copy=True)


def checked_length(n: object) -> int:
    if not isinstance(n, Integral) or int(n) < 1:
        raise StreamregError(f"A window spans a whole number of groups, from 1 up, not {n!r}.")
    return int(n)


def grouped_result(statistics: Statistics) -> GroupedResult:
    if not statistics.design.definition.by:
        raise StreamregError("The model has no groups. Define it with by, naming their columns.")
    statistics.require(Feature.GROUPS)
    statistics = statistics.standardised()
    return GroupedResult(
        statistics,
        sorted_groups(coding_for_groups(statistics.design, statistics.state), statistics.state),
    )
