"""Compile every kernel ahead of its first use."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

from streamreg.errors import StreamregError
from streamreg.kernels import cache
from streamreg.kernels.compiled import Kernel


def every_kernel() -> Iterator[Kernel]:
    for found in iter_modules([str(Path(__file__).parent)]):
        if found.name != "internals":  # It may fail to import, and holds no kernel.
            module = import_module(f"{__package__}.{found.name}")
            for value in vars(module).values():
                if isinstance(value, Kernel) and value.__module__ == module.__name__:
                    yield value


def compile_all() -> list[Path]:
    """Compile whatever is lacking. Returns the folders that hold the code."""
    folders = set()
    for kernel in every_kernel():
        if not (folder := kernel.build()):
            raise StreamregError(
                f"Compiled code cannot be kept in {' or '.join(map(str, cache.folders()))}. "
                "Set NUMBA_CACHE_DIR to a folder that can be written, now and for later runs."
            )
        folders.add(folder)
    return sorted(folders)
