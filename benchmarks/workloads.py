"""Seeded synthetic data sets, written to `data/<name>/` the first time they are needed.

The response is `y`, the numeric columns are `x0`, `x1`, ... and files are written with pyarrow's
defaults (Snappy, row groups of about a million rows) unless a workload says otherwise.
"""

import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from numpy.random import Generator

DATA = Path(__file__).parent.parent / "data"
SEED = 2027

Columns = dict[str, Any]


@dataclass(frozen=True)
class Workload:
    """A recipe for a folder of files."""

    name: str
    draw: Callable[[Generator, int], Columns]
    rows: int
    files: int
    suffix: str = "parquet"
    writer: Mapping[str, Any] = field(default_factory=dict)  # options of `pq.write_table`
    links: int = 1  # each file appears this many times, as hard links

    def shrunk(self) -> "Workload":
        """The same shape with few rows, for a smoke run."""
        rows = min(self.rows, max(self.rows // 100, 10_000))
        return replace(self, name=f"{self.name}-quick", rows=rows, files=min(self.files, 20))

    def folder(self) -> Path:
        """Where the files are, after writing them if they were not there."""
        folder = DATA / self.name
        if not folder.exists():
            DATA.mkdir(exist_ok=True)
            # Renaming a finished folder keeps an interrupted run from leaving half a workload.
            with tempfile.TemporaryDirectory(dir=DATA, prefix=".") as scratch:
                draft = Path(scratch, self.name)
                draft.mkdir()
                self._write(draft)
                shutil.move(draft, folder)
        return folder

    def _write(self, folder: Path) -> None:
        table = pa.table(self.draw(np.random.default_rng(SEED), self.rows))
        size = -(-self.rows // self.files)
        for index in range(self.files):
            path = folder / f"part-{index:04}.{self.suffix}"
            part = table.slice(index * size, size)
            if self.suffix == "csv":
                pyarrow.csv.write_csv(part, path)
            else:
                pq.write_table(part, path, **self.writer)
            for link in range(1, self.links):
                path.with_stem(f"{path.stem}-{link}").hardlink_to(path)


def with_response(rng: Generator, x: Any, effects: Any = 0.0) -> Columns:
    """Name the rows of `x` and add a linear response with unit noise."""
    y = 1 + np.linspace(0.5, 2, len(x)) @ x + effects + rng.standard_normal(x.shape[1])
    return {"y": y} | {f"x{index}": column for index, column in enumerate(x)}


def normal(rng: Generator, rows: int, columns: int = 20) -> Columns:
    """Independent Gaussian columns; `columns` counts the response."""
    return with_response(rng, rng.standard_normal((columns - 1, rows)))


def labels(codes: Any, names: list[str]) -> pa.Array:
    """Plain text, as most writers store it, not an Arrow dictionary."""
    return pa.array(names).take(codes)


def trips(rng: Generator, rows: int) -> Columns:
    """Taxi rides: three amounts in cents, two text factors and an integer one."""
    x = np.round(0.01 + rng.gamma(2.0, [[6.0], [1.5], [8.0]], (3, rows)), 2)
    vendor, payment, month = (rng.integers(levels, size=rows) for levels in (3, 5, 12))
    columns = with_response(rng, x, 0.5 * vendor - 0.3 * payment + 0.1 * month)
    return columns | {
        "y": np.round(columns["y"], 2),
        "vendor": labels(vendor, ["CMT", "DDS", "VTS"]),
        "payment": labels(payment, ["card", "cash", "dispute", "free", "unknown"]),
        "month": month + 1,
    }


def panel(rng: Generator, rows: int) -> Columns:
    """Ten years of workers, 50 to a firm, of whom 15% move each year. Rows are shuffled."""
    years = 10
    workers, firms = rows // years, rows // years // 50
    employer = rng.integers(firms, size=(years, workers))
    for year in range(1, years):
        employer[year] = np.where(rng.random(workers) < 0.15, employer[year], employer[year - 1])
    order = rng.permutation(rows)
    (year, worker), firm = np.divmod(order, workers), employer.ravel()[order]
    effects = rng.standard_normal(workers)[worker] + rng.standard_normal(firms)[firm] + 0.1 * year
    x = rng.standard_normal((5, rows)) + 0.3 * effects
    return with_response(rng, x, effects) | {"worker": worker, "firm": firm, "year": 2015 + year}


TALL = Workload("tall", normal, rows=16_000_000, files=8)
WIDE = Workload("wide", partial(normal, columns=200), rows=1_000_000, files=4)
MANY = Workload("many", normal, rows=2_000_000, files=2_000)
SMALL = Workload("small", partial(normal, columns=6), rows=10_000, files=1)
TRIPS = Workload("trips", trips, rows=36_000_000, files=12)
PANEL = Workload("panel", panel, rows=10_000_000, files=10)
