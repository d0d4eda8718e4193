"""Sums of products in Polars' streaming engine."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from benchmarks.job import Job
from benchmarks.tools.algebra import Cells, Pairs, solve


def sums(job: Job, pairs: Pairs, weight: str | None, keys: Sequence[str]) -> Cells:
    scan = pl.scan_csv if job.is_csv else pl.scan_parquet
    rows = scan(job.files).select(pl.col(job.numeric).cast(pl.Float64), *keys).drop_nulls()
    if job.filter:
        rows = rows.filter(pl.sql_expr(job.filter))
    columns = {f"c{i}": pl.sql_expr(text) for i, text in enumerate(job.expressions, start=1)}
    rows = rows.select(*keys, **columns, **({"w0": pl.sql_expr(weight)} if weight else {}))
    if weight:
        rows = rows.with_columns((pl.col(list(columns)) * pl.col("w0")).name.replace("c", "w"))

    def total(a: int, b: int) -> pl.Expr:
        if a == 0 and not weight:
            return pl.col(f"c{b}").sum() if b else pl.len()
        left = pl.col(f"w{a}" if weight else f"c{a}")
        return (left * pl.col(f"c{b}") if b else left).sum()

    totals = [total(a, b).alias(f"{a},{b}") for a, b in zip(*pairs, strict=True)]
    query = rows.group_by(keys).agg(pl.len(), *totals) if keys else rows.select(pl.len(), *totals)
    # Chunks that stay in the processor's cache beat the default size.
    with pl.Config(streaming_chunk_size=16_384):
        cells = query.collect(engine="streaming")
    return {key: cells[key].to_numpy() for key in keys}, cells.drop(keys).to_numpy()


fit = partial(solve, sums)
