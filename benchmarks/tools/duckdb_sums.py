"""Sums of products in DuckDB."""

from collections.abc import Sequence
from functools import partial

import duckdb
import numpy as np

from benchmarks.job import Job
from benchmarks.tools.algebra import Cells, Pairs, solve

duckdb.execute("SET preserve_insertion_order = false; SET enable_progress_bar = false")


def sums(job: Job, pairs: Pairs, weight: str | None, keys: Sequence[str]) -> Cells:
    read = duckdb.read_csv if job.is_csv else duckdb.read_parquet
    conditions = [f"{name} IS NOT NULL" for name in job.numeric] + [job.filter or "true"]
    rows = read(job.files).filter(" AND ".join(conditions))
    rows = rows.project(", ".join([*keys, *(f"{name}::DOUBLE AS {name}" for name in job.numeric)]))
    columns = [f"{text} AS c{i}" for i, text in enumerate(job.expressions, start=1)]
    rows = rows.project(", ".join([*keys, *columns, f"{weight or 1} AS w"]))

    def total(a: int, b: int) -> str:
        product = " * ".join(["w"] * bool(weight) + [f"c{i}" for i in (a, b) if i])
        return f"sum({product})" if product else "count(*)"

    totals = [f"{total(a, b)} AS s{a}_{b}" for a, b in zip(*pairs, strict=True)]
    cells = rows.aggregate(", ".join([*keys, "count(*)", *totals]), ", ".join(keys)).fetchnumpy()
    return {key: cells.pop(key) for key in keys}, np.array(list(cells.values())).T


fit = partial(solve, sums)
