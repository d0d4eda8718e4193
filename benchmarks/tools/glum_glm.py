"""glum in memory, with factors as categories. It finds standard errors only for clusters."""

from glum import GeneralizedLinearRegressor

from benchmarks.job import Answer, Job
from benchmarks.tools.algebra import answer
from benchmarks.tools.memory import load


def fit(job: Job) -> Answer:
    frame = load(job)
    terms = frame[[*job.terms, *job.factors]].astype(dict.fromkeys(job.factors, "category"))
    for factor in job.factors:
        terms[factor] = terms[factor].cat.reorder_categories(sorted(terms[factor].cat.categories))
    model = GeneralizedLinearRegressor(
        family=job.family, alpha=0, drop_first=True, categorical_format="C({name})[T.{category}]"
    ).fit(terms, frame["y"])
    values = {"params": [model.intercept_, *model.coef_]}
    if job.cluster:
        values["bse"] = model.std_errors(terms, frame["y"], clusters=frame[job.cluster].to_numpy())
    return answer(["Intercept", *model.feature_names_], **values)
