"""The first run after installing, when nothing is compiled: ``python -m benchmarks.first_run``.

Each case runs as a process with an empty cache of compiled code, and then again with what that
left there. The second run compiles any small solves that the first ran as Python.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.measure import STREAMREG
from benchmarks.table import markdown
from benchmarks.timing import best_of, timed_process
from examples.flights import write_flights

#: The analysis in the README.
ANALYSIS = """
import sys, streamreg as sr
fit = sr.ols("arr_delay ~ dep_delay + np.log(distance) + C(origin)", sys.argv[1])
print(fit.summary(), fit.diagnostics(), fit.get_robustcov_results(cluster="dest").bse)
"""


def commands(flights: str) -> dict[str, list[str]]:
    return {
        "A numeric fit": [STREAMREG, "fit", "arr_delay ~ dep_delay + distance", flights],
        "A fit with a factor": [STREAMREG, "fit", "arr_delay ~ dep_delay + C(carrier)", flights],
        "The README's analysis": [sys.executable, "-c", ANALYSIS, flights],
        "`streamreg compile`": [STREAMREG, "compile"],
    }


def timings(command: list[str]) -> list[str]:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NUMBA_CACHE_DIR"] = cache
        first, second = (timed_process(command).seconds for _ in range(2))
        later = best_of(partial(timed_process, command)).seconds
    return [f"{seconds:.2f}" for seconds in (first, second, later)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_flights(Path(folder))
        rows = [[name, *timings(command)] for name, command in commands(folder).items()]
    print(markdown(["Process", "First, s", "Second, s", "Later, s"], rows))
