"""Bartlett's weights as sums over windows, for scores at any whole positions.

Two scores that are d apart share L + 1 − d of the windows of length L + 1. So the weighted cross
products of all pairs are the cross products of the windows' sums, divided by L + 1.
"""

from typing import Any

import numpy as np
from scipy import sparse

from streamreg.postfit.covariances.scores import Meat, add_meat, meat_of

#: About how many values are summed at a time.
_CHUNK_VALUES = 1 << 19


def bartlett_meat(positions: np.ndarray, scores: Any, lags: int) -> Meat:
    """``scores.T @ (1 - abs(positions - positions[:, None]) / (lags + 1)).clip(0) @ scores``

    The positions ascend. A window's sum changes only where a score enters or leaves it.
    """
    changes = np.concatenate([positions, positions + lags + 1])
    order = np.argsort(changes, kind="stable")
    spans = np.diff(changes[order])
    stops = np.cumsum(order < len(positions))[:-1]
    starts = np.arange(1, len(changes)) - stops
    used = np.flatnonzero((spans > 0) & (starts < stops))
    return range_meat(scores, starts[used], stops[used], spans[used] / (lags + 1))


def range_meat(scores: Any, starts: np.ndarray, stops: np.ndarray, weights: np.ndarray) -> Meat:
    """The weighted cross products of the sums of ``scores[start:stop]``, for ascending ranges."""
    count, size = scores.shape
    meat, longest = np.zeros((2, size, size)), int((stops - starts).max(initial=0))
    # Long windows have few zeros left, and a band would take memory for each lag.
    stays_sparse = sparse.issparse(scores) and 4 * longest * scores.nnz <= count * size
    summed = _sparse_sums if stays_sparse else _dense_sums
    step = _CHUNK_VALUES // max(longest, 1) if stays_sparse else max(_CHUNK_VALUES // size, longest)
    for at in range(0, len(starts), step):
        low, high, roots = starts[at : at + step], stops[at : at + step], weights[at : at + step]
        sums = summed(scores[low[0] : high[-1]], low - low[0], high - low[0], np.sqrt(roots))
        meat = add_meat(meat, meat_of(sums))
    return meat


def _dense_sums(scores: Any, starts: np.ndarray, stops: np.ndarray, factors: np.ndarray) -> Any:
    running = np.zeros((scores.shape[0] + 1, scores.shape[1]))
    np.cumsum(scores.toarray() if sparse.issparse(scores) else scores, axis=0, out=running[1:])
    sums = running.take(stops, axis=0)
    sums -= running.take(starts, axis=0)
    sums *= factors[:, None]
    return sums


def _sparse_sums(scores: Any, starts: np.ndarray, stops: np.ndarray, factors: np.ndarray) -> Any:
    lengths = stops - starts
    bounds = np.append(0, np.cumsum(lengths))
    columns = np.arange(bounds[-1]) + (starts - bounds[:-1]).repeat(lengths)
    band = sparse.csr_array((factors.repeat(lengths), columns, bounds))
    return band @ scores
