"""How kernels are compiled: each on its first use, and once for an installation.

A kernel allocates nothing. Its arrays come from NumPy, which asks for huge pages as Numba does
not, and its scratch space may come from `machine.stack`. It indexes and loops, and does without
whole-array expressions and closures. Its `min` and `max` take two numbers.
"""

import gc
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache as remembered
from functools import cached_property, update_wrapper
from pathlib import Path
from threading import Timer
from time import monotonic, thread_time
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable

from streamreg.kernels import cache
from streamreg.kernels.arrays import Types, declared_types
from streamreg.kernels.target import TARGET

Function = Callable[..., Any]

#: The seconds of compiling after which the user is told why they wait.
NOTICE_AFTER = 1.0
#: Python takes less time than the compiler over arrays of this many values, for this many seconds.
_FEW_VALUES, _PATIENCE = 1024, 0.2
#: About the seconds that loading a kernel takes. One that runs longer as Python is worth keeping.
_LOADING = 0.005
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}

_log = logging.getLogger("streamreg")
#: The functions that only kernels call, and whether each is inlined.
_helpers: dict[Function, bool] = {}
_waited = 0.0
#: Once the private parts have failed, trying them for other kernels would only add to the wait.
_has_fallen_back = False


def kernel(function: Function) -> Kernel:
    """Compile a function that Python calls. It releases the GIL.

    Its annotations, from `arrays`, are the types for which ``streamreg compile`` builds it.
    """
    return Kernel(function, patience=0.0)


def interpretable(function: Function) -> Kernel:
    """A kernel that runs as Python while it has no compiled code and has had little to do.

    If that was slower than loading its code would be, the next process compiles it.
    It must give the same bits either way, so it uses no pointers, vectors or `tally`.
    """
    return Kernel(function, _PATIENCE)


def subroutine(function: Function) -> Function:
    """A function that kernels call. It is compiled once, however many do."""
    _helpers[function] = False
    return register_jitable(**_OPTIONS)(function)


def inlined(function: Function) -> Function:
    """A function for inner loops. It is compiled again wherever it is called."""
    _helpers[function] = True
    return register_jitable(forceinline=True, **_OPTIONS)(function)


class _InternalsChanged(Exception):
    """Numba's private parts are not as `internals` expects."""


class Kernel:
    def __init__(self, function: Function, patience: float) -> None:
        update_wrapper(self, function)
        self.function = function
        #: The seconds for which it may run as Python, and those for which it has.
        self._patience = patience
        self._interpreted = 0.0
        self._code = remembered(self._load_or_compile)

    def __call__(self, *args: Any) -> Any:
        if self._interpreted < self._patience:
            if not self._is_wanted and max(map(np.size, args)) <= _FEW_VALUES:
                return self._interpret(args)
            self._patience = 0
        try:
            return self._dispatcher(*args)
        except _InternalsChanged:
            return self._fall_back()(*args)

    def build(self) -> Path | None:
        """Compile for all the declared types. Returns the folder of the code, if it was kept."""
        try:
            for types in declared_types(self.function):
                self._dispatcher.compile(types)
        except _InternalsChanged:
            self._fall_back()
            return self.build()
        if public := self._dispatcher.stats.cache_path:
            return Path(public)
        files = [cache.locate(self._file_name(types)) for types in declared_types(self.function)]
        return files[0].parent if files[0] and all(files) else None

    def _interpret(self, args: tuple[Any, ...]) -> Any:
        start, before = thread_time(), self._interpreted
        with np.errstate(all="ignore"):
            result = self.function(*args)
        self._interpreted += thread_time() - start
        if before <= _LOADING < self._interpreted:
            cache.write(self._file_name(()), b"wanted")
        return result

    @cached_property
    def _is_wanted(self) -> bool:
        """Whether an earlier process left its code, or a wish for it under no types at all."""
        return any(map(cache.locate, map(self._file_name, [*declared_types(self.function), ()])))

    def _file_name(self, types: Types) -> str:
        return cache.file_name(self.function.__module__, self.function.__name__, str(types), TARGET)

    @cached_property
    def _dispatcher(self) -> Any:
        dispatcher = numba.njit(**_OPTIONS)(self.function)
        with _internals() as internals:
            internals.supply(dispatcher, self._find)
        return dispatcher

    def _find(self, types: Types) -> Any:
        """Read-only arrays need no code of their own."""
        plain = (t.copy(readonly=False) if isinstance(t, numba.types.Array) else t for t in types)
        with _internals() as internals:
            return internals.accepting(self._code(tuple(plain)), types)

    def _load_or_compile(self, types: Types) -> Any:
        with _internals() as internals:
            if (data := cache.read(self._file_name(types))) is not None:
                return internals.deserialise(data)
            _log.debug("Compiling %s for %s", self.function.__name__, types)
            with _compiling():
                code = _compiler().compile(self.function, types)
            cache.write(self._file_name(types), internals.serialise(code))
            return code

    def _fall_back(self) -> Any:
        """Use Numba's public compiler and cache from now on."""
        global _has_fallen_back
        if not _has_fallen_back:
            _has_fallen_back = True
            _log.debug("The quick way to compile failed", exc_info=True)
            _log.warning(
                "With Numba %s, compiling takes three times as long and start-up is slower. "
                "Results are the same. Upgrade streamreg, or install an earlier Numba.",
                numba.__version__,
            )
        # Numba names its files after the function, and watches only the function's own source.
        renamed = FunctionType(self.function.__code__, self.function.__globals__)
        renamed.__qualname__ = self._file_name(()).replace(".", "_")
        dispatcher = numba.njit(**_OPTIONS)(renamed)
        with suppress(RuntimeError):  # There may be nowhere to write.
            dispatcher = numba.njit(cache=True, **_OPTIONS)(renamed)
        self._dispatcher = dispatcher
        return dispatcher


@contextmanager
def _internals() -> Iterator[Any]:
    if _has_fallen_back:
        raise _InternalsChanged
    try:
        from streamreg.kernels import internals

        yield internals
    except MemoryError, _InternalsChanged:
        raise
    except Exception as error:
        raise _InternalsChanged from error


@remembered
def _compiler() -> Any:
    with _internals() as internals:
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
        "Later runs reuse the code, and `streamreg compile` builds all of it ahead of time."
    )
