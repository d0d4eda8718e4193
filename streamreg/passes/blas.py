"""Keep BLAS on one thread in each task.

Tasks already fill the cores, and a product that is split over threads rounds differently with
their number.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = Lock()
_users = 0
#: The limit that each library had before the first of the current users came.
_before: dict[str, tuple[Any, int]] = {}


@contextmanager
def single_threaded() -> Iterator[None]:
    """Most builds have one limit for the whole process, so the last user to leave restores it."""
    global _users
    try:
        with _lock:
            _users += 1
            for library in _libraries(len(sys.modules)):
                _before.setdefault(library.filepath, (library, library.num_threads))
                library.set_num_threads(1)  # Other builds have a limit for each thread.
        yield
    finally:
        with _lock:
            _users -= 1
            while _before and not _users:
                library, limit = _before.popitem()[1]
                library.set_num_threads(limit)


@lru_cache(maxsize=1)
def _libraries(imported: int) -> list[Any]:
    """Searching takes milliseconds, so it is repeated only after an import may have added one."""
    return ThreadpoolController().select(user_api="blas").lib_controllers
