"""How a pass is cut into tasks. It depends on the data alone, and so do the bits of the result."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any
from uuid import uuid4

from streamreg.passes.job import Job
from streamreg.sources.base import Batch, Fragment

#: The fragments in a task of a bulky job. A source has about twice as many, until it passes 4 GB.
_CHAINED = 8
#: Dask's scheduler spends about a millisecond on a task, however many workers there are.
MOST_RUNS = 1 << 14

#: Told how many rows, and how much of the source's size, a run has finished in all.
Report = Callable[[int, int], None]


@dataclass(frozen=True)
class Run:
    """The consecutive fragments that one task scans."""

    #: Its place in the pass.
    number: int
    fragments: tuple[Any, ...]

    @property
    def partitions(self) -> list[Any]:
        """The delayed frames that hold its rows, if the source is a Dask DataFrame."""
        return [part.partition for part in self.fragments if hasattr(part, "partition")]

    def scan[T](self, job: Job[T], frames: Sequence[Any], report: Report) -> T:
        """The job's result for these rows, given the computed `partitions`."""
        fragments = self.fragments
        if frames:
            fragments = tuple(f.loaded(frame) for f, frame in zip(fragments, frames, strict=True))
        return job.scan(_counted(job, fragments, report))


def _counted[T](job: Job[T], fragments: Iterable[Fragment], report: Report) -> Iterator[Batch]:
    request = job.request
    rows = size = 0
    for fragment in fragments:
        for batch in fragment.read(request):
            yield batch
            rows += batch.data.num_rows
            report(rows, size)
        size += fragment.size
        report(rows, size)


def cut[T](job: Job[T], fragments: Sequence[Fragment], first: int = 0) -> list[Run]:
    """A run for each fragment or, if that would be too many, fewer runs of about equal size."""
    count = MOST_RUNS
    if is_bulky(job):  # An even number keeps two cores busy.
        count = min(2 * max(len(fragments) // (2 * _CHAINED), 1), count)
    if len(fragments) <= count:
        return [Run(at, (fragment,)) for at, fragment in enumerate(fragments, first)]
    ends = [0, *accumulate(max(fragment.size, 1) for fragment in fragments)]
    # A fragment belongs to the run that holds its middle.
    places = groupby(
        range(len(fragments)), lambda at: (ends[at] + ends[at + 1]) * count // (2 * ends[-1])
    )
    return [Run(first + place, tuple(fragments[at] for at in group)) for place, group in places]


@dataclass(frozen=True)
class Graph:
    """Dask tasks by key."""

    tasks: dict[Any, Any]
    scans: list[Any]
    root: Any


def build_graph[T](
    job: Job[T], runs: Sequence[Run], scan: Callable[[Run], Sequence[Any]], merge: Sequence[Any]
) -> Graph:
    """A task for each run, under a tree of merges.

    `scan(run)` and `merge` are each a function and its first arguments. A scan is also passed its
    run's partitions, and a merge the results that it joins.
    """
    from dask.task_spec import Task, TaskRef

    tasks: dict[Any, Any] = {}
    for graph in {id(p.dask): p.dask for run in runs for p in run.partitions}.values():
        tasks.update(graph)
    token = uuid4().hex  # Dask would reuse the results of equal keys, and files change.

    def add(step: str, call: Sequence[Any], inputs: Iterable[Any]) -> Any:
        key = (f"{task_name(job, step)}-{token}", len(tasks))
        tasks[key] = Task(key, *call, *map(TaskRef, inputs))
        return key

    level = scans = [add("scan", scan(run), (p.key for p in run.partitions)) for run in runs]
    width = _fan_in(job)
    while len(level) > 1:
        groups = [level[at : at + width] for at in range(0, len(level), width)]
        level = [add("merge", merge, group) if group[1:] else group[0] for group in groups]
    return Graph(tasks, scans, level[0])


def task_name[T](job: Job[T], step: str) -> str:
    """What Dask's dashboard calls a step, such as ``streamreg-summarise-scan``."""
    return f"streamreg-{type(job).__name__.strip('_').lower()}-{step}"


def merge_in_turn[T](job: Job[T], results: Iterable[T]) -> T:
    """Merge results as they come. As in counting, a full level carries to the one above."""
    pending: list[tuple[int, T]] = []
    width = _fan_in(job)
    for result in results:
        pending.append((0, result))
        while len(pending) >= width and (level := pending[-width][0]) == pending[-1][0]:
            pending[-width:] = [(level + 1, job.merge([part for _, part in pending[-width:]]))]
    parts = [part for _, part in pending]
    while parts[1:]:
        parts[-width:] = [job.merge(parts[-width:])]
    return parts[0] if parts else job.scan([])


def is_bulky[T](job: Job[T]) -> bool:
    return getattr(job, "bulky", False)


def _fan_in[T](job: Job[T]) -> int:
    """How many results one task merges."""
    return 2 if is_bulky(job) else 8
