"""Run jobs over a source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, TypedDict
from uuid import uuid4

from streamreg.errors import StreamregError
from streamreg.passes.job import Job, T
from streamreg.passes.plan import fan_in, runs
from streamreg.passes.progress import Progress
from streamreg.sources.base import Fragment, Source

#: How many results one task merges. Like the fragments, it does not depend on the workers, so
#: neither do the bits of the result.
FAN_IN = 8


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

    def run(self, job: Job[T]) -> T:
        if self.scheduler not in (None, "threads", "sync"):
            raise StreamregError(f"There is no scheduler {self.scheduler!r}.")
        fragments = self.source.fragments(job.request)
        # A stream's fragments hold their rows, so only a few are taken at a time.
        at_once = FAN_IN if self.source.size is None else None
        with Progress(self.source.size, self.progress) as progress:
            total: list[T] = []
            while some := list(islice(fragments, at_once)):
                result = self._compute(job, some, progress)
                total = [job.merge([*total, result]) if total else result]
            return total[0] if total else job.scan([])

    def _compute(self, job: Job[T], fragments: Sequence[Fragment], progress: Progress) -> T:
        if len(fragments) == 1 and not hasattr(fragments[0], "partition"):
            return _scan(job, (fragments[0],), progress)
        import dask

        token = uuid4().hex
        tasks = [
            dask.delayed(partial(_scan, job, run, progress), name=f"scan-{token}-{n}")(
                *(fragment.partition for fragment in run if hasattr(fragment, "partition"))
            )
            for n, run in enumerate(runs(job, fragments))
        ]
        merge = dask.delayed(job.merge, name=f"merge-{token}")
        while len(tasks) > 1:
            step = fan_in(job)
            tasks = [merge(tasks[at : at + step]) for at in range(0, len(tasks), step)]
        return tasks[0].compute(scheduler=self.scheduler or "threads")


def _scan(job: Job[T], run: Any, progress: Progress, *frames: Any) -> T:
    run = [f.loaded(frame) for f, frame in zip(run, frames, strict=True)] if frames else run
    return job.scan(b for f in run for b in progress.watch(f.read(job.request), f.size))
