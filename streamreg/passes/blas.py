"""Keep BLAS on one thread in each task.

Tasks already fill the cores, and a product that is split over threads rounds differently with
their number. threadpoolctl gives OpenBLAS's limit to the first living thread that set one, so a
limit that the user has set in another thread stands.
"""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import lru_cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController


def limit_for(job: object) -> AbstractContextManager[None]:
    """The limit, if a job needs it. Setting it takes longer than summing a small batch."""
    return single_threaded() if getattr(job, "uses_blas", True) else nullcontext()


@contextmanager
def single_threaded() -> Iterator[None]:
    """Some builds have a limit for the process, and others one for each thread."""
    libraries = _libraries(len(sys.modules))
    with _PROCESS.limited(libraries), libraries.limit(limits=1):
        yield


@lru_cache(maxsize=1)
def _libraries(imported: int) -> Any:
    """Searching takes milliseconds, so it is repeated only after an import may have added one."""
    return ThreadpoolController().select(user_api="blas")


class _SharedLimit:
    """A limit that lasts from when the first of several threads comes until the last one leaves.

    Only the thread that set a limit can lift it, so that is the work of a thread of its own.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._users = 0
        self._libraries: Any = None
        self._undo = ExitStack()

    @contextmanager
    def limited(self, libraries: Any) -> Iterator[None]:
        try:
            with self._lock:
                self._users += 1
                if libraries is not self._libraries:
                    self._limit(libraries)
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._libraries = None
                    self._undo.close()

    def _limit(self, libraries: Any) -> None:
        if self._libraries is None:
            self._keeper = self._undo.enter_context(ThreadPoolExecutor(1))
        self._libraries = libraries
        limit = self._keeper.submit(libraries.limit, limits=1).result()
        self._undo.callback(self._keeper.submit, limit.restore_original_limits)


_PROCESS = _SharedLimit()
