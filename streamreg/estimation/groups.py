"""Least squares in every group at once. Each array here has one entry, or one row, per group."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from streamreg.design.coding import Coding, require_rows
from streamreg.design.design import Design
from streamreg.design.levels import label_values, level_order
from streamreg.design.terms import Variable
from streamreg.estimation.elimination import Elimination, eliminate
from streamreg.estimation.gram import Gram, gram_of
from streamreg.estimation.measures import FitMeasures
from streamreg.statistics.labels import Index
from streamreg.statistics.moments import Moments
from streamreg.statistics.state import State

#: What became of a group. `GroupFits.status` holds places in this list.
STATUSES = ("ok", "partly estimable", "too few rows", "incomplete window")

#: How many cross products are solved together, so that the intermediate arrays stay in cache.
_CHUNK = 1 << 16


class GroupKey(NamedTuple):
    """One column of `by`, or the fold."""

    name: str
    #: Its distinct values in ascending order, and each group's place among them.
    values: list[Any]
    codes: np.ndarray


@dataclass(frozen=True, eq=False)
class Groups:
    """The statistics of each group, in ascending order of their keys."""

    coding: Coding
    keys: tuple[GroupKey, ...]
    gram: Gram
    nobs: np.ndarray
    #: False for a window that spans fewer groups than it should.
    complete: np.ndarray

    @property
    def names(self) -> list[str]:
        return self.coding.names(self.coding.having("regressor"))


class GroupFits(NamedTuple):
    """Under statsmodels' names. A group that has no fit has NaN, apart from its counts."""

    params: np.ndarray
    bse: np.ndarray
    nobs: np.ndarray
    df_model: np.ndarray
    df_resid: np.ndarray
    ssr: np.ndarray
    scale: np.ndarray
    rsquared: np.ndarray
    rsquared_adj: np.ndarray
    status: np.ndarray
    #: Whether the residuals are only rounding, so that there are no tests.
    is_exact: np.ndarray


def sorted_groups(coding: Coding, state: State) -> Groups:
    moments = require_rows(state).about(coding.placement.origin)
    keys = [_key(coding, moments, variable, state) for variable in coding.design.groups]
    order = np.lexsort([key.codes for key in reversed(keys)])
    gram = gram_of(coding, replace(state, moments=moments))
    return Groups(
        coding,
        tuple(key._replace(codes=key.codes[order]) for key in keys),
        gram if (np.diff(order) > 0).all() else gram[order],  # The copy would be large.
        np.rint(count_rows(coding.design, moments)[order]).astype(np.int64),
        np.ones(len(order), bool),
    )


def _key(coding: Coding, moments: Moments, variable: Variable, state: State) -> GroupKey:
    design, grouped = coding.design, coding.placement.grouped
    factor = design.factor(variable)
    levels = coding.levels[factor]
    codes = Index(levels).find(moments.tables[grouped].cells[grouped.index(factor)])
    values = label_values(design, variable, levels, state.rounding)
    is_column = variable.expression.operation == "column"
    if is_column and (order := level_order(design.kind(variable), values)) is not None:
        values, codes = [values[at] for at in order], np.argsort(order)[codes]
    return GroupKey(variable.name, values, codes)


def count_rows(design: Design, moments: Moments) -> np.ndarray:
    """The rows in each group, to within rounding. Under decay each counts by its weight."""
    grouped = design.key(design.groups)
    sums = moments.tables[grouped].sums
    counts = sums[:, 0, 0]
    if design.unweighting is not None:
        column = design.numbers[design.unweighting]
        shifted = sums[:, moments.layout.locate(grouped, 0, column), 0]
        counts = shifted + moments.origin[column] * counts
    return counts


def fit_groups(groups: Groups) -> GroupFits:
    step = max(_CHUNK // len(groups.coding.columns) ** 2, 1)
    chunks = (slice(start, start + step) for start in range(0, len(groups.gram), step))
    parts = [
        _fit(groups.coding, groups.gram[c], groups.nobs[c], groups.complete[c]) for c in chunks
    ]
    return GroupFits(*map(np.concatenate, zip(*parts, strict=True)))


def _fit(coding: Coding, gram: Gram, nobs: np.ndarray, complete: np.ndarray) -> GroupFits:
    response = count = len(coding.having("regressor"))  # The response follows the regressors.
    solved = eliminate(gram, count)
    kept, has_constant = solved.independent[:, :count], ~solved.independent[:, -1]
    measures = FitMeasures.of(
        gram, response, solved.remainders[:, :, response], has_constant, nobs, kept.sum(axis=1)
    )
    fitted = complete & (measures.df_resid > 0)
    known = fitted[:, None] & kept & ~_confounded(coding, solved)
    ssr, ess = np.where(fitted, [measures.ssr, measures.ess], np.nan)
    measures = replace(measures, ssr=ssr, ess=ess)
    root = solved.scales[:, :, None] * solved.unshifted[:, :count, :count]
    variances = measures.scale[:, None] * np.einsum("gij,gij->gj", root, root)
    return GroupFits(
        params=np.where(known, 0.0 - solved.unshifted[:, response, :count], np.nan),
        bse=np.where(known, np.sqrt(variances), np.nan),
        nobs=nobs,
        df_model=measures.rank - has_constant,
        df_resid=measures.df_resid,
        ssr=ssr,
        scale=measures.scale,
        rsquared=measures.rsquared,
        rsquared_adj=measures.rsquared_adj,
        status=np.select([~complete, ~fitted, ~known.all(axis=1)], [3, 2, 1]),
        is_exact=fitted & solved.is_exact(response),
    )


def _confounded(coding: Coding, solved: Elimination) -> np.ndarray:
    """The coefficients that a group's levels leave without their meaning.

    Where the reference level is absent, the other levels add up to the intercept. Dropping the last
    would make it the reference, while the names of the rest still promise the old one. So whatever
    makes up a dropped level's column, over the same numeric column, is given up with it.
    """
    columns = coding.columns[: solved.pivots]
    dropped = ~solved.independent[:, : solved.pivots] & np.array(
        [bool(c.cell) for c in columns], bool
    )
    dropped[:, list(coding.baselines)] = False  # The rest are meant to be measured from these.
    if not dropped.any():
        return dropped
    numerics = np.array([column.numeric for column in columns])
    # Indicators add up with weights such as 1 and -1, so anything tiny is rounding.
    involved = np.abs(solved.unshifted[:, : solved.pivots, : solved.pivots]) > 1e-6
    return (dropped[:, :, None] & involved & (numerics[:, None] == numerics)).any(axis=1)
