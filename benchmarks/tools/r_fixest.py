"""R's fixest, on all cores. Only its fit is timed: R gets the columns as raw arrays beforehand."""

import json
import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.parquet as pq

from benchmarks.job import Answer, Job

SCRIPT = """
arguments <- commandArgs(trailingOnly = TRUE)
read <- function(path) readBin(path, "double", file.size(path) / 8)
rows <- data.frame(sapply(dir(), read, simplify = FALSE))
library(fixest)
seconds <- system.time({
  fit <- feols(
    as.formula(arguments[1]), rows, cluster = arguments[2], nthreads = as.integer(arguments[3]),
    fixef.rm = "none", notes = FALSE
  )
  errors <- se(fit)
})[["elapsed"]]
cat(sprintf("[%s]", toString(sprintf("%.17g", c(seconds, coef(fit), errors)))))
"""


def fit(job: Job) -> Answer:
    with TemporaryDirectory() as scratch:
        for name in [*job.numeric, *job.keys]:
            column = pq.read_table(job.files, columns=[name])[name]
            column.to_numpy().astype(float).tofile(Path(scratch, name))
        command = ["Rscript", "-", job.formula, str(job.cluster), str(os.cpu_count())]
        printed = subprocess.check_output(command, input=SCRIPT, text=True, cwd=scratch)
    seconds, *values = json.loads(printed)
    return {
        "seconds": seconds,
        "params": dict(zip(job.terms, values[: len(job.terms)], strict=True)),
        "bse": dict(zip(job.terms, values[len(job.terms) :], strict=True)),
    }
