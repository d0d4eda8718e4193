"""dask-ml on arrays kept in memory, for plain numeric columns without nulls."""

import dask.array as da
import pandas as pd
import pyarrow.parquet as pq
from dask.delayed import delayed
from dask_ml.linear_model import LinearRegression

from benchmarks.job import Answer, Job
from benchmarks.tools.algebra import answer


def fit(job: Job) -> Answer:
    read = delayed(lambda path, columns: pd.read_parquet(path, columns=columns).to_numpy())
    shapes = {path: (pq.read_metadata(path).num_rows, len(job.numeric)) for path in job.files}
    parts = [da.from_delayed(read(path, job.numeric), shapes[path], float) for path in shapes]
    rows = da.concatenate(parts).persist()
    # One Newton step solves least squares, and max_iter=0 stops after the first.
    model = LinearRegression(solver="newton", max_iter=0).fit(rows[:, :-1], rows[:, -1])
    return answer(["Intercept", *job.terms], params=[model.intercept_, *model.coef_])
