"""Watch a pass: show how far it is once it has run for a while, and stop it on request."""

import sys
from threading import Lock
from time import monotonic
from typing import Any

#: A pass that ends within this many seconds shows no bar.
DELAY = 2.0


class Stopped(Exception):
    """Ends a task whose pass has failed or been interrupted."""


class Bar:
    """How far one pass is, or several that read a source between them."""

    def __init__(self, total: int | None, show: bool | None) -> None:
        if show is None:
            show = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self.show = show
        self._total = total
        self._start, self._rows, self._done = monotonic(), 0, 0
        self._bar: Any = None

    def advance(self, rows: int, size: int) -> None:
        self._rows += rows
        self._done += size
        if (elapsed := monotonic() - self._start) > DELAY:
            self._draw(elapsed)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _draw(self, elapsed: float) -> None:
        from tqdm import tqdm

        rows, rate = tqdm.format_sizeof(self._rows), tqdm.format_sizeof(self._rows / elapsed)
        status = f"{rows} rows, {rate} rows/s"
        if self._total and self._done:
            status += f", {tqdm.format_interval(elapsed * (self._total / self._done - 1))} left"
        done = self._done if self._total else 0
        if self._bar is None:
            self._bar = tqdm(
                desc=status,
                total=self._total,
                initial=done,
                bar_format="{percentage:3.0f}% |{bar}| {desc}" if self._total else "{desc}",
                leave=False,
                miniters=0,
            )
        self._bar.set_description_str(status, refresh=False)
        self._bar.update(done - self._bar.n)


class Progress:
    """Shared by the threads of one pass."""

    def __init__(self, bar: Bar) -> None:
        self.show = bar.show
        self._bar = bar
        self._runs: dict[int, tuple[int, int]] = {}
        self._lock = Lock()
        self._stopped = False

    def check(self) -> None:
        if self._stopped:
            raise Stopped

    def report(self, run: int, rows: int, size: int) -> None:
        """Like `record`, for a task in this process, which learns here that it should stop."""
        self.check()
        self.record(run, rows, size)

    def record(self, run: int, rows: int, size: int) -> None:
        """Note a run's totals so far. A run that starts again is counted once."""
        if not self.show:
            return
        with self._lock:
            rows_before, size_before = self._runs.get(run, (0, 0))
            self._runs[run] = rows, size
            if not self._stopped:
                self._bar.advance(rows - rows_before, size - size_before)

    def close(self) -> None:
        """Make running tasks end at their next batch."""
        with self._lock:
            self._stopped = True
