"""Measure one tool on one job, and compare answers."""

import json
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.job import Answer, Job
from benchmarks.timing import Timing, best_of, timed_process

STREAMREG = str(Path(sysconfig.get_path("scripts"), "streamreg"))


@dataclass(frozen=True)
class Measurement:
    seconds: float  # of one call, after imports
    process: Timing  # of a fresh process that fits once
    answer: Answer


def measure(tool: str, job: Job, once: bool = False, whole: bool = True) -> Measurement:
    """Time warm calls and whole processes, or with `once` a single process and its only call.

    Without `whole`, the process is the one that made the warm calls.
    """
    child = [sys.executable, "-m", "benchmarks.tools", tool]
    definition = json.dumps(asdict(job))
    # This first process also fills the page cache and Numba's cache for the later ones.
    process = timed_process([*child, "once" if once else "warm", definition])
    report = json.loads(process.result.splitlines()[-1])
    if whole and not once:
        command = command_line(job) if tool == "streamreg" else [*child, "once", definition]
        process = best_of(partial(timed_process, command))
    return Measurement(report["seconds"], process, report["answer"])


def command_line(job: Job) -> list[str]:
    options = job.options | ({"scheduler": job.scheduler} if job.scheduler else {})
    flags = [
        f"--{name.replace('_', '-')}={value}"
        for name, given in options.items()
        for value in (given if isinstance(given, list) else [given])
    ]
    return [STREAMREG, "fit", job.formula, job.data, "--json", *flags]


def difference(answer: Answer, reference: Answer) -> float:
    """The worst gap in coefficients or standard errors, relative to the largest of their kind.

    A tool may give no standard errors, or leave out terms that it absorbs. A term that the
    reference lacks, or a NaN, gives NaN, which is within no tolerance.
    """
    gaps = []
    for kind in answer.keys() & reference.keys():
        if not answer[kind].keys() <= reference[kind].keys():
            return np.nan
        given = np.array(list(answer[kind].values()))
        expected = np.array([reference[kind][term] for term in answer[kind]])
        if given.shape != expected.shape:
            return np.nan
        gaps.append(np.abs(given - expected).max() / np.abs(expected).max())
    return float(np.max(gaps))


@contextmanager
def local_cluster(workers: int = 2) -> Iterator[str]:
    """The address of a cluster of single-threaded worker processes on loopback."""
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
    ) as cluster:
        yield cluster.scheduler_address
