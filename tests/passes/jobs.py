"""Jobs that show how they were run, in a module that worker processes can import."""

import os
import signal
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from streamreg.sources import Request

FORMULA = "y ~ a + b + g"


def until(condition):
    deadline = time.monotonic() + 30
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return found


@contextmanager
def interrupted_when(condition):
    """Press Ctrl-C once the condition holds, and expect it to end the block."""
    main = threading.get_ident()
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(
        target=lambda: until(condition) and signal.pthread_kill(main, signal.SIGINT)
    ).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGINT, handler)


def bits(fit):
    return fit.params.to_numpy().tobytes(), fit.cov_params().to_numpy().tobytes(), fit.ssr, fit.nobs


def this_process():
    return [os.getpid()]


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@dataclass(frozen=True)
class Shape:
    """The tree of merges, as tuples whose leaves are lists of the row numbers scanned."""

    bulky: bool = False
    request = Request(("row",))

    def scan(self, batches):
        return [int(row) for batch in batches for row in np.from_dlpack(batch.data["row"])]

    def merge(self, parts):
        return tuple(parts)


def leaves(tree):
    return [leaf for part in tree for leaf in leaves(part)] if isinstance(tree, tuple) else [tree]


@dataclass(frozen=True)
class Observe:
    """The set of what `look` returns in scans and merges."""

    look: object
    ballast: bytes = b""
    request = Request(("row",))

    def scan(self, batches):
        list(batches)
        return set(self.look())

    def merge(self, parts):
        return set(self.look()).union(*parts)


@dataclass(frozen=True)
class Gated:
    """Another job, in which the scans after the first few wait for the file `open` to appear."""

    job: object
    folder: Path
    free: int = 0

    @property
    def request(self):
        return self.job.request

    def scan(self, batches):
        if len(list(self.folder.glob("done-*"))) >= self.free:
            (self.folder / f"waiting-{os.getpid()}").touch()
            until((self.folder / "open").exists)
        result = self.job.scan(batches)
        (self.folder / f"done-{time.time_ns()}").touch()
        return result

    def merge(self, parts):
        return self.job.merge(parts)

    def waiting(self):
        """The processes that have reached the gate."""
        return {int(path.name.partition("-")[2]) for path in self.folder.glob("waiting-*")}

    def open(self):
        (self.folder / "open").touch()
