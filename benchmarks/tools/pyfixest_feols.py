"""pyfixest in memory. It absorbs factors, which is much faster than coding them."""

from dataclasses import replace

import pyfixest as pf

from benchmarks.job import Answer, Job
from benchmarks.tools.memory import load


def fit(job: Job) -> Answer:
    result = pf.feols(
        replace(job, factors=(), absorb=(*job.absorb, *job.factors)).formula,
        load(job),
        vcov={"CRV1": job.cluster} if job.cluster else job.cov_type or "iid",
        weights=job.weights,
        fixef_rm="none",
        # Alternating projections, the default, crawl when effects are weakly connected.
        demeaner=pf.LsmrDemeaner() if job.absorb else None,
        copy_data=False,
        store_data=False,
        lean=True,
    )
    return {"params": result.coef().to_dict(), "bse": result.se().to_dict()}
