"""What cross-validated paths cost beside a plain fit: ``python -m benchmarks.penalties``.

Each path has 100 alphas and 5 folds. The exit status is 1 if the lasso misses its target on tall.
"""

import sys
from argparse import ArgumentParser
from functools import partial

import streamreg as sr
from benchmarks.timing import timed
from benchmarks.workloads import TALL, WIDE

#: The most that a lasso path on tall may cost, in plain fits.
TARGET = 1.5
FITS = (sr.ols, sr.lasso, sr.ridge, sr.elastic_net)
ROUNDS = 5


def main() -> int:
    workloads = {workload.name: workload for workload in (TALL, WIDE)}
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", choices=workloads, default="tall")
    workload = workloads[parser.parse_args().workload]
    calls = [partial(fit, "y ~ .", workload.folder(), progress=False) for fit in FITS]
    # Taking turns exposes all fits to the same drift in the machine's speed.
    rounds = [[timed(call).seconds for call in calls] for _ in range(ROUNDS)]
    best = dict(zip(FITS, map(min, zip(*rounds, strict=True)), strict=True))
    print("| Fit | Seconds | Plain fits |\n| --- | ---: | ---: |")
    for fit, seconds in best.items():
        print(f"| {fit.__name__} | {seconds:.3f} | {seconds / best[sr.ols]:.2f} |")
    return int(workload is TALL and best[sr.lasso] > TARGET * best[sr.ols])


if __name__ == "__main__":
    sys.exit(main())
