"""What saving a model and keeping it current cost: ``python -m benchmarks.store [CASE...]``."""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import streamreg as sr
from benchmarks.table import markdown
from benchmarks.timing import Timing, best_of, timed
from benchmarks.workloads import PANEL, SEED, TALL, WIDE, Workload, normal

HEADER = ["Case", "Fit, s", "Fit and save, s", "Add a file, s", "Remove it, s", "Result, s", "MB"]
_DISTINCT_FILES = 20

#: Gives a folder of files in some scratch space, and one more file like them.
Data = Callable[[Path], tuple[Path, Path]]


def generated(files: int, rows: int, scratch: Path) -> tuple[Path, Path]:
    """Files of 20 columns, most of them hard links to the first few."""
    folder, rng = scratch / "data", np.random.default_rng(SEED)
    folder.mkdir()
    for number in range(files):
        path = folder / f"{number}.parquet"
        if number < _DISTINCT_FILES:
            pq.write_table(pa.table(normal(rng, rows)), path)
        else:
            path.hardlink_to(folder / f"{number % _DISTINCT_FILES}.parquet")
    return folder, folder / "0.parquet"


def existing(workload: Workload, scratch: Path) -> tuple[Path, Path]:
    return workload.folder(), min(workload.folder().iterdir())


CASES: dict[str, tuple[str, Data]] = {
    "tall": ("y ~ .", partial(existing, TALL)),
    "200-files": ("y ~ .", partial(generated, 200, 80_000)),
    "10000-files": ("y ~ .", partial(generated, 10_000, 1_000)),
    "200-terms": ("y ~ .", partial(existing, WIDE)),
    "panel": ("y ~ x0 + x1 + x2 + x3 + x4 | worker + firm + year", partial(existing, PANEL)),
}


def measure(formula: str, data: Data, scratch: Path) -> list[str]:
    folder, sample = data(scratch)
    path = scratch / "model.streamreg"
    extra = shutil.copy(sample, scratch / "extra.parquet")

    def save() -> Timing:
        path.unlink(missing_ok=True)
        return timed(lambda: (sr.Model.create(path, formula).update(folder), result())[1])

    def result() -> sr.Result:
        return sr.Model.open(path).result()

    sr.ols(formula, sample)  # loads the kernels
    fit, saved = best_of(partial(timed, partial(sr.ols, formula, folder)), 3), best_of(save, 3)
    np.testing.assert_allclose(saved.result.params, fit.result.params, rtol=1e-9)
    megabytes, model = path.stat().st_size / 1e6, sr.Model.open(path)
    removals = []

    def add() -> Timing:
        timing = timed(partial(model.update, extra, restore=True))
        removals.append(timed(partial(model.remove, extra)).seconds)
        return timing

    added, shown = best_of(add), best_of(partial(timed, result))
    seconds = [fit.seconds, saved.seconds, added.seconds, min(removals), shown.seconds]
    return [*(f"{value:.3f}" for value in seconds), f"{megabytes:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    rows = []
    for name in parser.parse_args().cases or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            rows.append([name, *measure(*CASES[name], Path(scratch))])
    print(markdown(HEADER, rows))


if __name__ == "__main__":
    main()
