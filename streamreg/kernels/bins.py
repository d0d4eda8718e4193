"""Histogram bins that are fixed before any row is seen, so that counts merge by addition."""

from typing import Any, NamedTuple

import numpy as np

from streamreg.kernels.compiled import inlined


class Bins(NamedTuple):
    """Bins for standardised values. They are even within `core` of zero, then double in width.

    They are the leading bits of the float ``1 + |value| / core``, so finding one takes no
    logarithm. The outermost take all that lies beyond them.
    """

    core: float
    #: There are ``2 ** bits`` bins of each width on each side.
    bits: int
    widths: int

    @property
    def size(self) -> int:
        return 2 * self.widths << self.bits

    @property
    def edges(self) -> np.ndarray:
        doublings, steps = np.divmod(np.arange(self.size // 2 + 1), 1 << self.bits)
        upper = self.core * (2.0**doublings * (1 + steps / (1 << self.bits)) - 1)
        return np.concatenate([-upper[:0:-1], upper])


@inlined
def bin_of(bins: Bins, value: float) -> int:
    half = bins.widths << bins.bits
    pattern: Any = np.float64(1.0 + abs(value) / bins.core).view(np.int64)
    step = min(max((pattern >> (52 - bins.bits)) - (1023 << bins.bits), 0), half - 1)
    return half - 1 - step if value < 0 else half + step


def quantiles(bins: Bins, counts: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """The values below which `ranks` of the counts lie, taking each bin as evenly filled."""
    totals, edges = np.cumsum(counts), bins.edges
    at = np.searchsorted(totals, ranks)
    return edges[at + 1] - np.diff(edges)[at] * (totals[at] - ranks) / counts[at]
