"""How kernels are compiled: each on its first use, and once for an installation.

A kernel allocates nothing. Its arrays come from NumPy, which asks for huge pages as Numba does
not, and its scratch space may come from `machine.stack`.
"""

import gc
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache as remembered
from functools import wraps
from inspect import signature
from itertools import product
from threading import Timer
from time import monotonic
from typing import Any, Union, get_args, get_origin

import llvmlite.binding
import numba
import numpy as np
from numba.extending import register_jitable

from streamreg.kernels import cache

Function = Callable[..., Any]
Types = tuple[Any, ...]

#: The seconds of compiling after which the user is told why they wait.
NOTICE_AFTER = 1.0
#: Python takes less time than the compiler over arrays of this many values, for this many seconds.
_FEW_VALUES, _PATIENCE = 1024, 0.2

_log = logging.getLogger("streamreg")
_CONFIG = vars(numba.config)
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}


def _features() -> list[str]:
    if _CONFIG.get("CPU_FEATURES") is not None:
        return _CONFIG["CPU_FEATURES"].split(",")
    try:
        return llvmlite.binding.get_host_cpu_features().flatten().split(",")
    except RuntimeError:  # LLVM cannot tell on every system.
        return []


#: What the processor that code is compiled for can do, such as "+avx".
FEATURES = _features()
#: All that machine code depends on, besides its source and the types of its arguments.
_TARGET = (
    llvmlite.binding.get_process_triple(),
    _CONFIG.get("CPU_NAME") or llvmlite.binding.get_host_cpu_name(),
    FEATURES,
    [str(_CONFIG.get(name)) for name in ("ENABLE_AVX", "OPT", "BOUNDSCHECK", "LOOP_VECTORIZE")],
    (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__),
)

#: Every kernel that has been imported.
KERNELS: list[Any] = []
#: The functions that only kernels call, and whether each is inlined.
_helpers: dict[Function, bool] = {}
_waited = 0.0


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL.

    Its annotations, from `arrays`, are the types for which ``streamreg compile`` builds it.
    """
    dispatcher: Any = numba.njit(**_OPTIONS)(function)
    KERNELS.append(dispatcher)
    with _or_public_numba():
        from streamreg.kernels import internals

        internals.supply(dispatcher, lambda types: _find(function, types))
    return dispatcher


def interpretable(function: Function) -> Function:
    """A kernel that runs as Python while it has no compiled code and has had little to do.

    It fills its arguments, and must give the same bits either way: no addresses, and no `tally`.
    """
    compiled, patience = kernel(function), _PATIENCE

    @remembered
    def is_kept() -> bool:
        return any(cache.locate(file_name(function, types)) for types in declared_types(function))

    @wraps(function)
    def call(*args: Any) -> None:
        nonlocal patience
        if patience <= 0 or is_kept() or max(map(np.size, args)) > _FEW_VALUES:
            patience = 0
            compiled(*args)
            return
        start = monotonic()
        with np.errstate(all="ignore"):
            function(*args)
        patience -= monotonic() - start

    return call


def subroutine(function: Function) -> Function:
    """A function that kernels call. It is compiled once, however many do."""
    _helpers[function] = False
    return register_jitable(**_OPTIONS)(function)


def inlined(function: Function) -> Function:
    """A function for inner loops. It is compiled again wherever it is called."""
    _helpers[function] = True
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def declared_types(function: Function) -> list[Types]:
    """Each combination of argument types that a kernel's annotations allow."""

    def choices(annotation: Any) -> list[Any]:
        if get_origin(annotation) is Union:
            return [choice for member in get_args(annotation) for choice in choices(member)]
        if annotation in (bool, int, float):
            return [numba.typeof(annotation())]
        _, dtype, dimensions = get_args(annotation)
        return [numba.types.Array(numba.from_dtype(dtype), dimensions, "C")]

    return list(product(*(choices(p.annotation) for p in signature(function).parameters.values())))


def file_name(function: Function, types: Types) -> str:
    return cache.file_name(function.__module__, function.__name__, str(types), _TARGET)


def _find(function: Function, types: Types) -> Any:
    """A kernel's code, or None to leave it to Numba. Read-only arrays need no code of their own."""
    with _or_public_numba():
        from streamreg.kernels import internals

        plain = (t.copy(readonly=False) if isinstance(t, numba.types.Array) else t for t in types)
        return internals.accepting(_code(function, tuple(plain)), types)
    return None


@remembered
def _code(function: Function, types: Types) -> Any:
    from streamreg.kernels import internals

    name = file_name(function, types)
    if (data := cache.read(name)) is not None:
        return internals.deserialise(data)
    _log.debug("Compiling %s.%s for %s", function.__module__, function.__name__, types)
    with _compiling():
        code = _compiler().compile(function, types)
    cache.write(name, internals.serialise(code))
    return code


@remembered
def _compiler() -> Any:
    from streamreg.kernels import internals

    return internals.Compiler(_helpers)


@contextmanager
def _compiling() -> Iterator[None]:
    """Explain a long wait. And a compiler's many objects would be collected again and again."""
    global _waited
    start, collecting = monotonic(), gc.isenabled()
    notice = Timer(NOTICE_AFTER - _waited, _explain_wait)
    notice.start()
    gc.disable()
    try:
        yield
    finally:
        notice.cancel()
        _waited += monotonic() - start
        if collecting:
            gc.enable()


@remembered
def _explain_wait() -> None:
    _log.warning(
        "Compiling for this processor, which takes a few seconds. "
        "`streamreg compile` does it all ahead of time."
    )


@contextmanager
def _or_public_numba() -> Iterator[None]:
    """Carry on if Numba's private parts have changed. Its public compiler then does the work."""
    try:
        yield
    except MemoryError:
        raise
    except Exception:
        _log.debug("The quick way to compile failed", exc_info=True)
        _explain_fallback()


@remembered
def _explain_fallback() -> None:
    _log.warning(
        "Compiling is slow with Numba %s, and is repeated in each run. Results are the same. "
        "Upgrade streamreg, or install an earlier Numba.",
        numba.__version__,
    )
