"""R's fixest, on all cores, absorbing factors. Only its fit is timed: R gets raw arrays first."""

import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.job import Answer, Job

SCRIPT = """
arguments <- commandArgs(trailingOnly = TRUE)
read <- function(path) readBin(path, "double", file.size(path) / 8)
rows <- data.frame(sapply(dir(), read, simplify = FALSE))
library(fixest)
model <- switch(arguments[4],
  binomial = function(...) feglm(..., family = "logit", fixef.rm = "infinite_coef"),
  poisson = function(...) fepois(..., fixef.rm = "infinite_coef"),
  function(...) feols(..., fixef.rm = "none")
)
seconds <- system.time({
  fit <- model(
    as.formula(arguments[1]), rows, vcov = if (nzchar(arguments[2])) reformulate(arguments[2]),
    nthreads = as.integer(arguments[3]), notes = FALSE
  )
  errors <- se(fit)
})[["elapsed"]]
cat(sprintf("[%s]", toString(sprintf("%.17g", c(seconds, coef(fit), errors)))))
"""


def fit(job: Job) -> Answer:
    with TemporaryDirectory() as scratch:
        for name in [*job.numeric, *job.keys]:
            column = pq.read_table(job.files, columns=[name])[name]
            if pa.types.is_string(column.type):
                column = column.combine_chunks().dictionary_encode().indices
            column.to_numpy().astype(float).tofile(Path(scratch, name))
        formula = replace(job, factors=(), absorb=(*job.absorb, *job.factors)).formula
        arguments = formula, job.cluster or "", str(os.cpu_count()), job.family or "gaussian"
        command = ["Rscript", "-", *arguments]
        printed = subprocess.check_output(command, input=SCRIPT, text=True, cwd=scratch)
    seconds, *values = json.loads(printed)
    names = job.terms if job.absorb or job.factors else ("Intercept", *job.terms)
    return {
        "seconds": seconds,
        "params": dict(zip(names, values[: len(names)], strict=True)),
        "bse": dict(zip(names, values[len(names) :], strict=True)),
    }
