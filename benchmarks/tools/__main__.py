"""Run one tool on one job, in a process of its own, and print its time and answer as JSON."""

import json
import sys
from contextlib import ExitStack
from functools import partial
from importlib import import_module

from benchmarks.job import Job
from benchmarks.timing import best_of, timed
from benchmarks.tools import MODULES


def main(tool: str, mode: str, definition: str) -> None:
    job = Job(**json.loads(definition))
    fit = partial(import_module(f"benchmarks.tools.{MODULES[tool]}").fit, job)
    with ExitStack() as stack:
        if job.scheduler:
            from distributed import Client

            stack.enter_context(Client(job.scheduler))  # becomes Dask's default
        call = timed(fit)
        if mode == "warm":
            call = best_of(partial(timed, fit))
    # A tool in another language times itself, so that starting it does not count.
    report = {"seconds": call.result.pop("seconds", call.seconds), "answer": call.result}
    print(json.dumps(report, default=lambda array: array.tolist()))


if __name__ == "__main__":
    main(*sys.argv[1:])
