"""Fit a generalised linear model, in a few passes over the data."""

from collections.abc import Mapping
from typing import Any

from streamreg.api.first_pass import ONE_SHOT, with_learned
from streamreg.api.options import drops_singletons, given, only, open_runner, specify
from streamreg.api.statistics import Statistics
from streamreg.design.compatibility import Feature
from streamreg.design.design import bind
from streamreg.errors import StreamregError
from streamreg.estimation.covariance import CovarianceOptions
from streamreg.irls.fit import fit_glm


def maximum_likelihood(formula: str | None, data: Any, options: Mapping[str, Any]) -> Statistics:
    if options.get("family") is None:
        raise StreamregError("Give the family: 'binomial', 'poisson' or 'gamma'.")
    definition, method = specify(formula, options, Feature.SINGLE_CALL, Feature.ONE_RESULT)
    runner = open_runner(data, options)
    if not runner.source.repeatable:
        raise StreamregError(
            f"A generalised linear model reads its rows several times, but {ONE_SHOT}. "
            "Write the rows to Parquet files and fit those."
        )
    design = with_learned(bind(definition, runner.source), runner)
    estimate = fit_glm(design, runner, None, drops_singletons(options))
    is_chosen = only(given(options), CovarianceOptions)
    return Statistics.of_glm(estimate, method if is_chosen else None, runner)
