"""streamreg, with no tuning."""

import streamreg as sr
from benchmarks.job import Answer, Job


def fit(job: Job) -> Answer:
    if job.by:
        params = sr.ols_by(job.formula, job.data, **job.options).params.sort_index()
        return {"params": {term: params[term].to_numpy() for term in params}}
    result = (sr.glm if job.family else sr.ols)(job.formula, job.data, **job.options)
    return {"params": result.params.to_dict(), "bse": result.bse.to_dict()}
