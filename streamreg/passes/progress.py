"""Watch a pass: show how far it is once it has run for a while, and stop it on request."""

import sys
from collections.abc import Iterator
from threading import Lock
from time import monotonic
from typing import Any

from streamreg.sources.base import Batch

#: A pass that ends within this many seconds shows no bar.
DELAY = 2.0


class Stopped(Exception):
    """Ends a task whose pass has failed or been interrupted."""


class Progress:
    """Shared by the threads of one pass, as a context manager."""

    def __init__(self, total: int | None, show: bool | None) -> None:
        if show is None:
            show = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self._total, self._show = total, show
        self._start, self._rows, self._done = monotonic(), 0, 0
        self._bar: Any = None
        self._lock = Lock()
        self._stopped = False

    def watch(self, batches: Iterator[Batch], size: int) -> Iterator[Batch]:
        """Pass on a fragment's batches, counting them."""
        for batch in batches:
            if self._stopped:
                raise Stopped
            yield batch
            self.advance(rows=batch.data.num_rows)
        self.advance(size=size)

    def advance(self, rows: int = 0, size: int = 0) -> None:
        if not self._show:
            return
        with self._lock:
            self._rows += rows
            self._done += size
            elapsed = monotonic() - self._start
            if elapsed >= DELAY and not self._stopped:
                self._draw(elapsed)

    def _draw(self, elapsed: float) -> None:
        from tqdm import tqdm

        rows, rate = tqdm.format_sizeof(self._rows), tqdm.format_sizeof(self._rows / elapsed)
        status = f"{rows} rows, {rate} rows/s"
        if self._total and self._done:
            status += f", {tqdm.format_interval(elapsed * (self._total / self._done - 1))} left"
        if self._bar is None:
            layout = "{percentage:3.0f}% |{bar}| {desc}" if self._total else "{desc}"
            self._bar = tqdm(
                desc=status, total=self._total, bar_format=layout, leave=False, miniters=0
            )
        self._bar.set_description_str(status, refresh=False)
        self._bar.update(self._done - self._bar.n)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._stopped = True
            if self._bar is not None:
                self._bar.close()
