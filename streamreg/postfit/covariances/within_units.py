"""Newey–West within each unit of a panel, with lags that count periods.

A row matters only to rows of its unit within L periods. So it is held until all of its unit, or all
of those periods, have been seen, which a count made beforehand tells. That is exact in any order,
and holds few rows if they come in order of unit or of time.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Self

import numpy as np

from streamreg.design.design import Design
from streamreg.design.expression import column
from streamreg.errors import StreamregError, changed_data
from streamreg.estimation.covariance import Covariance, Method
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.support import Support
from streamreg.passes import Runner
from streamreg.postfit.covariances.bartlett import bartlett_meat
from streamreg.postfit.covariances.clusters import index_of, spelled
from streamreg.postfit.covariances.heavy_rows import HeavyRows, window_step, window_support
from streamreg.postfit.covariances.periods import (
    in_time_order,
    panel_covariance,
    period_correction,
    time_labels,
)
from streamreg.postfit.covariances.scores import Meat, Reread, Scores, add_meat, stacked
from streamreg.sources.base import Batch, Request
from streamreg.statistics.labels import Index
from streamreg.statistics.totals import Totals

#: The values that a task may hold beyond what rows in order of unit or of time would need.
_SPARE_VALUES = 1 << 24


@dataclass(frozen=True, eq=False)
class Census:
    """The units and periods of a fit's rows, and how many rows each has."""

    design: Design
    units: Index
    periods: Index
    by_unit: np.ndarray
    by_period: np.ndarray

    @classmethod
    def take(cls, runner: Runner, design: Design, method: Method, estimate: Estimate) -> Self:
        units, times = runner.run(_CountRows(design, estimate, str(method.unit), str(method.time)))
        (index, places), (periods, order) = index_of(units.cells[0]), in_time_order(times.cells[0])
        return cls(design, index, periods, units.sums[np.argsort(places), 0], times.sums[order, 0])


@dataclass(frozen=True)
class _CountRows:
    design: Design
    estimate: Estimate
    unit: str
    time: str
    bulky = True

    @property
    def request(self) -> Request:
        return self.design.request

    def scan(self, batches: Iterable[Batch]) -> list[Totals]:
        totals = [Totals(1, 1), Totals(1, 1)]
        for batch in batches:
            if (rows := self.estimate.rows(self.design, batch)).kept.size:
                labels = rows.labels(column(self.unit)), time_labels(rows, self.time)
                for total, keys in zip(totals, labels, strict=True):
                    total.add(total.place([keys], rows.kept), np.ones((rows.kept.size, 1)))
        return totals

    def merge(self, parts: Sequence[list[Totals]]) -> list[Totals]:
        return [Totals.merged(totals) for totals in zip(*parts, strict=True)]


