"""What runs on a cluster's workers.

Jobs, runs and results travel as pickles that only a task opens. So the scheduler needs no
streamreg, a worker without the right one fails a task instead of a transfer, and Dask knows the
true size of every result.
"""

import pickle
from collections.abc import Callable
from io import BytesIO
from time import monotonic
from typing import Any

import cloudpickle
from distributed import get_worker

import streamreg
from streamreg.passes.blas import single_threaded
from streamreg.passes.job import Job
from streamreg.passes.plan import Report, Run

#: The seconds between a task's reports of its progress.
_INTERVAL = 1.0


def entry_point(job: Job[Any], topic: str | None) -> Callable[..., bytes]:
    """The function that every task calls. It pickles by value, so it loads on any worker."""
    pickled, version = cloudpickle.dumps(job), streamreg.__version__

    def enter(step: str, *inputs: object) -> bytes:
        from importlib.util import find_spec

        found = __import__("streamreg").__version__ if find_spec("streamreg") else None
        if found != version:
            has = f"has streamreg {found}" if found else "does not have streamreg"
            raise ImportError(f"{get_worker().address} {has}, and the client has {version}")
        from streamreg.passes.worker import perform

        return perform(pickled, topic, step, *inputs)

    return enter


def sealed(run: Run) -> BytesIO:
    """A run may hold credentials, and unlike bytes this shows nothing of itself in Dask's logs."""
    return BytesIO(cloudpickle.dumps(run))


def perform(pickled: bytes, topic: str | None, step: str, *inputs: Any) -> bytes:
    job: Job[Any] = pickle.loads(pickled)
    with single_threaded():
        if step == "merge":
            result = job.merge([pickle.loads(part) for part in inputs])
        else:
            run: Run = pickle.loads(inputs[0].getvalue())
            result = run.scan(job, inputs[1:], _reporter(run, topic))
    return cloudpickle.dumps(result)


def _reporter(run: Run, topic: str | None) -> Report:
    """Publishes a run's totals now and then, and at its end, if the client shows progress."""
    whole = sum(fragment.size for fragment in run.fragments)
    due = monotonic() + _INTERVAL

    def report(rows: int, size: int) -> None:
        nonlocal due
        if topic and (size == whole or monotonic() > due):
            due = monotonic() + _INTERVAL
            get_worker().log_event(topic, (run.number, rows, size))

    return report
