"""Time a dozen random shapes of data beside the peers: ``python -m benchmarks.shapes [SEED]``.

Nothing is tuned to these, so they show what the named cases miss. All tools run in this process.
"""

import argparse
import sys
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from math import prod
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.random import Generator

from benchmarks.cases import x
from benchmarks.job import Job
from benchmarks.measure import difference
from benchmarks.table import markdown
from benchmarks.timing import best_of, timed
from benchmarks.tools import FLOORS, MODULES
from benchmarks.workloads import Columns, Workload, labels, with_response

HEADER = ["Rows", "Files", "Terms", "Types", "Nulls", "Levels", "Writer", "Codec"]
HEADER += ["streamreg, s", "Decode, s", "Fastest peer, s", "Peer", "Speed-up"]
SHAPES, TOLERANCE = 12, 1e-8
#: The peers solve cell by cell in Python, which with more cells would be most of their time.
MOST_CELLS = 500

TYPES = {
    "float64": pa.array,
    "float32": lambda values: pa.array(values.astype(np.float32)),
    "cents": lambda values: pa.array(values.round(2)),
    "int64": lambda values: pa.array(np.rint(1000 * values).astype(np.int64)),
    "int16": lambda values: pa.array(np.rint(10 * values).astype(np.int16)),
    "decimal": lambda values: pa.array(values.round(2)).cast(pa.decimal128(12, 2)),
}


@dataclass(frozen=True)
class Shape:
    rows: int
    files: int
    terms: int
    types: tuple[str, ...]  # which the numeric columns take in turn
    nulls: float  # the share of rows that lack some value
    levels: tuple[int, ...]  # of factors, which are text and integers in turn
    writer: str
    codec: str

    @classmethod
    def drawn(cls, rng: Generator) -> Shape:
        def spread(low: float, high: float) -> int:
            return round(low * (high / low) ** rng.random())

        levels = [spread(2, 200) for _ in range(rng.choice([0, 0, 1, 2, 3]))]
        while prod(levels) > MOST_CELLS:
            levels.pop()
        terms = spread(1, 15 if levels else 150)
        rows = spread(1e7, 4e7) // (1 + terms + len(levels))
        return cls(
            rows,
            spread(1, min(rows // 2000, 500)),
            terms,
            tuple(map(str, rng.choice(list(TYPES), rng.choice([1, 1, 2, 3]), replace=False))),
            float(rng.choice([0, 0, 0, 0.01, 0.1, 0.5])),
            tuple(levels),
            str(rng.choice(["pyarrow", "polars", "duckdb"])),
            str(rng.choice(["snappy", "snappy", "zstd", "zstd", "lz4", "uncompressed"])),
        )

    @property
    def factors(self) -> tuple[str, ...]:
        return tuple(f"f{at}" for at in range(len(self.levels)))

    @property
    def peers(self) -> tuple[str, ...]:
        """An engine takes an aggregate for each product, and with many is far behind the script."""
        return ("polars", "duckdb", "script") if self.terms <= 25 else ("script",)

    def draw(self, rng: Generator, rows: int) -> Columns:
        codes = [rng.integers(count, size=rows) for count in self.levels]
        numbers = with_response(rng, rng.standard_normal((self.terms, rows)), np.sin(sum(codes)))
        share = 1 - (1 - self.nulls) ** (1 / len(numbers))
        columns = {}
        for at, (name, values) in enumerate(numbers.items()):
            column = TYPES[self.types[at % len(self.types)]](values)
            gaps = pa.array(np.arange(rows), mask=rng.random(rows) < share)
            columns[name] = column.take(gaps)
        for at, (name, count) in enumerate(zip(self.factors, self.levels, strict=True)):
            names = [f"level {level}" for level in range(count)]
            columns[name] = codes[at] if at % 2 else labels(codes[at], names)
        return columns

    def write(self, table: pa.Table, path: Path) -> None:
        """With each writer's defaults."""
        if self.writer == "polars":
            pl.DataFrame(table).write_parquet(path, compression=self.codec)
        elif self.writer == "duckdb":
            duckdb.from_arrow(table).write_parquet(str(path), compression=self.codec)
        else:
            pq.write_table(table, path, compression=self.codec.replace("uncompressed", "none"))

    def job(self, name: str) -> Job:
        workload = Workload(name, self.draw, self.rows, self.files, write=self.write)
        return replace(Job(x(self.terms), self.factors), data=str(workload.folder()))

    def describe(self) -> list[str]:
        sizes = [f"{size:,}" for size in (self.rows, self.files, self.terms)]
        levels = " × ".join(map(str, self.levels))
        return [*sizes, ", ".join(self.types), f"{self.nulls:.0%}", levels, self.writer, self.codec]


def compare(job: Job, peers: tuple[str, ...], faults: list[str]) -> list[str]:
    """streamreg's warm time, the floor, the fastest peer and the speed-up."""
    calls = {}
    for tool in ("streamreg", *FLOORS, *peers):
        fit = partial(import_module(f"benchmarks.tools.{MODULES[tool]}").fit, job)
        if tool == "streamreg":
            fit()  # It may compile.
        calls[tool] = best_of(partial(timed, fit), budget=0.4)
    ours, peer = calls["streamreg"], min(peers, key=lambda tool: calls[tool].seconds)
    for tool in peers:
        if not (gap := difference(calls[tool].result, ours.result)) <= TOLERANCE:
            faults.append(f"{job.data}: {tool} and streamreg differ by {gap:.1e}")
    seconds = ours.seconds, min(calls[tool].seconds for tool in FLOORS), calls[peer].seconds
    return [*(f"{value:.3f}" for value in seconds), peer, f"{seconds[2] / seconds[0]:.2f}×"]


def drawn(seed: int) -> dict[str, Shape]:
    rng = np.random.default_rng(seed)
    return {f"shape-{seed}-{number}": Shape.drawn(rng) for number in range(SHAPES)}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.shapes", description=__doc__)
    parser.add_argument("seed", nargs="?", type=int, default=1)
    parser.add_argument("--write", action="store_true", help="only write the data")
    args = parser.parse_args()
    jobs = {shape: shape.job(name) for name, shape in drawn(args.seed).items()}
    if not args.write:
        faults: list[str] = []
        rows = [[*s.describe(), *compare(job, s.peers, faults)] for s, job in jobs.items()]
        print(markdown(HEADER, rows))
        sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
