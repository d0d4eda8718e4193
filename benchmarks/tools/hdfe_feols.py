"""hdfe-stream, absorbing factors. Its low-level interface spares it the import of pyfixest."""

from functools import partial
from tempfile import TemporaryDirectory

import polars as pl
from hdfe_stream import HDFEResult, StreamingGLM, StreamingHDFE

from benchmarks.job import Answer, Job
from benchmarks.tools.algebra import answer


def fit(job: Job) -> Answer:
    rows = pl.scan_parquet(job.files)
    family = "logit" if job.family == "binomial" else job.family
    model = partial(StreamingGLM, family=family) if family else StreamingHDFE
    with TemporaryDirectory() as scratch:
        estimator = model(
            "y",
            list(zip(job.terms, map(pl.sql_expr, job.expressions[:-1]), strict=True)),
            [*job.absorb, *job.factors],
            workdir=scratch,
            weights=job.weights,
            fixef_rm="none",
            save_resid=False,
            verbose=False,
        )
        result = estimator.fit(
            rows.filter(pl.sql_expr(job.filter)) if job.filter else rows,
            vcov={"CRV1": job.cluster} if job.cluster else job.cov_type or "iid",
            fe_dof="pyfixest",
        )
        assert isinstance(result, HDFEResult)  # one response gives one result
        return answer(result.coefnames, params=result.beta, bse=result.se)
