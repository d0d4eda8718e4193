"""How work travels to a cluster's workers.

Jobs, runs and results travel as pickles that only a task opens. So the scheduler needs no
streamreg, a worker without the right one fails a task instead of a transfer, and Dask knows the
true size of every result.
"""

from collections.abc import Callable
from io import BytesIO
from typing import Any

import cloudpickle
from distributed import get_worker

from streamreg.passes.job import Job
from streamreg.passes.plan import Run
from streamreg.version import __version__


def entry_point(job: Job[Any], topic: str | None) -> Callable[..., bytes]:
    """The function that every task calls. It pickles by value, so it loads on any worker."""
    pickled, version = cloudpickle.dumps(job), __version__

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
