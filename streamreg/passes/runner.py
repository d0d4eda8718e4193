"""Run jobs over a source."""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, TypedDict

from streamreg.passes.blas import limit_for
from streamreg.passes.job import Job
from streamreg.passes.local import Compute, in_turn, on_threads
from streamreg.passes.memory import task_memory
from streamreg.passes.plan import Run, cut, merge_in_turn
from streamreg.passes.progress import Bar, Progress
from streamreg.passes.schedulers import choose_scheduler
from streamreg.sources.base import Fragment, Source

#: A stream's fragments hold their rows, so they are taken in waves of this many.
WAVE = 8


class RunOptions(TypedDict, total=False):
    """The arguments that say how data is reached and read. They never change a result."""

    scheduler: Any
    progress: bool | None
    storage_options: Mapping[str, Any] | None


@dataclass(frozen=True)
class Runner:
    """Some data, and the means to make passes over it."""

    source: Source
    scheduler: Any = None
    progress: bool | None = None

    def run[T](self, job: Job[T]) -> T:
        with closing(Bar(self.source.size, self.progress)) as bar:
            return self.run_under(bar, job)

    def run_under[T](self, bar: Bar, job: Job[T]) -> T:
        """Run a job as one of several passes that share a bar."""
        scheduler = choose_scheduler(self.scheduler)
        progress = Progress(bar)
        fragments = self.source.fragments(job.request)
        with limit_for(job), closing(progress):
            if self.source.size is None:
                with scheduler(job, progress, task_memory(job, [])) as compute:
                    each = map if scheduler is in_turn else _overlapped
                    return merge_in_turn(job, each(compute, _waves(job, fragments)))
            runs = cut(job, list(fragments))
            if len(runs) == 1 and scheduler in (on_threads, in_turn):
                if not runs[0].partitions:  # Setting up workers would take longer than a small fit.
                    return runs[0].scan(job, (), partial(progress.report, 0))
                scheduler = in_turn
            with scheduler(job, progress, task_memory(job, runs)) as compute:
                return compute(runs) if runs else job.scan([])


def _waves[T](job: Job[T], fragments: Iterator[Fragment]) -> Iterator[list[Run]]:
    first = 0
    while wave := list(islice(fragments, WAVE)):
        yield cut(job, wave, first)
        first += len(wave)


def _overlapped[T](compute: Compute[T], waves: Iterable[list[Run]]) -> Iterator[T]:
    """Compute each wave while the next is read. A stream is read only by the calling thread."""
    background = ThreadPoolExecutor(1, "streamreg")
    running: list[Future[T]] = []
    try:
        for wave in waves:
            running.append(background.submit(compute, wave))
            if running[1:]:
                yield running.pop(0).result()
        yield from (future.result() for future in running)
    finally:
        background.shutdown(wait=False, cancel_futures=True)
