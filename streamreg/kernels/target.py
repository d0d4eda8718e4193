"""The processor that kernels are compiled for: this one, unless Numba's settings name another."""

import sys

import llvmlite.binding
import numba
import numpy as np

_SETTINGS = vars(numba.config)


def _features() -> list[str]:
    if _SETTINGS.get("CPU_FEATURES") is not None:
        return _SETTINGS["CPU_FEATURES"].split(",")
    try:
        return llvmlite.binding.get_host_cpu_features().flatten().split(",")
    except RuntimeError:  # LLVM cannot tell on every system.
        return []


_FEATURES = _features()
#: The float64 values in one of the processor's vectors, and how many vectors its registers hold.
LANES = 8 if "+avx512f" in _FEATURES else 4 if "+avx" in _FEATURES else 2
REGISTERS = 32 if "+avx512f" in _FEATURES or "+neon" in _FEATURES else 16

#: All that machine code depends on, besides its source and the types of its arguments.
TARGET = repr(
    [
        llvmlite.binding.get_process_triple(),
        _SETTINGS.get("CPU_NAME") or llvmlite.binding.get_host_cpu_name(),
        _FEATURES,
        [_SETTINGS.get(name) for name in ("ENABLE_AVX", "OPT", "BOUNDSCHECK", "LOOP_VECTORIZE")],
        [sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__],
    ]
)
