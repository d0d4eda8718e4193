"""scikit-learn in memory. Ridge with no penalty is its fastest route to least squares."""

from sklearn.linear_model import Ridge

from benchmarks.job import Answer, Job
from benchmarks.tools.algebra import answer
from benchmarks.tools.memory import design, load


def fit(job: Job) -> Answer:
    frame = load(job)
    names, matrix = design(frame, job)
    model = Ridge(alpha=0, solver="cholesky", fit_intercept=False, copy_X=False)
    model.fit(matrix, frame["y"], frame[job.weights] if job.weights else None)
    return answer(names, params=model.coef_)
