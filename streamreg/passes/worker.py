"""What runs on a cluster's workers."""

import pickle
from time import monotonic
from typing import Any

import cloudpickle
from distributed import get_worker

from streamreg.passes.blas import limit_for
from streamreg.passes.job import Job
from streamreg.passes.plan import Report, Run

#: The seconds between a task's reports of its progress.
_INTERVAL = 1.0


def perform(pickled: bytes, topic: str | None, step: str, *inputs: Any) -> bytes:
    job: Job[Any] = pickle.loads(pickled)
    with limit_for(job):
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
