"""What the in-memory peers share: loading every row, and building the design matrix."""

import numpy as np
import pandas as pd

from benchmarks.job import Job
from benchmarks.tools.algebra import Array, coding, evaluate


def load(job: Job) -> pd.DataFrame:
    columns = job.numeric + job.keys
    if job.is_csv:
        frame = pd.concat(
            pd.read_csv(path, usecols=columns, engine="pyarrow") for path in job.files
        )
    else:
        frame = pd.read_parquet(job.data, columns=columns, read_dictionary=job.factors)
    return usable(frame, job)


def usable(frame: pd.DataFrame, job: Job) -> pd.DataFrame:
    frame = frame.astype(dict.fromkeys(job.numeric, float)).dropna()
    return frame.query(job.filter) if job.filter else frame


def design(frame: pd.DataFrame, job: Job) -> tuple[list[str], Array]:
    """Names and columns, the intercept first."""
    numeric = [evaluate(text, frame) for text in ["1.0", *job.expressions]]
    columns = list(coding(job, {factor: frame[factor].unique() for factor in job.factors}, frame))
    matrix = np.empty((len(frame), len(columns)), order="F")
    for out, (_, index, mask) in zip(matrix.T, columns, strict=True):
        np.multiply(np.asarray(numeric[index]), np.asarray(mask), out=out)
    return [name for name, _, _ in columns], matrix
