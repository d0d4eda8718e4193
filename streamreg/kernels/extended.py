"""Double-double arithmetic for kernels: a number is ``high + low``, about 32 digits.

The error-free sum is Knuth's and the error-free product uses a fused multiply-add. See Hida,
Li and Bailey (2001), "Algorithms for quad-double precision floating point arithmetic".
"""

from typing import Any

from streamreg.kernels.compiled import inlined
from streamreg.kernels.machine import fma

#: High and low parts. Outside kernels, `two_sum` and `add` also take them as arrays.
Extended = tuple[Any, Any]


@inlined
def two_sum(a: Any, b: Any) -> Extended:
    """``a + b`` exactly."""
    high = a + b
    part = high - a
    return high, (a - (high - part)) + (b - part)


@inlined
def add(a: Extended, b: Extended) -> Extended:
    """``a + b``, with an error near 1e-32 of ``|a| + |b|``."""
    high, low = two_sum(a[0], b[0])
    low += a[1] + b[1]
    total = high + low
    return total, low - (total - high)


@inlined
def multiply(a: Extended, b: Extended) -> Extended:
    high = a[0] * b[0]
    return high, fma(a[0], b[1], fma(a[1], b[0], fma(a[0], b[0], -high)))


@inlined
def divide(a: Extended, b: Extended) -> Extended:
    first = a[0] / b[0]
    rest = add(a, multiply((-first, 0.0), b))
    return two_sum(first, rest[0] / b[0])
