"""What a saved panel model costs in room and time: ``python -m benchmarks.panels [CASE...]``.

Each case is saved without its last file, which an update then adds. An update solves the model, for
its history, and a result solves it again. A refit is a plain fit of all the files.
"""

import argparse
import os
import shutil
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.random import Generator

import streamreg as sr
from benchmarks.table import markdown
from benchmarks.timing import Timing, best_of, timed
from benchmarks.workloads import PANEL, Columns, Workload, labels, with_response

HEADER = ["Case", "MB", "Of Parquet", "Save, s", "Refit, s", "Update, s", "Of a refit"]
HEADER += ["Result, s"]
_DAYS = 365


def visits(rng: Generator, rows: int) -> Columns:
    """A year of days in order, on each of which about a tenth of the customers come."""
    customers = 10 * rows // _DAYS
    customer, day = rng.integers(customers, size=rows), np.arange(rows) * _DAYS // rows
    effects = rng.standard_normal(customers)[customer] + np.sin(day)
    x = rng.standard_normal((2, rows)) + 0.3 * effects
    days = pa.array(20_454 + day, pa.int32()).cast(pa.date32())
    return with_response(rng, x, effects) | {"customer": customer, "day": days}


def named_visits(rng: Generator, rows: int) -> Columns:
    columns = visits(rng, rows)
    numbers = rng.integers(1 << 40, size=columns["customer"].max() + 1)
    return columns | {"customer": labels(columns["customer"], [f"C{n:010X}" for n in numbers])}


@dataclass(frozen=True)
class Case:
    workload: Workload
    formula: str
    cluster: str | None = None


DAILY = Workload("daily", visits, rows=_DAYS * 9_000, files=_DAYS)
CASES = {
    "panel": Case(
        replace(PANEL, name="panel-and-a-tenth", rows=11_000_000, files=11),
        "y ~ x0 + x1 + x2 + x3 + x4 | worker + firm + year",
    ),
    "daily": Case(DAILY, "y ~ x0 + x1 | customer + day"),
    "daily-clustered": Case(DAILY, "y ~ x0 + x1 | customer + day", "customer"),
    "daily-text": Case(
        replace(DAILY, name="daily-text", draw=named_visits), "y ~ x0 + x1 | customer + day"
    ),
}


def column_bytes(path: Path) -> int:
    """What a file's columns take without its footer. The cases use them all."""
    metadata = pq.read_metadata(path)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    return sum(g.column(at).total_compressed_size for g in groups for at in range(g.num_columns))


def measure(case: Case, scratch: Path) -> list[str]:
    files = sorted(case.workload.folder().iterdir())
    saved, updated = scratch / "saved.streamreg", scratch / "updated.streamreg"
    fit = partial(sr.ols, case.formula, cluster=case.cluster)

    def update() -> Timing:
        model = sr.Model.open(shutil.copy(saved, updated))
        os.sync()  # or the update would wait for the copy to reach the disk
        return timed(partial(model.update, files[-1]))

    refit = best_of(partial(timed, partial(fit, files)), 6, 3)
    model = sr.Model.create(saved, case.formula, cluster=case.cluster)
    saving = timed(partial(model.update, files[:-1]))
    added = best_of(update, 4, 3)
    shown = best_of(partial(timed, sr.Model.open(updated).result), 3, 3)
    np.testing.assert_allclose(shown.result.params, refit.result.params, rtol=1e-9)
    np.testing.assert_allclose(shown.result.bse, refit.result.bse, rtol=1e-9)
    size = updated.stat().st_size
    figures = [size / sum(map(column_bytes, files)), saving.seconds, refit.seconds, added.seconds]
    figures += [added.seconds / refit.seconds, shown.seconds]
    return [f"{size / 1e6:,.0f}", *(f"{x:.2f}" for x in figures)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    rows = []
    for name in parser.parse_args().cases or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            rows.append([name, *measure(CASES[name], Path(scratch))])
    print(markdown(HEADER, rows))


if __name__ == "__main__":
    main()
