"""What a step's pass sums besides the cross products. Each part merges as a state does."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import fsum
from typing import NamedTuple, Self

import numpy as np
import scipy

from streamreg.design.families import Family
from streamreg.irls.working import WorkingRows

#: The logarithms of weights are kept in bins of one over this, each as its count and its sum.
_BINS = 4096
#: A share times its trials is whole if it is within the rounding of float32.
_WHOLE = 1e-6
_TABULATED = 1 << 16
_RARE, _FAINT = 1e-5, 1e-8


class Move(NamedTuple):
    """The largest changes of η in any row, from one point to another."""

    #: Towards a response that no finite η reaches, which can only improve that row's fit.
    towards: float = 0.0
    #: In any other way. It is negative if every row moves towards its response.
    against: float = -np.inf

    #: In any way, among the rows that are not faint.
    informative: float = 0.0

    @classmethod
    def of(cls, change: np.ndarray, sides: np.ndarray, is_faint: np.ndarray) -> Self:
        gain = change * sides if sides.all() else np.where(sides, change * sides, -np.abs(change))
        return cls(
            max(float(gain.max()), 0.0),
            -float(gain.min()),
            float(np.abs(change * ~is_faint).max()),
        )

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(max, zip(cls(), *parts, strict=True)))


class Null(NamedTuple):
    """The summed `Contributions` at one point of the model of only a constant and the offset."""

    deviance: float = 0.0
    score: float = 0.0
    curvature: float = 0.0

    @classmethod
    def of(cls, rows: WorkingRows, constant: float) -> Self:
        eta = np.array([constant]) if rows.offset is None else constant + rows.offset
        return cls(*map(rows.total, rows.design.family.terms(rows.y, eta)))

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(fsum, zip(cls(), *parts, strict=True)))


@dataclass(frozen=True)
class ResponseSums:
    """What the responses are, whatever the coefficients. One pass finds it."""

    #: The sum of the weights, and those of the responses and the offsets under them.
    weight: float = 0.0
    response: float = 0.0
    offset: float = 0.0
    lowest: float = np.inf
    highest: float = -np.inf
    #: Whether all the responses are whole numbers, and whether they are once times their weights.
    is_whole: bool = True
    is_whole_weighted: bool = True
    #: The log-likelihood at means equal to the responses, less any part that depends on a scale.
    saturated: float = 0.0
    #: For that part: by bin, the number of rows and the sum of their weights' logarithms.
    counts: Counter[int] = field(default_factory=Counter)
    logs: Counter[int] = field(default_factory=Counter)

    @classmethod
    def of(cls, rows: WorkingRows) -> Self:
        family, take = rows.design.family, rows.kept.take
        y = take(rows.y)
        weights, frequency = (
            None if values is None else take(values)
            for values in (rows.observed.weights, rows.frequency)
        )
        is_whole = bool((y == np.rint(y)).all())
        likelihoods = _saturated(family, y, weights, is_whole)
        return cls(
            rows.total(np.ones(1)),
            rows.total(rows.y),
            0.0 if rows.offset is None else rows.total(rows.offset),
            float(y.min()),
            float(y.max()),
            is_whole,
            is_whole if weights is None else _are_whole(y * weights),
            float((likelihoods if frequency is None else likelihoods * frequency).sum()),
            *(_binned(weights, frequency, rows.count) if family.has_scale else ()),
        )

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        counts, logs = Counter[int](), Counter[int]()
        for part in parts:
            counts.update(part.counts)
            logs.update(part.logs)
        return cls(
            fsum(part.weight for part in parts),
            fsum(part.response for part in parts),
            fsum(part.offset for part in parts),
            min((part.lowest for part in parts), default=np.inf),
            max((part.highest for part in parts), default=-np.inf),
            all(part.is_whole for part in parts),
            all(part.is_whole_weighted for part in parts),
            fsum(part.saturated for part in parts),
            counts,
            logs,
        )

    @property
    def mean(self) -> float:
        return self.response / self.weight

    def faintness(self, family: Family) -> float:
        """The score below which a row is fitted as good as perfectly."""
        return _FAINT * min(self.mean, family.limits[1] - self.mean)

    def typical(self, family: Family) -> float:
        """About the constant of a model that has only that and the offset."""
        if not self.weight:
            return 0.0
        mean = self.mean
        if mean in (0, family.limits[1]):  # A sample may have only one outcome.
            mean = abs(mean - _RARE)
        return float(family.linear(np.array(mean))) - self.offset / self.weight

    def saturated_at(self, scale: float) -> float:
        """The log-likelihood at means equal to the responses."""
        if not self.counts:
            return self.saturated
        counts = np.array(list(self.counts.values()))
        shape = np.exp([self.logs[at] for at in self.counts] / counts) / scale
        # Stirling's series, where the direct form would cancel.
        series = np.log(shape / (2 * np.pi)) / 2 - 1 / (12 * shape)
        direct = shape * np.log(shape) - shape - scipy.special.gammaln(shape)
        return self.saturated + float(counts @ np.where(shape > 1e4, series, direct))


def _are_whole(values: np.ndarray) -> bool:
    return bool((np.abs(values - np.rint(values)) <= _WHOLE * values).all())


def _saturated(
    family: Family, y: np.ndarray, weights: np.ndarray | None, is_whole: bool
) -> np.ndarray:
    """Each row's part of `ResponseSums.saturated`. A binomial's weights are its trials."""
    if family.has_scale:
        return -np.log(y)
    if family.limits[1] == 1:
        if is_whole:
            return np.zeros(1)
        trials = np.ones(1) if weights is None else weights
        return _poisson_peak(trials * y) + _poisson_peak(trials * (1 - y)) - _poisson_peak(trials)
    if is_whole and y.max() < min(len(y), _TABULATED):
        peaks = _poisson_peak(np.arange(y.max() + 1)).take(y.astype(np.intp))
    else:
        peaks = _poisson_peak(y)
    return peaks if weights is None else peaks * weights


def _poisson_peak(y: np.ndarray) -> np.ndarray:
    """The logarithm of a count's probability at a mean equal to it."""
    return scipy.special.xlogy(y, y) - y - scipy.special.gammaln(y + 1)


def _binned(
    weights: np.ndarray | None, frequency: np.ndarray | None, count: int
) -> tuple[Counter[int], Counter[int]]:
    if weights is None:
        return Counter({0: count}), Counter({0: 0})
    logs = np.log(weights)
    bins = np.rint(logs * _BINS).astype(np.intp)
    first = int(bins.min())
    counts = np.bincount(bins - first, frequency)
    sums = np.bincount(bins - first, logs if frequency is None else logs * frequency)
    used = np.flatnonzero(counts)
    counted, summed = (
        Counter(dict(zip((used + first).tolist(), values[used].tolist(), strict=True)))
        for values in (counts, sums)
    )
    return counted, summed
