"""A logit's deviance and derivatives. Its exp and log1p are series, which fill the vectors."""

from math import factorial

import numpy as np

from streamreg.kernels.arrays import Floats
from streamreg.kernels.compiled import inlined, kernel
from streamreg.kernels.machine import fma

_EXP = np.array([1 / factorial(k) for k in range(13, -1, -1)])
_ATANH = np.array([1 / k for k in range(33, 0, -2)])
#: log(2) as a short part, whose multiples are exact, and the rest (Cody and Waite, 1980).
_LOG2_HIGH, _LOG2_LOW = 0.693145751953125, 1.4286068203094173e-06
#: Adding this rounds a number, and leaves it as an exponent in the lowest bits.
_ROUNDER = 1.5 * 2.0**52 + 1023


def logit_terms(y: np.ndarray, eta: np.ndarray, most: float) -> np.ndarray:
    """``[2 * (logaddexp(0, eta) - y * eta), y - p, p * (1 - p)]`` for ``p = expit(eta)``.

    The odds against the likelier outcome stop falling at exp(-most).
    """
    terms = np.empty((3, len(y)))
    _logit_terms(np.ascontiguousarray(y), np.ascontiguousarray(eta), most, *terms)
    return terms


@inlined
def _exp(x: float) -> float:
    rounded = np.float64(fma(x, 1.4426950408889634, _ROUNDER))
    power = _ROUNDER - rounded
    rest, total = fma(power, _LOG2_LOW, fma(power, _LOG2_HIGH, x)), 0.0
    for k in range(len(_EXP)):
        total = fma(total, rest, _EXP[k])
    return total * np.int64(rounded.view(np.int64) << 52).view(np.float64)


@inlined
def _log1p(x: float) -> float:
    """For x from 0 to 1."""
    ratio, total = x / (2 + x), 0.0
    for k in range(len(_ATANH)):
        total = fma(total, ratio * ratio, _ATANH[k])
    return 2 * ratio * total


@kernel
def _logit_terms(
    y: Floats, eta: Floats, most: float, deviance: Floats, score: Floats, curvature: Floats
) -> None:
    for row in range(len(y)):
        curvature[row] = _exp(-min(abs(eta[row]), most))
    for row in range(len(y)):  # Shorter loops overlap more of their rows.
        deviance[row] = _log1p(curvature[row])
    for row in range(len(y)):
        is_likely, chance = eta[row] >= 0, curvature[row] / (1 + curvature[row])
        share = 1 - y[row] if is_likely else y[row]
        deviance[row] = 2 * fma(share, abs(eta[row]), deviance[row])
        score[row] = chance - share if is_likely else share - chance
        curvature[row] = chance * (1 - chance)