@dataclass
class UnitSums:
    method: Method
    #: That of all pairs of rows of which at least one is no longer held.
    meat: Meat
    heavy: HeavyRows
    #: How many rows of each unit and period are yet to come.
    by_unit: np.ndarray
    by_period: np.ndarray
    census: Census
    #: The rows that are held, in pieces. Their positions put units out of each other's reach.
    positions: list[np.ndarray] = field(default_factory=list)
    scores: list[Any] = field(default_factory=list)

    @classmethod
    def empty(cls, census: Census, estimate: Estimate, method: Method) -> Self:
        size = estimate.effects.placement.size
        heavy = HeavyRows(np.empty(0, np.int64), np.empty((0, len(estimate.root))))
        counts = census.by_unit.copy(), census.by_period.copy()
        return cls(method, np.zeros((2, size, size)), heavy, *counts, census)

    @property
    def _stride(self) -> int:
        """The distance between units, which no window spans even if it is rounded to steps."""
        length = self.method.lags + 1
        return (len(self.by_period) + 2 * length) // window_step(length) * window_step(length)

    def add(self, scores: Scores) -> None:
        rows, census = scores.rows, self.census
        units = census.units.find(rows.labels(column(str(self.method.unit))))
        periods = census.periods.find(time_labels(rows, str(self.method.time)))
        for left, found in (self.by_unit, units), (self.by_period, periods):
            np.subtract.at(left, rows.kept.take(found), 1.0)
        positions = units * np.int64(self._stride) + periods
        heavy = HeavyRows.at(positions, scores, self.method.lags + 1)
        if len(heavy.rows):
            self.heavy = HeavyRows.joined([self.heavy, heavy])
        self.positions.append(rows.kept.take(positions))
        self.scores.append(scores.kept())
        # Waiting for as many new rows as old ones keeps the work linear.
        held, *new = map(len, self.positions)
        if sum(new) >= max(held, len(self.by_period)):
            self._release()

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        first, *others = parts
        census = first.census
        total = cls(
            first.method,
            reduce(add_meat, (part.meat for part in parts)),
            HeavyRows.joined([part.heavy for part in parts]),
            first.by_unit + sum(part.by_unit - census.by_unit for part in others),
            first.by_period + sum(part.by_period - census.by_period for part in others),
            census,
            [piece for part in parts for piece in part.positions],
            [piece for part in parts for piece in part.scores],
        )
        total._release()
        return total

    def covariance(self, estimate: Estimate) -> Covariance:
        total = self.merged([self])
        if any(map(len, total.positions)):
            raise changed_data()
        return panel_covariance(estimate, self.method, total.meat, len(self.by_period))

    def support(self, estimate: Estimate, reread: Reread) -> list[Support]:
        periods, rank = len(self.by_period), len(estimate.root)
        correction = period_correction(self.method, periods, estimate.nobs, rank)
        # However short a unit is, it is independent of the others.
        length = self.method.lags + 1
        count = np.maximum(self.census.by_unit, length * 2 / 3).sum()
        support = window_support(self.heavy, length, correction, count, self._stride)
        effects, unit = estimate.effects, str(self.method.unit)
        if not any(
            effect.size == len(self.by_unit) and effects.is_nested(at, unit)
            for at, effect in enumerate(effects.terms)
        ):
            return [support]
        # What the units' effects hide is known, and so their part of the correction counts too.
        more = (estimate.nobs - rank) / (estimate.nobs - rank - len(self.by_unit))
        shares, rest_share = more * support.shares, more * correction * support.rest_share
        absorbed = more * correction * self._hidden_by_unit_effects()
        return [replace(support, shares=shares, rest_share=rest_share, absorbed=absorbed)]

    def _hidden_by_unit_effects(self) -> np.ndarray:
        """The share of the variance that is lost as a unit's n residuals add up to zero.

        That takes 1 / n from each pair of them. Rows that are not heavy count as unrelated.
        """
        order, counts = np.argsort(self.heavy.positions), self.census.by_unit
        positions, rows = self.heavy.positions[order], self.heavy.rows[order]
        rest = (np.eye(rows.shape[1]) - rows.T @ rows) / counts.mean()
        if not rows.size:
            return rest
        rows /= np.sqrt(counts[positions // self._stride])[:, None]
        return rest + bartlett_meat(positions, rows, self.method.lags)[0]

    def _release(self) -> None:
        """Count the pairs of the rows that no row to come can be near, and let those go."""
        if not self.positions:
            return
        positions, lags = np.concatenate(self.positions), self.method.lags
        order = np.argsort(positions, kind="stable")
        positions, scores = positions[order], stacked(self.scores)[order]
        if (repeated := positions[1:] == positions[:-1]).any():
            raise self._repeated(int(positions[repeated.argmax()]))
        units, periods = np.divmod(positions, self._stride)
        unfinished = np.cumsum(np.pad(self.by_period != 0, (lags + 1, lags)))
        is_near_unfinished = unfinished[2 * lags + 1 :] > unfinished[: len(self.by_period)]
        is_held = (self.by_unit[units] != 0) & is_near_unfinished[periods]
        self.positions, self.scores = [positions[is_held]], [scores[is_held]]
        self._require_order()
        if not is_held.all():
            later = bartlett_meat(self.positions[0], self.scores[0], lags)
            self.meat = reduce(
                add_meat, [self.meat, bartlett_meat(positions, scores, lags), -later]
            )

    def _require_order(self) -> None:
        count, method = len(self.positions[0]), self.method
        needed = 4 * len(self.by_unit) * (method.lags + 1) + 2 * len(self.by_period)
        if (count - needed) * (self.scores[0].size / max(count, 1) + 1) > _SPARE_VALUES:
            raise StreamregError(
                f"The rows are in order of neither {method.time!r} nor {method.unit!r}, so HAC "
                "would have to hold most of them. Write the data again sorted by one of the two, "
                "in files whose names sort likewise, or cluster by the unit."
            )

    def _repeated(self, position: int) -> StreamregError:
        census, (unit, period) = self.census, divmod(position, self._stride)
        labels = {
            str(self.method.unit): census.units.known[unit],
            str(self.method.time): census.periods.known[period],
        }
        return StreamregError(
            f"Several rows have {spelled(census.design, labels)}. HAC within units needs one row "
            "for each unit and time. Name a finer unit or time, or cluster by the unit."
        )
