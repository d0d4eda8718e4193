"""Run a pass on this machine: in the calling thread, on threads, or in processes."""

import os
import pickle
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache, partial
from multiprocessing import Pipe
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any

from streamreg.errors import StreamregError
from streamreg.memory import available_memory
from streamreg.passes.blas import limit_for
from streamreg.passes.job import Job
from streamreg.passes.plan import Run, build_graph
from streamreg.passes.progress import Progress

#: Scans some runs and merges their results.
type Compute[T] = Callable[[Sequence[Run]], T]

#: The seconds that Ctrl-C waits for a task which is in the middle of a download or a compilation.
_GRACE = 1.0
#: What a process takes for Python, the libraries and the compiled kernels.
_PROCESS_BYTES = 256 << 20


@contextmanager
def in_turn[T](job: Job[T], progress: Progress, task_bytes: int) -> Iterator[Compute[T]]:
    yield partial(_compute, job, partial(_scan, job, progress), None)


@contextmanager
def on_threads[T](job: Job[T], progress: Progress, task_bytes: int) -> Iterator[Compute[T]]:
    with _threads(progress, _workers(task_bytes)) as pool:
        yield partial(_compute, job, partial(_scan, job, progress), pool)


@contextmanager
def in_processes[T](job: Job[T], progress: Progress, task_bytes: int) -> Iterator[Compute[T]]:
    """Dask's threads hand each scan to a process, so each result travels only once.

    The job lies in a private file, which each process reads once.
    """
    import cloudpickle

    workers = _workers(task_bytes + _PROCESS_BYTES)

    def scan(run: Run, *frames: Any) -> T:
        try:
            result, totals = processes.submit(_scan_stored, path, run, frames).result()
        except BrokenExecutor as error:
            raise StreamregError(
                "A worker process died, perhaps for lack of memory. Use the threads scheduler."
            ) from error
        progress.report(run.number, *totals)
        return result

    with TemporaryDirectory(prefix="streamreg-") as folder, _threads(progress, workers) as pool:
        (path := Path(folder, "job")).write_bytes(cloudpickle.dumps(job))
        with _processes(workers) as processes:
            yield partial(_compute, job, scan, pool)


#: Pools by their size, and what ends them, while they are kept.
_KEPT: ContextVar[tuple[dict[int, Any], ExitStack] | None] = ContextVar("pools", default=None)


@contextmanager
def keeping_processes() -> Iterator[None]:
    """Let the passes in here share their processes, which take a second to start."""
    with ExitStack() as ending:
        ending.callback(_KEPT.reset, _KEPT.set(({}, ending)))
        yield


@contextmanager
def _processes(workers: int) -> Iterator[Any]:
    # Unlike multiprocessing, loky does not run the user's script again in each process.
    from loky import ProcessPoolExecutor

    with ExitStack() as own:
        pools, ending = _KEPT.get() or ({}, own)
        if workers not in pools:
            lifeline, _ = map(ending.enter_context, Pipe(duplex=False))
            pools[workers] = ProcessPoolExecutor(workers, initializer=_adopt, initargs=(lifeline,))
            ending.callback(pools[workers].shutdown, kill_workers=True)
        try:
            yield pools[workers]
        except BaseException:
            pools.pop(workers).shutdown(kill_workers=True)
            raise


def _compute[T](
    job: Job[T], scan: Callable[..., T], pool: ThreadPoolExecutor | None, runs: Sequence[Run]
) -> T:
    if len(runs) == 1 and not runs[0].partitions:
        return scan(runs[0])  # Importing Dask would take longer than a small fit.
    import dask.local
    import dask.threaded

    graph = build_graph(job, runs, lambda run: [partial(scan, run)], [partial(_merge, job)])
    # The futures of a persisted frame, and the barriers of a shuffle between workers.
    if any(type(task).__module__.startswith("distributed.") for task in graph.tasks.values()):
        raise StreamregError(
            "The Dask frame was persisted, or is merged or sorted, on a cluster, so only that "
            "cluster can compute it. Give its client as scheduler, or leave scheduler out."
        )
    if pool is None:
        return dask.local.get_sync(graph.tasks, graph.root)
    return dask.threaded.get(graph.tasks, graph.root, pool=pool)


def _scan[T](job: Job[T], progress: Progress, run: Run, *frames: Any) -> T:
    progress.check()
    with limit_for(job):
        return run.scan(job, frames, partial(progress.report, run.number))


def _merge[T](job: Job[T], *parts: T) -> T:
    with limit_for(job):
        return job.merge(parts)


def _workers(task_bytes: int) -> int:
    """One for each core, if memory holds so many tasks. Their number never changes a result."""
    import dask.system

    cores = dask.config.get("num_workers", None) or dask.system.CPU_COUNT
    return min(cores, max(available_memory() // task_bytes, 1))


@contextmanager
def _threads(progress: Progress, count: int) -> Iterator[ThreadPoolExecutor]:
    """Threads that end with the pass, so that no task writes a file after it has failed."""
    pool = ThreadPoolExecutor(count, "streamreg")
    patience = None
    try:
        yield pool
    except KeyboardInterrupt:
        patience = _GRACE
        raise
    finally:
        progress.close()
        closing = Thread(target=pool.shutdown, daemon=True)
        closing.start()
        closing.join(patience)


def _adopt(lifeline: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which ends us.
    Thread(target=_end_with_parent, args=(lifeline,), daemon=True).start()


def _end_with_parent(lifeline: Any) -> None:
    """Nothing is ever sent. The pipe closes when the parent ends, even if it is killed."""
    with suppress(EOFError, OSError):
        lifeline.recv_bytes()
    os._exit(1)


@lru_cache(maxsize=1)
def _stored_job(path: Path) -> Job[Any]:
    return pickle.loads(path.read_bytes())


def _scan_stored(path: Path, run: Run, frames: Sequence[Any]) -> tuple[Any, list[int]]:
    totals = [0, 0]

    def report(rows: int, size: int) -> None:
        totals[:] = rows, size

    with limit_for(job := _stored_job(path)):
        return run.scan(job, frames, report), totals
