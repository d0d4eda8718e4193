"""Every feature through every interface, on few rows and many: ``python -m benchmarks.features``.

A feature is written once, as a command. In Python and on the cluster it runs in this process.
"""

import io
import shlex
import sys
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial

import numpy as np
from distributed import Client
from numpy.random import Generator

from benchmarks.measure import STREAMREG, local_cluster
from benchmarks.table import markdown
from benchmarks.timing import best_of, timed, timed_process
from benchmarks.workloads import Columns, Workload, normal
from streamreg.cli import main


def draw(rng: Generator, rows: int) -> Columns:
    columns = normal(rng, rows, columns=6)
    keys = {"g": rng.integers(12, size=rows), "firm": rng.integers(rows // 100, size=rows)}
    keys["day"] = np.arange(rows) * 1000 // rows
    return columns | keys | {"t": np.arange(rows), "z": columns["x4"] + rng.standard_normal(rows)}


LARGE = Workload("features", draw, rows=20_000_000, files=10)
SMALL = replace(LARGE, name="features-small", rows=10_000, files=1)

TERMS = "y ~ x0 + x1 + x2 + x3"
FIT = f"'{TERMS} + x4 + C(g)' {{data}}"
FEATURES = {
    "Fit": f"fit {FIT}",
    "Fit and save": f"fit {FIT} --save {{scratch}}/model --overwrite",
    "HC1": f"fit {FIT} --cov-type HC1",
    "HC3": f"fit {FIT} --cov-type HC3",
    "Two-way clusters": f"fit {FIT} --cluster firm,g",
    "HAC, 10 lags": f"fit {FIT} --cov-type HAC --time t --maxlags 10",
    "Absorbed effects": f"fit '{TERMS} + x4 | firm + g' {{data}}",
    "Instruments": f"fit '{TERMS} | x4 ~ z' {{data}}",
    "By group": f"fit '{TERMS} + x4' {{data}} --by firm",
    "Logit": "fit 'I(y > 0) ~ x0 + x1 + x2 + x3 + C(g)' {data} --family binomial",
    "scale and poly": "fit 'y ~ scale(x0) * center(x1) + poly(x2, 3)' {data}",
    "bs, df=6": f"fit '{TERMS} + bs(x4, df=6)' {{data}}",
    "cr, df=6": f"fit '{TERMS} + cr(x4, df=6, constraints=\"center\")' {{data}}",
    "Marginal effects": f"fit {FIT} --margins x0,g",
    "Describe": f"fit {FIT} --describe",
    "Save with HC1": f"fit {FIT} --cov-type HC1 --save {{scratch}}/robust --overwrite",
    "Save with clusters": f"fit {FIT} --cluster day --save {{scratch}}/robust --overwrite",
    "Table": "table {scratch}/model {scratch}/robust",
    "Lasso, 5 folds": f"lasso {FIT}",
    "Diagnostics": f"fit {FIT} --diagnostics",
    "Report": "report {scratch}/model --out {scratch}/report.html --overwrite",
    "Held-out error": "evaluate {scratch}/model {data}",
    "Write predictions": "predict {scratch}/model {data} --out {scratch}/out --overwrite",
}


NAMES = sys.argv[1:] or list(FEATURES)


def in_process(arguments: list[str]) -> float:
    def run() -> None:
        with redirect_stdout(io.StringIO()):
            if main(arguments):
                raise RuntimeError(f"{shlex.join(arguments)} was refused")

    run()
    return best_of(partial(timed, run), budget=1).seconds


def timings(workload: Workload) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as scratch:
        paths = {"data": shlex.quote(str(workload.folder())), "scratch": shlex.quote(scratch)}
        for command in (FEATURES[name] for name in NAMES):
            arguments = [*shlex.split(command.format(**paths)), "--no-progress"]
            local = [*arguments, "--scheduler", "threads"]
            seconds = in_process(local), timed_process([STREAMREG, *local]).seconds
            yield [f"{own:.2f}" for own in (*seconds, in_process(arguments))]


if __name__ == "__main__":
    with local_cluster() as address, Client(address):
        rows = zip(NAMES, list(timings(SMALL)), list(timings(LARGE)), strict=True)
    interfaces = ["Python", "Command", "Cluster"]
    header = ["Feature", *(f"{name}, {size}" for size in ("10k", "20M") for name in interfaces)]
    print(markdown(header, [[name, *few, *many] for name, few, many in rows]))
