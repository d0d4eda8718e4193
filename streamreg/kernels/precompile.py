"""Compile every kernel ahead of its first use."""

from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

from streamreg.errors import StreamregError
from streamreg.kernels import cache, compiled


def compile_all() -> list[Path]:
    """The file of each kernel, which is compiled unless it is there already."""
    for module in iter_modules([str(Path(__file__).parent)]):
        if module.name != "internals":  # Only `compiled` knows how to do without it.
            import_module(f"{__package__}.{module.name}")
    files = []
    for kernel in compiled.KERNELS:
        for types in compiled.declared_types(kernel.py_func):
            kernel.compile(types)
            if not (path := cache.locate(compiled.file_name(kernel.py_func, types))):
                raise StreamregError(
                    f"Compiled code could not be kept in {' or '.join(map(str, cache.folders()))}. "
                    "Set NUMBA_CACHE_DIR to a folder that can be written, here and for later runs."
                )
            files.append(path)
    return files
