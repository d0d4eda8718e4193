"""Seeded synthetic data sets, written to `data/<name>/` the first time they are needed.

The response is `y`, the numeric columns are `x0`, `x1`, ... and files are written with pyarrow's
defaults (Snappy, row groups of about a million rows) unless a workload says otherwise.
"""

import gzip
import subprocess
import sysconfig
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any
from uuid import UUID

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
    writer: Mapping[str, Any] = field(default_factory=dict)  # options of pyarrow's writer
    write: Callable[[pa.Table, Path], None] | None = None  # in place of pyarrow's

    def shrunk(self) -> Workload:
        """The same shape with few rows, for a smoke run."""
        rows = min(self.rows, max(self.rows // 100, 10_000))
        return replace(self, name=f"{self.name}-quick", rows=rows, files=min(self.files, 20))

    def folder(self, copies: int = 1) -> Path:
        """Where the files are, after writing them if need be. Copies are hard links."""
        if copies == 1:
            return _cached(self.name, self._write)
        return _cached(f"{self.name}-x{copies}", partial(self._link, copies))

    def _write(self, folder: Path) -> None:
        table = pa.table(self.draw(np.random.default_rng(SEED), self.rows))
        write = self.write or (pq.write_table if self.suffix == "parquet" else _write_csv)
        size = -(-self.rows // self.files)
        for index in range(self.files):
            path = folder / f"part-{index:04}.{self.suffix}"
            write(table.slice(index * size, size), path, **self.writer)

    def _link(self, copies: int, folder: Path) -> None:
        for path in self.folder().iterdir():
            for copy in range(copies):
                (folder / f"{copy}-{path.name}").hardlink_to(path)


class LineItem(Workload):
    """TPC-H's largest table, of about so many rows, as tpchgen-cli writes it."""

    def _write(self, folder: Path) -> None:
        program = Path(sysconfig.get_path("scripts"), "tpchgen-cli")
        options = f"--scale-factor={self.rows / 6e6}", f"--parts={self.files}", "--tables=lineitem"
        subprocess.run([program, "parquet", *options, f"--output-dir={folder}"], check=True)
        for path in list(folder.glob("lineitem/*")):
            path.rename(folder / path.name)
        (folder / "lineitem").rmdir()


def _write_csv(table: pa.Table, path: Path) -> None:
    """Gzipped at the default level of the gzip command, if the name says so."""
    with gzip.open(path, "wb", 6) if path.suffix == ".gz" else path.open("wb") as file:
        pyarrow.csv.write_csv(table, file)


def _cached(name: str, fill: Callable[[Path], None]) -> Path:
    folder = DATA / name
    if not folder.exists():
        DATA.mkdir(exist_ok=True)
        # Renaming a finished folder keeps an interrupted run from leaving half a workload.
        with tempfile.TemporaryDirectory(dir=DATA, prefix=".") as scratch:
            draft = Path(scratch, name)
            draft.mkdir()
            fill(draft)
            draft.rename(folder)
    return folder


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


def panel(rng: Generator, rows: int, terms: int = 5) -> Columns:
    """Ten years of workers, 50 to a firm, of whom 15% move each year. Rows are shuffled."""
    years = 10
    workers, firms = rows // years, rows // years // 50
    employer = rng.integers(firms, size=(years, workers))
    for t in range(1, years):
        employer[t] = np.where(rng.random(workers) < 0.15, employer[t], employer[t - 1])
    return _careers(rng, employer, firms, terms)


def counts(rng: Generator, rows: int) -> Columns:
    """A `panel` of Poisson counts, of which about a third are zero."""
    columns = panel(rng, rows, terms=3)
    index = columns["y"] - columns["y"].mean()
    return columns | {"y": rng.poisson(np.exp(0.2 * index))}


def clicks(rng: Generator, rows: int) -> Columns:
    """Twelve Gaussian terms, and a logit's response that is 1 in about a third of the rows."""
    x = rng.standard_normal((12, rows))
    index = np.linspace(-0.5, 0.6, len(x)) @ x - 1
    return with_response(rng, x) | {"y": (rng.logistic(size=rows) < index).astype(np.int64)}


def defaults(rng: Generator, rows: int) -> Columns:
    """Loans of 2,000 branches in 30 regions of uneven size, of which one in 500 defaults."""
    x = rng.standard_normal((5, rows))
    grade, branch = rng.integers(7, size=rows), rng.integers(2_000, size=rows)
    region = (30 * (branch / 2_000) ** 2).astype(np.int64)
    index = np.linspace(-0.4, 0.5, len(x)) @ x + 0.3 * grade + 0.3 * np.sin(branch) - 7.6
    return with_response(rng, x) | {
        "y": (rng.logistic(size=rows) < index).astype(np.int64),
        "grade": labels(grade, list("ABCDEFG")),
        "region": region,
        "branch": branch,
    }


def local(rng: Generator, rows: int) -> Columns:
    """As `panel`, with 10 workers to a firm, who move to a firm numbered within ten of theirs."""
    years = 10
    workers, firms = rows // years, rows // years // 10
    steps = rng.integers(-10, 11, (years, workers)) * (rng.random((years, workers)) < 0.15)
    steps[0] = rng.integers(firms, size=workers)
    return _careers(rng, steps.cumsum(axis=0).clip(0, firms - 1), firms, terms=3)


def _careers(rng: Generator, employer: Any, firms: int, terms: int) -> Columns:
    """The shuffled rows of a (years, workers) table of firms."""
    rows, workers = employer.size, employer.shape[1]
    order = rng.permutation(rows)
    (year, worker), firm = np.divmod(order, workers), employer.ravel()[order]
    effects = rng.standard_normal(workers)[worker] + rng.standard_normal(firms)[firm] + 0.1 * year
    x = rng.standard_normal((terms, rows)) + 0.3 * effects
    return with_response(rng, x, effects) | {"worker": worker, "firm": firm, "year": 2015 + year}


def shoppers(rng: Generator, rows: int) -> Columns:
    """Two years of purchases in order of time, by customers of very uneven activity.

    Shops are in towns of 40, a few of them popular, and 1% of purchases are in the next town.
    """
    customers, towns = rows // 16, max(rows // 10_000, 2)
    activity = rng.lognormal(size=customers)
    customer = rng.choice(customers, rows, p=activity / activity.sum())
    town = (customer + (rng.random(rows) < 0.01)) % towns
    shop = 40 * town + (40 * rng.random(rows) ** 3).astype(int)
    week = np.arange(rows) * 104 // rows
    effects = rng.standard_normal(customers)[customer] + np.sin(shop) + 0.01 * week
    x = rng.standard_normal((4, rows)) + 0.3 * effects
    return with_response(rng, x, effects) | {"customer": customer, "shop": shop, "week": week}


def with_nulls(rng: Generator, rows: int, share: float) -> Columns:
    """Each value is null with probability `share`."""
    columns = normal(rng, rows)
    return {name: pa.array(x, mask=rng.random(rows) < share) for name, x in columns.items()}


def singles(rng: Generator, rows: int) -> Columns:
    return {name: x.astype(np.float32) for name, x in normal(rng, rows).items()}


def integers(rng: Generator, rows: int) -> Columns:
    return {name: np.rint(100 * x).astype(np.int64) for name, x in normal(rng, rows).items()}


def collinear(rng: Generator, rows: int) -> Columns:
    """One sorted trend under every column, with a thousandth of it as independent noise."""
    return with_response(rng, np.linspace(0, 100, rows) + 0.03 * rng.standard_normal((19, rows)))


def keyed(rng: Generator, rows: int) -> Columns:
    """Nine numeric terms, and unsorted keys named for their number of levels at 8M rows."""
    rows_per_level = {"g100": 80_000, "g1k": 8_000, "g100k": 80, "g1m": 8}
    keys = {
        name: rng.integers(max(rows // size, 2), size=rows) for name, size in rows_per_level.items()
    }
    return normal(rng, rows, columns=10) | keys


def identified(rng: Generator, rows: int) -> Columns:
    """Three numeric terms, and one key both as `id` and as `uuid`, drawn from half as many."""
    uuids = [str(UUID(bytes=rng.bytes(16), version=4)) for _ in range(rows // 2)]
    ids = rng.integers(len(uuids), size=rows)
    return normal(rng, rows, columns=4) | {"id": ids, "uuid": labels(ids, uuids)}


def crossed(rng: Generator, rows: int) -> Columns:
    """Two numeric terms, 61 industries, and firms and days that seldom meet twice."""
    sizes = {"industry": 61, "firm": rows // 30, "day": 1_000}
    return normal(rng, rows, columns=3) | {k: rng.integers(n, size=rows) for k, n in sizes.items()}


def decimal_trips(rng: Generator, rows: int) -> Columns:
    columns = trips(rng, rows)
    money = pa.decimal128(12, 2)
    return columns | {name: pa.array(columns[name]).cast(money) for name in ("y", "x0", "x1", "x2")}


def long_labels(rng: Generator, rows: int) -> Columns:
    """A factor of 200 levels whose labels are 120 characters long and differ only at the end."""
    codes = rng.integers(200, size=rows)
    columns = with_response(rng, rng.standard_normal((3, rows)), 0.01 * codes)
    return columns | {"label": labels(codes, [f"{level:_>120}" for level in range(200)])}


TALL = Workload("tall", normal, rows=16_000_000, files=8)
WIDE = Workload("wide", partial(normal, columns=200), rows=1_000_000, files=4)
MANY = Workload("many", normal, rows=2_000_000, files=2_000)
SMALL = Workload("small", partial(normal, columns=6), rows=10_000, files=1)
TRIPS = Workload("trips", trips, rows=36_000_000, files=12)
LINEITEM = LineItem("lineitem", lambda rng, rows: {}, rows=18_000_000, files=6)
PANEL = Workload("panel", panel, rows=10_000_000, files=10)
LOCAL = Workload("local", local, rows=4_000_000, files=4)
COUNTS = Workload("counts", counts, rows=4_000_000, files=4)
COUNTS = Workload("counts", counts, rows=4_000_000, files=4)
CLICKS = Workload("clicks", clicks, rows=10_000_000, files=10)
DEFAULTS = Workload("defaults", defaults, rows=10_000_000, files=10)
SHOPPERS = Workload("shoppers", shoppers, rows=6_000_000, files=6)

SHORT = Workload("short", normal, rows=4_000_000, files=4)  # a quarter of tall, for its variants
NULLS = replace(SHORT, name="nulls", draw=partial(with_nulls, share=0.01))
MANY_NULLS = replace(SHORT, name="many-nulls", draw=partial(with_nulls, share=0.1))
FLOAT32 = replace(SHORT, name="float32", draw=singles)
INTEGERS = replace(SHORT, name="integers", draw=integers)
COLLINEAR = replace(SHORT, name="collinear", draw=collinear)
ZSTD = replace(SHORT, name="zstd", writer={"compression": "zstd"})
ONE_FILE = replace(SHORT, name="one-file", files=1, rows=8_000_000)
ONE_GROUP = replace(ONE_FILE, name="one-row-group", writer={"row_group_size": ONE_FILE.rows})
TINY_GROUPS = replace(SHORT, name="tiny-row-groups", rows=1_000_000, writer={"row_group_size": 500})
VERY_WIDE = Workload("very-wide", partial(normal, columns=1_001), rows=100_000, files=4)
KEYED = Workload("keyed", keyed, rows=8_000_000, files=8)
IDENTIFIED = Workload("identified", identified, rows=2_000_000, files=4)
CROSSED = Workload("crossed", crossed, rows=3_000_000, files=4)
DECIMALS = Workload("decimals", decimal_trips, rows=12_000_000, files=4)
CSV = Workload("csv", trips, rows=4_000_000, files=4, suffix="csv")
CSV_GZIP = replace(CSV, name="csv-gzip", suffix="csv.gz")
CSV_MANY = replace(CSV, name="csv-many", rows=200_000, files=100)
LONG_LABELS = Workload("long-labels", long_labels, rows=8_000_000, files=8)
