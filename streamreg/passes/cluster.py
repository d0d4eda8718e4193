"""Run a pass on a dask.distributed cluster. Workers read and merge; the client gets the total."""

import logging
import operator
import pickle
import random
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from itertools import cycle
from time import monotonic
from typing import Any
from uuid import uuid4

import dask.base
from distributed import Client, Future, KilledWorker
from distributed.scheduler import NoWorkerError

from streamreg.errors import StreamregError, TemporaryError
from streamreg.passes.job import Job
from streamreg.passes.local import Compute
from streamreg.passes.plan import Graph, Run, build_graph, task_name
from streamreg.passes.progress import Progress
from streamreg.passes.transport import entry_point, sealed

#: The seconds allowed for reaching a scheduler by its address.
CONNECT_TIMEOUT = 10.0
#: The seconds between looks at whether a waiting pass has any workers.
WORKER_INTERVAL = 10.0
_POLL = 0.25


@contextmanager
def on_cluster[T](
    scheduler: Client | str, job: Job[T], progress: Progress, task_bytes: int
) -> Iterator[Compute[T]]:
    """The cluster's owner has chosen its threads, and Dask pauses a worker short of memory."""
    with _connected(scheduler) as client, _explained(client), _topic(client, progress) as topic:
        # As the result of a task the job reaches each worker once, and outlives them all.
        enter = entry_point(job, topic)
        with _any_size():
            entry = client.submit(lambda: enter, key=f"{task_name(job, 'job')}-{uuid4().hex}")

        def compute(runs: Sequence[Run]) -> T:
            call = (operator.call, entry)
            graph = build_graph(job, runs, lambda r: (*call, "scan", sealed(r)), (*call, "merge"))
            spread = nullcontext() if runs[0].partitions else _spread(client, graph)
            with spread, _any_size():
                total = client.get(graph.tasks, graph.root, sync=False)
            try:
                return pickle.loads(_result(client, total, progress))
            finally:
                total.release()  # which cancels whatever has not run

        try:
            yield compute
        finally:
            entry.release()


def _connected(scheduler: Client | str) -> AbstractContextManager[Client]:
    if isinstance(scheduler, str):
        try:
            return closing(Client(scheduler, timeout=CONNECT_TIMEOUT, set_as_default=False))
        except (OSError, ValueError, TypeError) as error:
            raise TemporaryError(
                f"Cannot reach a Dask scheduler at {scheduler} ({error}). "
                "Check the address, and that the scheduler is running."
            ) from None
    if scheduler.asynchronous:
        raise StreamregError("The Dask client is asynchronous. Give its scheduler's address.")
    if scheduler.status != "running":
        raise StreamregError(
            "The Dask client is closed, or has lost its scheduler. Give another as scheduler."
        )
    return nullcontext(scheduler)


@contextmanager
def _explained(client: Client) -> Iterator[None]:
    """Turn the ways in which a cluster fails into refusals. A task's own errors pass through."""
    try:
        yield
    except ImportError as error:
        raise StreamregError(
            f"A worker cannot run this job: {error}. Install the client's packages on every worker."
        ) from None
    except KilledWorker:
        raise StreamregError(
            "One task was running each time that several workers of the cluster died. "
            "See their logs; they may need more memory for each thread."
        ) from None
    except NoWorkerError:
        raise TemporaryError("No worker joined the cluster in time. Start some.") from None
    except (CancelledError, OSError) as error:
        if isinstance(error, OSError) and client.status == "running":
            raise
        raise TemporaryError(
            "The work was lost: the cluster has stopped, restarted or become unreachable. Run "
            "again once it is back. A saved model resumes from the files that it had finished."
        ) from None


@contextmanager
def _topic(client: Client, progress: Progress) -> Iterator[str | None]:
    """Where workers publish their progress, if it is shown."""
    if not progress.show:
        yield None
        return
    topic = f"streamreg-{uuid4().hex}"
    client.subscribe_topic(topic, lambda event: progress.record(*event[1]))
    try:
        yield topic
    finally:
        if client.status == "running":
            client.unsubscribe_topic(topic)


def _any_size() -> AbstractContextManager[Any]:
    """Dask warns of large graphs with advice that a user of streamreg cannot follow."""
    return dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"})


def _spread(client: Client, graph: Graph) -> AbstractContextManager[Any]:
    """Suggest a worker for each scan, when they are too few for Dask to queue.

    It would give them all to the one worker that has the job, and move them only a second later.
    """
    threads = client.nthreads()
    if len(graph.scans) > 2 * sum(threads.values()):
        return nullcontext()
    workers = random.Random().sample(list(threads), len(threads))
    places: dict[Any, Any] = {key: [] for key in graph.tasks}
    places.update(zip(graph.scans, cycle(workers)))
    return dask.base.annotate(workers=places.get, allow_other_workers=True)


def _result(client: Client, future: Future[bytes], progress: Progress) -> bytes:
    """Wait, even with no workers: those of a job queue or an adaptive cluster come late."""
    due = monotonic() + WORKER_INTERVAL
    had_workers = True
    while not future.done():
        progress.check()
        if monotonic() > due:
            due, has_workers = monotonic() + WORKER_INTERVAL, bool(client.nthreads())
            if had_workers and not has_workers:
                logging.getLogger("streamreg").warning("Waiting for the cluster to have a worker.")
            had_workers = has_workers
        with suppress(TimeoutError):
            future.exception(timeout=_POLL)  # waits for the end, whether or not in an error
    return future.result()
