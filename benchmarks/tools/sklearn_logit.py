"""scikit-learn's logit in memory, by L-BFGS and with no penalty. It gives no standard errors."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.job import Answer, Job
from benchmarks.tools.algebra import answer
from benchmarks.tools.memory import design, load


def fit(job: Job) -> Answer:
    frame = load(job)
    names, matrix = design(frame, job)
    model = LogisticRegression(C=np.inf, fit_intercept=False).fit(matrix, frame["y"])
    return answer(names, params=model.coef_[0])
