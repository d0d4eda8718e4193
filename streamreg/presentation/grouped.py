"""Fits by group as a summary, and as plain data."""

from typing import Any

import numpy as np

from streamreg.errors import Caveat
from streamreg.estimation.groups import STATUSES, GroupFits, GroupKey, Groups
from streamreg.estimation.inference import TTests
from streamreg.presentation.fit import row_notes
from streamreg.presentation.summary import Summary, number
from streamreg.statistics.state import State

#: A longer summary shows this many groups from each end.
_ENDS = 25
_MEASURES = ("nobs", "df_model", "df_resid", "ssr", "scale", "rsquared", "rsquared_adj")


def summarise_groups(groups: Groups, fits: GroupFits, state: State, window: str | None) -> Summary:
    definition, size = groups.coding.design.definition, len(fits.nobs)
    counts = zip(STATUSES[1:], np.bincount(fits.status, minlength=len(STATUSES))[1:], strict=True)
    facts = [("Groups", f"{size:,}"), ("Rows", f"{state.nobs:,}")]
    facts += [(status.capitalize(), f"{count:,}") for status, count in counts if count]

    def row(group: int) -> list[str]:
        pairs = zip(fits.params[group], fits.bse[group], strict=True)
        return [
            ", ".join(str(key.values[key.codes[group]]) for key in groups.keys),
            f"{fits.nobs[group]:,}",
            *("" if np.isnan(b) else f"{number(b)} ({number(error, 3)})" for b, error in pairs),
            "" if np.isnan(fits.ssr[group]) else number(fits.rsquared[group], 4),
            STATUSES[fits.status[group]],
        ]

    heading = [", ".join(definition.by), "rows", *groups.names, "R²", "status"]
    notes = ["Standard errors, in brackets: nonrobust.", *map(Caveat, groups.coding.caveats)]
    notes += groups.coding.design.learned.notes
    if size > 2 * _ENDS:
        ends = map(row, range(_ENDS)), map(row, range(size - _ENDS, size))
        rows = [*ends[0], ["...", *[""] * (len(heading) - 1)], *ends[1]]
        notes.append(f"{size - 2 * _ENDS:,} groups are not shown. to_frame() and --json give all.")
    else:
        rows = list(map(row, range(size)))
    if window:
        notes.append(
            f"Windows along {definition.by[-1]}: {window}. Each is named by its last group."
        )
    if (fits.status == STATUSES.index("partly estimable")).any():
        notes.append(
            "A blank coefficient is not estimable in its group: the term is constant or collinear "
            "there, or the group lacks its level or the reference level."
        )
    title = f"Least squares by {', '.join(definition.by)}: {definition.formula}"
    return Summary(
        title, facts, [heading, *rows], notes + exact_notes(fits) + row_notes(definition, state)
    )


def exact_notes(fits: GroupFits) -> list[str]:
    exact = Caveat(
        f"The fit is exact in {fits.is_exact.sum():,} of the groups: its residuals are only the "
        "rounding of the stored values. So those have no tests or intervals."
    )
    return [exact] if fits.is_exact.any() else []


def groups_as_dict(
    groups: Groups, fits: GroupFits, tests: TTests, state: State, window: str | None
) -> dict[str, Any]:
    """The attributes of a result by name, each as lists with an entry for every group."""

    def named(values: np.ndarray) -> dict[str, Any]:
        return dict(zip(groups.names, values.T.tolist(), strict=True))

    return {
        "formula": groups.coding.design.definition.formula,
        "window": window,
        "groups": {key.name: _plain_labels(key) for key in groups.keys},
        "status": np.array(STATUSES, object)[fits.status].tolist(),
        "params": named(tests.values),
        "bse": named(tests.errors),
        "tvalues": named(tests.tvalues),
        "pvalues": named(tests.pvalues),
        **{name: getattr(fits, name).tolist() for name in _MEASURES},
        "n_missing": state.incomplete,
        "missing": dict(sorted(state.missing.items())),
    }


def _plain_labels(key: GroupKey) -> list[Any]:
    """Each group's label, with dates and times as text."""
    is_plain = isinstance(key.values[0], int | float | str)
    return np.array(key.values if is_plain else list(map(str, key.values)), object)[
        key.codes
    ].tolist()
