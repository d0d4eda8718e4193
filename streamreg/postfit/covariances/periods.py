"""The periods of a panel, and the covariance of Driscoll and Kraay (1998) over them.

As in fixest, the periods are the distinct times among the fit's rows, and lags count those.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from streamreg.design import arrays
from streamreg.design.expression import column
from streamreg.design.kinds import is_text, value_type
from streamreg.design.rows import Rows
from streamreg.errors import StreamregError
from streamreg.estimation.covariance import Covariance, Method
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.support import HIGH_LEVERAGE, Support
from streamreg.postfit.covariances.bartlett import bartlett_meat
from streamreg.postfit.covariances.heavy_rows import HeavyRows, window_step, window_support
from streamreg.postfit.covariances.leverage import heaviest
from streamreg.postfit.covariances.scores import Meat, Reread, Scores, whitened
from streamreg.postfit.covariances.totals import ScoreTotals, Summed
from streamreg.statistics.labels import Index, Labels


def time_labels(rows: Rows, time: str) -> Labels:
    """Times as labels that are exact numbers, whichever type each file has them in."""
    array = rows.columns[time]
    if is_text(value_type(array.type)):
        return arrays.number_labels(arrays.numbers(array))
    if getattr(array.type, "unit", None) != "ns":
        return rows.labels(column(time))
    ticks = arrays.numbers(array.view(pa.int64()))
    if not (rows.kept.take(ticks) % 1000).any():
        return Labels(ticks // 1000)
    keys, distinct = Labels(ticks).spelled()
    return Labels(keys, [Fraction(tick, 1000) for tick in np.array(distinct).tolist()])


def in_time_order(times: Labels) -> tuple[Index, np.ndarray]:
    """An index of some distinct times that gives their periods, and the order that sorts them."""
    keys, vocabulary = times
    values = keys.astype(np.int64) if vocabulary is None else np.array(vocabulary, object)[keys]
    order = np.argsort(values)
    return Index(values[order]), order


def period_correction(method: Method, periods: int, nobs: int, rank: int) -> float:
    """fixest's small-sample factor, which is that of clusters by period."""
    if periods < 2:
        raise StreamregError(
            f"{method.time!r} has one value in the fit's rows, and the covariance ({method}) "
            "needs at least two. Use HC1, or cluster."
        )
    return (nobs - 1) / (nobs - rank) * periods / (periods - 1)


def panel_covariance(estimate: Estimate, method: Method, meat: Meat, periods: int) -> Covariance:
    correction = period_correction(method, periods, estimate.nobs, estimate.rank)
    return Covariance(
        method, correction * whitened(estimate, meat), periods - 1, correction=correction
    )


@dataclass(frozen=True)
class PeriodSums:
    """Driscoll–Kraay is Newey–West on the scores' sums by period, so rows may have any order."""

    method: Method
    scores: ScoreTotals

    @classmethod
    def empty(cls, estimate: Estimate, method: Method) -> Self:
        return cls(method, ScoreTotals.empty(estimate.effects.placement, 1))

    def add(self, scores: Scores) -> None:
        self.scores.add([time_labels(scores.rows, str(self.method.time))], scores)

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        return cls(parts[0].method, ScoreTotals.merged([part.scores for part in parts]))

    @cached_property
    def _in_order(self) -> tuple[Index, Summed]:
        summed = self.scores.by([0])
        periods, order = in_time_order(summed.labels[0])
        return periods, Summed([], summed.sums[order])

    def covariance(self, estimate: Estimate) -> Covariance:
        _, summed = self._in_order
        meat = bartlett_meat(np.arange(summed.count), summed.sums[:, :-1], self.method.lags)
        return panel_covariance(estimate, self.method, meat, summed.count)

    def support(self, estimate: Estimate, reread: Reread) -> list[Support]:
        (periods, summed), length = self._in_order, self.method.lags + 1
        step, rank = window_step(length), len(estimate.root)
        steps = np.arange(summed.count) // step
        leverage = np.bincount(steps, summed.leverage)
        chosen = heaviest(leverage, HIGH_LEVERAGE * step / length, estimate.effects.placement)
        sets = np.full(len(leverage), -1)
        sets[chosen] = np.arange(len(chosen))
        (found,) = reread([_Steps(str(self.method.time), periods, sets[steps], len(chosen))])
        heavy = HeavyRows(
            np.repeat(chosen * step, list(map(len, found))),
            np.vstack([np.empty((0, rank)), *found]),
        )
        correction = period_correction(self.method, summed.count, estimate.nobs, rank)
        return [window_support(heavy, length, correction, summed.count)]


@dataclass(frozen=True, eq=False)
class _Steps:
    """A `Grouping` into runs of periods."""

    time: str
    periods: Index
    #: The set of each period, or -1.
    sets: np.ndarray
    count: int
    #: A window adds up the leverage of several.
    least = 0.0

    def find(self, rows: Rows) -> np.ndarray:
        return self.sets[self.periods.find(time_labels(rows, self.time))]
