"""Bounded waits. Some file systems wait for ever, and others retry for minutes in silence."""

import errno
import logging
from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Lock, Thread
from time import monotonic

from streamreg.errors import printable

#: The share of a wait after which the user is told of it.
_NOTICE_SHARE = 1 / 6
#: The least seconds between notices, since many requests stall together.
_NOTICE_INTERVAL = 60.0

_noticing = Lock()
_next_notice = 0.0


def within[T](seconds: float, path: str, request: Callable[[], T]) -> T:
    """A request's answer, or a TimeoutError. A request that is given up ends with the process."""
    answer: Future[T] = Future()

    def ask() -> None:
        try:
            answer.set_result(request())
        except BaseException as error:
            answer.set_exception(error)

    Thread(target=ask, name="streamreg-request", daemon=True).start()
    start = monotonic()
    # In short steps, because Ctrl-C does not interrupt a wait on Windows.
    while not wait([answer], min(seconds * _NOTICE_SHARE, 1)).done:
        if (waited := monotonic() - start) > seconds:
            raise TimeoutError(errno.ETIMEDOUT, f"no answer came in {seconds:.0f} seconds")
        if waited >= seconds * _NOTICE_SHARE:
            _notice(path)
    return answer.result()


def _notice(path: str) -> None:
    global _next_notice
    with _noticing:
        if monotonic() >= _next_notice:
            _next_notice = monotonic() + _NOTICE_INTERVAL
            logging.getLogger("streamreg").warning("Waiting for %s to answer.", printable(path))
