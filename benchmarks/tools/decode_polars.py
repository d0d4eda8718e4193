"""The other floor: decode the columns that a job uses with Polars, and do no more."""

import polars as pl

from benchmarks.job import Answer, Job


def fit(job: Job) -> Answer:
    scan = pl.scan_csv if job.is_csv else pl.scan_parquet
    scan(job.files).select(job.numeric + job.keys).sink_batches(lambda batch: None)
    return {}
