"""statsmodels in memory, on arrays: its formula interface is slower to import and to run."""

from statsmodels.regression.linear_model import OLS, WLS

from benchmarks.job import Answer, Job
from benchmarks.tools.algebra import answer
from benchmarks.tools.memory import design, load


def fit(job: Job) -> Answer:
    frame = load(job)
    names, matrix = design(frame, job)
    y = frame["y"].to_numpy()
    model = WLS(y, matrix, frame[job.weights].to_numpy()) if job.weights else OLS(y, matrix)
    if job.cluster:
        result = model.fit(cov_type="cluster", cov_kwds={"groups": frame[job.cluster].to_numpy()})
    else:
        result = model.fit(cov_type=job.cov_type or "nonrobust")
    return answer(names, params=result.params, bse=result.bse)
