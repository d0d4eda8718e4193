"""The `Support` of a covariance with Bartlett's weights.

Such a covariance clusters by windows of time that overlap. So it misses the variance of a window
that decides a coefficient, as one around a short event does, though no single row there has much
leverage.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamreg.estimation.support import HIGH_LEVERAGE, Support
from streamreg.postfit.covariances.leverage import heavy_places, repeats, whitened_rows
from streamreg.postfit.covariances.scores import Scores

#: A long window is moved along in about this many steps of its length.
_STEPS = 8
#: About half a position. It keeps the centres of balanced designs off the edges of windows.
_NO_EDGE = 0.4871
#: The most values that the rows kept here hold. The highest leverages come first.
_MOST_VALUES = 1 << 23


@dataclass(frozen=True, eq=False)
class HeavyRows:
    """The rows that can give a window of some length a high leverage, in the orthonormal basis.

    Leverages add up to the rank, so their number does not grow with that of all rows.
    """

    positions: np.ndarray
    rows: np.ndarray

    @classmethod
    def in_sequence(cls, scores: Scores, length: int) -> Self:
        """Those of a batch, at positions that count its kept rows and their repeats."""
        rows, places = scores.rows, _places(scores, length)
        if not len(places):
            return cls(places, whitened_rows(scores, places))
        kept = rows.kept.take(np.arange(scores.matrix.length))
        counts = repeats(rows, places)
        ends = np.cumsum(repeats(rows, kept))[kept.searchsorted(places)]
        positions = np.arange(counts.sum()) + (ends - np.cumsum(counts)).repeat(counts)
        return cls(positions, whitened_rows(scores, places).repeat(counts, axis=0))

    @classmethod
    def at(cls, positions: np.ndarray, scores: Scores, length: int) -> Self:
        """Those of a batch, given the position of each row, which its repeats share."""
        places = _places(scores, length, together=True)
        roots = np.sqrt(repeats(scores.rows, places))
        return cls(positions[places], whitened_rows(scores, places) * roots[:, None])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        rows = np.vstack([part.rows for part in parts])
        kept = _highest(np.square(rows).sum(axis=1), np.full(len(rows), rows.shape[1]))
        return cls(np.concatenate([part.positions for part in parts])[kept], rows[kept])

    def moved(self, distance: int) -> HeavyRows:
        return HeavyRows(self.positions + distance, self.rows)


def _places(scores: Scores, length: int, together: bool = False) -> np.ndarray:
    leverage = scores.total_leverage if together else scores.leverage
    places = heavy_places(scores.rows, leverage, HIGH_LEVERAGE / length)
    counts = np.ones(len(places)) if together else repeats(scores.rows, places)
    return places[_highest(leverage[places], counts * len(scores.estimate.root))]


def _highest(leverage: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The rows of highest leverage that there is room for, if each takes so many values."""
    order = np.argsort(-leverage, kind="stable")
    return np.sort(order[np.cumsum(values[order]) <= _MOST_VALUES])


def window_step(length: int) -> int:
    return -(-length // _STEPS)


def window_support(
    heavy: HeavyRows, length: int, correction: float, count: float, stride: int = 1 << 62
) -> Support:
    """That of windows of some length over `count` positions, with the meat times `correction`.

    The units of a panel start at multiples of `stride`, which is a whole number of steps.
    """
    order, step = np.argsort(heavy.positions, kind="stable"), window_step(length)
    positions, rows = heavy.positions[order], heavy.rows[order]
    overlap, steps = round(length / step), positions // step
    firsts = np.unique(np.unique(steps)[:, None] - np.arange(overlap))
    starts, stops = steps.searchsorted(firsts), steps.searchsorted(firsts + overlap)
    running = np.append(0, np.cumsum(np.square(rows).sum(axis=1)))
    is_heavy = running[stops] - running[starts] > HIGH_LEVERAGE
    # Bartlett's windows vary as much as disjoint ones of about two thirds their length would
    # (Kiefer and Vogelsang, 2005). A direction belongs to the one at the centre of its leverage.
    disjoint = (2 * length**2 + 1) / (3 * length)
    vectors, homes = [rows[:0]], [np.empty(0)]
    for start, stop in zip(starts[is_heavy], stops[is_heavy], strict=True):
        loadings = _high_loadings(rows[start:stop])
        vectors.append(loadings.T @ rows[start:stop])
        offsets = (positions[start:stop] - positions[start]) @ np.square(loadings)
        within = positions[start] % stride
        homes.append(positions[start] - within + (within + offsets + _NO_EDGE) // disjoint)
    found = np.vstack(vectors)
    shares = correction * (1 - np.square(found).sum(axis=1)).clip(min=0)
    units = np.unique(np.concatenate(homes), return_inverse=True)[1]
    rest_share = 1 - min((length - 1) / count, HIGH_LEVERAGE)
    return Support(
        found / np.sqrt(overlap), units, shares, rest_share, max(count / disjoint, 1.0)
    ).trimmed()


def _high_loadings(rows: np.ndarray) -> np.ndarray:
    """The left singular vectors of the directions in which some rows have high leverage."""
    is_wide = len(rows) <= rows.shape[1]
    values, vectors = np.linalg.eigh(rows @ rows.T if is_wide else rows.T @ rows)
    is_high = values > HIGH_LEVERAGE
    return vectors[:, is_high] if is_wide else rows @ vectors[:, is_high] / np.sqrt(values[is_high])
