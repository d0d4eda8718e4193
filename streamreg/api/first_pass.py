"""From a definition and its data to statistics."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from streamreg.api.options import drops_singletons, open_runner, specify
from streamreg.api.statistics import Statistics, require_runner
from streamreg.design.compatibility import (
    Feature,
    model_features,
)
from streamreg.design.design import Design, bind
from streamreg.design.robust import hindrance, too_many
from streamreg.design.scan import Summarise
from streamreg.design.transforms.learned import Learned
from streamreg.errors import StreamregError
from streamreg.estimation.covariance import Method
from streamreg.passes import Runner
from streamreg.statistics.state import State

ONE_SHOT = "the data is a stream that can be read only once"


def second_pass_refusal(method: Method, reason: str, obstacle: str) -> str:
    return f"The errors ({method}) need a second pass over the rows, as {reason}, but {obstacle}."


def keeping_errors(design: Design, method: Method, obstacle: str | None) -> Summarise:
    """The job that keeps the sums for `method` too.

    If an `obstacle` prevents a second pass, errors that need one are refused.
    """
    if not (obstacle and method.is_robust):
        return Summarise(design, keeps=method.keeps_for(design))
    reason = hindrance(design, method.keeps)
    refusal = second_pass_refusal(method, reason or too_many(method.keeps), obstacle)
    refusal += " Write the rows to Parquet files and fit those, or use plain errors."
    if reason:
        raise StreamregError(refusal)
    if design.definition.by:
        refusal += " Each group has its own sums, so a saved model can also remove its oldest rows."
    return Summarise(design, keeps=method.keeps, refusal=refusal)


def with_learned(design: Design, runner: Runner, is_growing: bool = False) -> Design:
    """With what its transforms must know before the rows are summed."""
    if not design.uses:
        return design
    from streamreg.api.learning import learn

    return learn(replace(design, learned=Learned()), runner, is_growing)


def first_pass(
    formula: str | None, data: Any, options: Mapping[str, Any], *uses: Feature
) -> Statistics:
    """Read the data, once nothing that can be known without it stands in the way of `uses`."""
    definition, method = specify(formula, options, *uses)
    runner = open_runner(data, options)
    rows = runner if runner.source.repeatable else ONE_SHOT
    # Even a stream's first rows are not to be taken in vain.
    if method.is_robust and (not method.keeps or Feature.EFFECTS in model_features(definition)):
        require_runner(rows, f"The covariance ({method})")
    design = bind(definition, runner.source)
    empty = Statistics(design, State(), method, rows)
    empty.require(*uses)
    if drops_singletons(options) and design.formula.absorbed:
        from streamreg.estimation.absorption.singletons import find_singletons

        left_out = find_singletons(design, empty.reread(Feature.DROPPING))
        design = replace(design, left_out=left_out)
    design = with_learned(design, runner)
    # For one fit, two passes cost less than the sums that save the second.
    job = keeping_errors(design, method, rows) if isinstance(rows, str) else Summarise(design)
    return replace(empty, design=design, state=runner.run(job)).standardised()
