"""The low parts of double-double sums as 16-bit codes, from which they come back to the bit.

The low part of a sum of a few float64 is only the few bits that the high part has no room for, and
that of one weighted row is the rounding error of a product, which can be computed again.
"""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from streamreg.kernels.arrays import Floats, Floats2D, Floats3D
from streamreg.kernels.compiled import inlined, interpretable
from streamreg.kernels.machine import fma

Codes2D = Annotated[np.ndarray, np.int16, 2]

#: A code counts units of 2⁻¹⁵ of the high part's last place, so no low part needs a larger one.
_MOST = 1 << 14
#: This code and its two neighbours mean a product with the cell's weight.
_PRODUCT = _MOST + 2
#: The code of a low part that is kept as it is.
VERBATIM = _MOST + 4
_STRIP_VALUES = 1 << 16


def split_sums(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """``sums[..., 0].T``, a code for each of ``sums[..., 1]``, and those that are `VERBATIM`."""
    cells, pairs, _ = sums.shape
    highs, codes = np.empty((pairs, cells)), np.empty((cells, pairs), np.int16)
    verbatim = np.empty(codes.size)  # Pages that are not written take no memory.
    return highs, codes, verbatim[: _split(np.ascontiguousarray(sums), highs, codes, verbatim)]


def join_sums(highs: Sequence[np.ndarray], codes: np.ndarray, verbatim: np.ndarray) -> np.ndarray:
    """The inverse of `split_sums`, from arrays of any types that hold their values."""
    sums, verbatim = np.empty((*codes.shape, 2)), verbatim.astype(np.float64)
    step = max(_STRIP_VALUES // len(highs), 256)
    for start in range(0, len(sums), step):
        cells = slice(start, start + step)
        strip = np.array([column[cells] for column in highs], np.float64)
        verbatim = verbatim[_join(strip, codes[cells].astype(np.int16), verbatim, sums[cells]) :]
    return sums


@inlined
def _last_place(x: float) -> float:
    """``np.spacing(abs(x))``, by the unit in the first place of Rump (2009), short of overflow."""
    scaled = x * (2.0**52 + 1)
    return abs(scaled - scaled * (1 - 2.0**-53)) * 2.0**-52


@inlined
def _low_part(code: int, high: float, weight: float) -> float:
    if code <= _MOST:
        return code * (_last_place(high) * 2.0**-15) if code else 0.0
    # The quotient is the row's value, or next to it.
    value = high / weight
    return fma(value + (code - _PRODUCT) * _last_place(value), weight, -high)


@interpretable
def _split(sums: Floats3D, highs: Floats2D, codes: Codes2D, verbatim: Floats) -> int:
    count = 0
    for cell in range(len(sums)):
        weight = sums[cell, 0, 0]
        for pair in range(sums.shape[1]):
            high, low = sums[cell, pair, 0], sums[cell, pair, 1]
            units = low / (_last_place(high) * 2.0**-15)
            code = int(units if abs(units) <= _MOST else 0.0)
            while code != VERBATIM and _low_part(code, high, weight) != low:
                code = max(code, _MOST) + 1
            if code == VERBATIM:
                verbatim[count] = low
                count += 1
            highs[pair, cell], codes[cell, pair] = high, code
    return count


@interpretable
def _join(highs: Floats2D, codes: Codes2D, verbatim: Floats, sums: Floats3D) -> int:
    count = 0
    for cell in range(len(sums)):
        for pair in range(sums.shape[1]):
            high, code = highs[pair, cell], int(codes[cell, pair])
            if code == VERBATIM:
                low = verbatim[count]
                count += 1
            else:
                low = _low_part(code, high, highs[0, cell])
            sums[cell, pair, 0], sums[cell, pair, 1] = high, low
    return count
