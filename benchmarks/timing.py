"""Time a call or a whole process. Imports nothing heavy, since timed processes import it."""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent


@dataclass(frozen=True)
class Timing:
    seconds: float
    result: Any  # what a call returned, or a process printed
    megabytes: float | None = None  # peak resident memory, of a process


def timed(call: Callable[[], Any]) -> Timing:
    start = time.perf_counter()
    result = call()
    return Timing(time.perf_counter() - start, result)


def best_of(measure: Callable[[], Timing], budget: float = 1.5, most: int = 5) -> Timing:
    """The fastest of up to `most` runs, starting no more once `budget` seconds are spent."""
    runs = [measure()]
    while len(runs) < most and sum(run.seconds for run in runs) < budget:
        runs.append(measure())
    return min(runs, key=lambda run: run.seconds)


def timed_process(command: Sequence[str]) -> Timing:
    """Run a command to its end. If it fails, `CalledProcessError` holds its stderr.

    A process inherits its parent's peak memory, so a small go-between starts and measures it.
    """
    launcher = [sys.executable, "-m", "benchmarks.timing", *command]
    done = subprocess.run(launcher, cwd=ROOT, capture_output=True, text=True, check=True)
    return Timing(**json.loads(done.stdout))


def _launch(command: Sequence[str]) -> int:
    run = timed(partial(subprocess.run, command, stdout=subprocess.PIPE, text=True))
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit
    print(json.dumps(asdict(Timing(run.seconds, run.result.stdout, peak / 1e6))))
    return int(run.result.returncode)


if __name__ == "__main__":
    sys.exit(_launch(sys.argv[1:]))
