"""Sums over moving windows."""

import numpy as np

from streamreg.kernels.arrays import Floats2D, Floats3D, Ints
from streamreg.kernels.compiled import kernel, subroutine
from streamreg.kernels.extended import add


def window_sums(values: np.ndarray, places: np.ndarray, span: int) -> np.ndarray:
    """``values[g - min(places[g], span - 1) : g + 1].sum(axis=0)`` for each g, in double-double."""
    heads, tails = values.copy(), values.copy()
    _sum_windows(places, span, heads, tails)
    return heads


@kernel
def _sum_windows(places: Ints, span: int, heads: Floats3D, tails: Floats3D) -> None:
    for g in range(1, len(heads)):
        if places[g] % span:
            _add_group(heads, g, heads, g - 1)
    for g in range(len(heads) - 1, 0, -1):
        if places[g] % span:
            _add_group(tails, g - 1, tails, g)
    for g in range(len(heads)):
        if places[g] >= span and (places[g] + 1) % span:
            _add_group(heads, g, tails, g + 1 - span)


@subroutine
def _add_group(totals: np.ndarray, to: int, values: np.ndarray, group: int) -> None:
    for k in range(values.shape[2]):
        totals[to, 0, k], totals[to, 1, k] = add(
            (totals[to, 0, k], totals[to, 1, k]), (values[group, 0, k], values[group, 1, k])
        )


@kernel
def moving_sums(series: Floats2D, length: int, sums: Floats2D) -> None:
    """``sums[:] = sliding_window_view(series, length, axis=1).sum(axis=2)``"""
    for column in range(len(sums)):
        leaving, entering, out = series[column], series[column, length:], sums[column]
        total = 0.0
        for row in range(length):
            total += leaving[row]
        out[0] = total
        for row in range(len(entering)):
            total += entering[row] - leaving[row]
            out[row + 1] = total
