"""How kernels are compiled, and the few machine operations that Numba does not expose.

Kernels take their large arrays from NumPy. It asks for huge pages and Numba does not, which makes
fresh memory ten times slower to touch.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.caching import FunctionCache
from numba.core.codegen import get_host_cpu_features
from numba.core.runtime.nrt import rtsys

from streamreg.kernels.cache import source_digest

# Numba's annotations know neither its internal options nor how an intrinsic is called.
njit: Any = numba.njit
intrinsic: Any = numba.extending.intrinsic

_OPTIONS = {"nogil": True, "error_model": "numpy"}
_INTERNAL = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}

_FEATURES = (vars(numba.config)["CPU_FEATURES"] or get_host_cpu_features()).split(",")
#: The float64 values in one of the processor's vectors, and how many vectors its registers hold.
LANES = 8 if "+avx512f" in _FEATURES else 4 if "+avx" in _FEATURES else 2
REGISTERS = 32 if "+avx512f" in _FEATURES or "+neon" in _FEATURES else 16


class _Cache(FunctionCache):
    """Numba's cache of compiled code on disk, with two changes."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """Numba notices changes only to a kernel's own file, and would run stale code."""
        return (
            super()._index_key(signature, codegen),
            source_digest(self._py_func.__module__),
            LANES,
        )

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Compiled code needs only the runtime. Preparing the compiler too takes 0.2 seconds."""
        context.refresh = partial(rtsys.initialize, context)  # Numba holds its global lock here.
        try:
            return super().load_overload(signature, context)
        finally:
            del context.refresh


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls, once per installation. It releases the GIL."""
    compiled = njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # There may be nowhere to write, as in a read-only container.
        compiled._cache = _Cache(function)
    return compiled


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call."""
    return njit(**_INTERNAL)(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """For inner loops. It counts no references, so it may not allocate or return arrays."""
    return njit(_nrt=False, forceinline=True, **_INTERNAL)(function)


def call_llvm(builder: Any, name: str, result: Any, *args: Any, **flags: Any) -> Any:
    """Emit a call of one of LLVM's built-in functions."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(builder.module.declare_intrinsic(f"llvm.{name}", fnty=kind), args, **flags)


@intrinsic
def fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c`` with a single rounding, for numbers or vectors."""
    is_number = isinstance(a, types.Number)
    kind, name = (types.float64, "f64") if is_number else (a, f"v{LANES}f64")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call_llvm(builder, f"fma.{name}", args[0].type, *args)

    return kind(kind, kind, kind), emit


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


@intrinsic
def prefetch(context: Any, address: Any) -> Any:
    """Start loading the cache line at an address, which need not be valid."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place, word = builder.inttoptr(args[0], ir.IntType(8).as_pointer()), ir.IntType(32)
        call_llvm(builder, "prefetch.p0", ir.VoidType(), place, word(0), word(3), word(1))
        return context.get_dummy_value()

    return types.void(types.int64), emit


@inlined
def prefetch_row(array: Any, row: int) -> None:
    """Start loading ``array[row]``. A loop over scattered rows asks for each a little early."""
    start = np.int64(array.ctypes.data) + array.strides[0] * row
    for address in range(start & -64, start + min(array.strides[0], 512), 64):
        prefetch(address)
