"""Measure streamreg on a local cluster, and the costs from which a large one can be projected.

python -m benchmarks.cluster [PART ...]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import pyarrow.parquet as pq
from distributed import Client, LocalCluster

import streamreg as sr
from benchmarks.job import Job
from benchmarks.measure import difference
from benchmarks.table import markdown
from benchmarks.timing import ROOT, best_of, timed
from benchmarks.tools import decode, ours
from benchmarks.workloads import MANY, TALL, TRIPS
from streamreg.api.options import specify
from streamreg.design.design import bind
from streamreg.design.scan import Summarise
from streamreg.passes import Runner
from streamreg.sources import Request, open_source
from streamreg.sources.files import FileFragment

NUMERIC = Job(tuple(f"x{index}" for index in range(19)))
FACTORS = Job(("x0", "x1", "x2"), factors=("vendor", "payment", "month"))
Table = Iterator[Sequence[str]]


@contextmanager
def cluster(workers: int) -> Iterator[Client]:
    """Single-threaded workers of 1 GB on loopback. The scheduler runs in this process."""
    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit="1GB",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
        ) as local,
        Client(local) as client,
    ):
        yield client


def warm(call: Callable[[], Any]) -> float:
    call()
    return best_of(partial(timed, call), budget=3).seconds


def speed() -> Table:
    """Warm fits of the tall workload, beside decoding alone"""
    job = replace(NUMERIC, data=str(TALL.folder()))
    threads = warm(partial(ours.fit, job))
    yield "on", "seconds", "over threads", "decoding alone"
    yield "threads", f"{threads:.2f}", "1.00", f"{warm(partial(decode.fit, job)):.2f}"
    for workers in (1, 2):
        with cluster(workers) as client:
            seconds = warm(partial(ours.fit, job))
            floor = warm(partial(decode_on, client, job))
        yield f"{workers} of 1 thread", f"{seconds:.2f}", f"{seconds / threads:.2f}", f"{floor:.2f}"


def decode_on(client: Client, job: Job) -> None:
    def count_rows(path: str) -> int:
        with pq.ParquetFile(path, buffer_size=65536, pre_buffer=False) as file:
            return sum(map(len, file.iter_batches(decode.BATCH_ROWS, use_threads=False)))

    client.gather(client.map(count_rows, job.files, pure=False))


def peer() -> Table:
    """The tall workload beside dask-ml, on the same two workers"""
    from benchmarks.measure import local_cluster  # dask-ml needs more than 1 GB a worker.
    from benchmarks.tools import dask_newton

    job = replace(NUMERIC, data=str(TALL.folder()))
    with local_cluster() as address, Client(address):
        own = warm(partial(ours.fit, job))
        other = min(
            (timed(partial(dask_newton.fit, job)) for _ in range(2)), key=lambda run: run.seconds
        )
        gap = difference(other.result, ours.fit(job))
    yield "tool", "seconds", "over streamreg", "difference"
    yield "streamreg", f"{own:.2f}", "1.0", ""
    yield "dask-ml", f"{other.seconds:.2f}", f"{other.seconds / own:.1f}", f"{gap:.0e}"


def billion() -> Table:
    """Links to the tall workload's files, on two workers of 1 GB"""
    paths = sorted(TALL.folder(copies=63).iterdir())
    yield "rows", "seconds", "million rows/s", "worker MB", "client MB"
    with cluster(2) as client, ThreadPoolExecutor(1) as background:
        sr.ols(NUMERIC.formula, paths[:8])
        processes = [*map(psutil.Process, client.run(os.getpid).values()), psutil.Process()]
        for share in (8, 2, 1):
            fit = partial(sr.ols, NUMERIC.formula, paths[: len(paths) // share])
            running, peaks = background.submit(timed, fit), [0] * len(processes)
            while not running.done():
                peaks = list(
                    map(max, peaks, (own.memory_info().rss for own in processes), strict=True)
                )
                time.sleep(0.05)
            rows, seconds = running.result().result.nobs, running.result().seconds
            memory = (f"{size / 1e6:.0f}" for size in (max(peaks[:-1]), peaks[-1]))
            yield f"{rows:,.0f}", f"{seconds:.1f}", f"{rows / seconds / 1e6:.1f}", *memory


def files() -> Table:
    """Links to files of 1,000 rows, on two workers"""
    yield "files", "list and plan, s", "µs a file", "whole fit, s", "µs a file"
    with cluster(2):
        sr.ols(NUMERIC.formula, MANY.folder())
        for copies in (1, 5, 50):
            folder, count = MANY.folder(copies), MANY.files * copies
            calls = partial(plan, folder), partial(sr.ols, NUMERIC.formula, folder)
            yield f"{count:,}", *each([timed(call).seconds for call in calls], count)


def plan(folder: Path) -> None:
    list(open_source(folder).fragments(Request(("y",))))


def each(times: Iterable[float], count: int) -> list[str]:
    return [cell for s in times for cell in (f"{s:.2f}", f"{s / count * 1e6:.0f}")]


@dataclass(frozen=True)
class Empty:
    """A source of fragments without rows, so that a pass costs only its scheduling."""

    size: int

    def fragments(self, request: Request) -> Iterator[FileFragment]:
        return (FileFragment((), 1) for _ in range(self.size))


def tasks() -> Table:
    """Scans without rows, with their merges"""
    job = Summarise(bind(specify(NUMERIC.formula, {})[0], open_source(MANY.folder())))

    def run(count: int, scheduler: Any) -> float:
        source: Any = Empty(count)
        return timed(partial(Runner(source, scheduler, progress=False).run, job)).seconds

    yield "scans", "threads, s", "µs", "two workers, s", "µs", "scheduler and client CPU, s", "µs"
    with cluster(2) as client:
        run(10, client)
        for count in (1_000, 10_000):
            local, before = run(count, "threads"), time.process_time()
            times = local, run(count, client), time.process_time() - before
            yield f"{count:,}", *each(times, count)


def gil() -> Table:
    """The share of one thread's time in scans during which it holds the GIL, by py-spy"""
    yield "workload", "share"
    for workload, job in ((TALL, NUMERIC), (TRIPS, FACTORS), (MANY, NUMERIC)):
        fit = f"sr.ols({job.formula!r}, {str(workload.folder())!r}, scheduler='sync')"
        program = f"import streamreg as sr\n{fit}\ndef warm(): [{fit} for _ in range(4)]\nwarm()"
        held, total = (samples(program, flag) for flag in ("--gil", "--idle"))
        yield workload.name, f"{held / total:.0%}"


def samples(program: str, flag: str) -> int:
    spy = [
        str(Path(sys.executable).with_name("py-spy")),
        "record",
        "--rate=500",
        "--format=raw",
        flag,
    ]
    with tempfile.NamedTemporaryFile("r") as out:
        command = [*spy, "--nonblocking", "-o", out.name, "--", sys.executable, "-c", program]
        subprocess.run(command, cwd=ROOT, capture_output=True)  # Its status is unreliable.
        stacks = [line for line in out if "warm (" in line and "_scan (" in line]
    return sum(int(line.rpartition(" ")[2]) for line in stacks)


def s3() -> Table:
    """Files with two row groups on a local S3 server, read by two workers"""
    import fsspec

    from tests.s3 import Bucket, server

    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    bucket = Bucket("benchmark", server(), None)
    store = fsspec.filesystem("s3", **bucket.options)
    store.call_s3("create_bucket", Bucket=bucket.name)
    # The server reads a whole object for each request, so these are smaller than tall's.
    groups = {"row_group_size": 50_000}
    workload = replace(TALL, name="objects", rows=1_600_000, files=16, writer=groups)
    paths = sorted(workload.folder().iterdir())
    for path in paths:
        store.put_file(path, f"{bucket.url}/{path.name}")
    size = sum(path.stat().st_size for path in paths)
    yield "columns of 20", "requests a file", "MB a file", "share of its bytes"
    with cluster(2):
        for terms in (NUMERIC.terms, ("x3", "x9", "x15")):
            bucket.server.requests.clear()
            sr.ols(Job(terms).formula, bucket.url, storage_options=bucket.options)
            lengths = [length for *_, length in bucket.server.requests]
            means = (f"{total / len(paths):.0f}" for total in (len(lengths), sum(lengths) / 1e6))
            yield str(len(terms) + 1), *means, f"{sum(lengths) / size:.1%}"


PARTS: dict[str, Callable[[], Table]] = {
    part.__name__: part for part in (speed, peer, billion, files, tasks, gil, s3)
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.cluster", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: {', '.join(PARTS)}")
    names = parser.parse_args().parts or PARTS
    if unknown := [name for name in names if name not in PARTS]:
        parser.error(f"no part named {unknown[0]}; choose from {', '.join(PARTS)}")
    for name in names:
        header, *rows = PARTS[name]()
        print(f"\n{PARTS[name].__doc__}\n\n{markdown(header, rows)}", flush=True)


if __name__ == "__main__":
    main()
