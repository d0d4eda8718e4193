"""The few machine operations that Numba does not expose."""

from contextlib import suppress
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable

from streamreg.kernels.arrays import Pointer
from streamreg.kernels.compiled import inlined, subroutine
from streamreg.kernels.target import LANES

# Numba's annotations do not know how an intrinsic is called.
intrinsic: Any = numba.extending.intrinsic


def call_llvm(builder: Any, name: str, result: Any, *args: Any, **flags: Any) -> Any:
    """Emit a call of one of LLVM's built-in functions."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(builder.module.declare_intrinsic(f"llvm.{name}", fnty=kind), args, **flags)


def fma(a: Any, b: Any, c: Any) -> Any:
    """``a * b + c`` with a single rounding. In kernels it takes vectors too."""
    with suppress(OverflowError, ValueError):  # These are for results that are not finite.
        (p, q), (r, s), (t, u) = (float(x).as_integer_ratio() for x in (a, b, c))
        if numerator := p * r * u + t * q * s:
            return np.float64(numerator / (q * s * u))  # Python rounds this correctly.
    return c if np.isfinite(a) and np.isfinite(b) and np.isinf(c) else np.float64(a) * b + c


@type_callable(fma)
def _type_fma(context: Any) -> Any:
    return lambda a, b, c: a if a == b == c else None


@lower_builtin(fma, types.Any, types.Any, types.Any)
def _emit_fma(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    name = f"v{LANES}f64" if isinstance(args[0].type, ir.VectorType) else "f64"
    return call_llvm(builder, f"fma.{name}", args[0].type, *args)


@intrinsic
def tally(context: Any, total: Any, term: Any) -> Any:
    """``total + term`` in a sum whose order the compiler may change, and so vectorise.

    Numba's ``fastmath`` would grant that licence to every operation of a function, and so
    optimise away the rounding errors that compensated arithmetic is there to keep.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(*args, flags=("reassoc", "nsz", "contract"))

    return types.float64(types.float64, types.float64), emit


@intrinsic
def tally_product(context: Any, total: Any, a: Any, b: Any) -> Any:
    """``tally(total, a * b)``, fused where the processor can."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.fmul(args[1], args[2], flags=("contract",))
        return builder.fadd(args[0], product, flags=("reassoc", "nsz", "contract"))

    real = types.float64
    return real(real, real, real), emit


@intrinsic
def pointer(context: Any, address: Any, dtype: Any) -> Any:
    """The values of type `dtype` that start at a memory address."""
    result = types.CPointer(dtype.instance_type)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(result))

    return result(address, dtype), emit


@intrinsic(prefer_literal=True)
def stack(context: Any, size: Any, dtype: Any) -> Any:
    """Room for a constant number of values, until the function returns. It is not cleared.

    It is indexed as a `pointer` is, and so has no length, slices or negative indices.
    """
    if not isinstance(size, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.goto_entry_block():
            room = builder.alloca(context.get_data_type(dtype.instance_type), size.literal_value)
        room.align = 64
        return room

    return types.CPointer(dtype.instance_type)(size, dtype), emit


def prefetch(address: int) -> None:
    """In kernels, start loading the cache line at an address, which need not be valid."""


@type_callable(prefetch)
def _type_prefetch(context: Any) -> Any:
    return lambda address: types.void(types.int64)


@lower_builtin(prefetch, types.int64)
def _emit_prefetch(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    place, word = builder.inttoptr(args[0], ir.IntType(8).as_pointer()), ir.IntType(32)
    call_llvm(builder, "prefetch.p0", ir.VoidType(), place, word(0), word(3), word(1))
    return context.get_dummy_value()


@inlined
def start_of(array: np.ndarray) -> Pointer:
    """The values of a contiguous array of float64."""
    return pointer(np.int64(array.ctypes.data), np.float64)


@inlined
def row_of(array: np.ndarray, row: int, start: int) -> Pointer:
    """The values ``array[row, start:]`` of a contiguous array of float64."""
    return pointer(np.int64(array.ctypes.data) + array.strides[0] * row + 8 * start, np.float64)


@inlined
def prefetch_row(array: Any, row: int) -> None:
    """Start loading ``array[row]``. A loop over scattered rows asks for each a little early."""
    start = np.int64(array.ctypes.data) + array.strides[0] * row
    for address in range(start & -64, start + min(array.strides[0], 512), 64):
        prefetch(address)


@subroutine
def dot(a: Pointer, b: Pointer, size: int) -> float:
    """``a[:size] @ b[:size]``"""
    total = 0.0
    for row in range(size):
        total = tally_product(total, a[row], b[row])
    return total
