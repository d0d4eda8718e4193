"""A model's statistics, together with the way back to its rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from streamreg.api.options import drops_singletons, given, only, open_runner, specify
from streamreg.design.compatibility import (
    Feature,
    conflict,
    model_features,
    require_compatible,
    several,
)
from streamreg.design.design import Design, bind
from streamreg.design.learned import Learned
from streamreg.design.robust import hindrance, too_many
from streamreg.design.scan import Summarise
from streamreg.design.submodel import submodel_blocks
from streamreg.errors import StreamregError
from streamreg.estimation.covariance import Covariance, CovarianceOptions, Method, choose_method
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.recency import narrowed
from streamreg.estimation.solve import solve
from streamreg.passes import Runner
from streamreg.statistics.state import State

if TYPE_CHECKING:
    from streamreg.irls.estimate import GLMEstimate

ONE_SHOT = "the data is a stream that can be read only once"


@dataclass(frozen=True, eq=False)
class Statistics:
    design: Design
    state: State
    #: The covariance that results have unless another is asked for.
    method: Method
    #: The same rows for further passes, or the reason why they cannot be read again.
    rows: Runner | str
    #: That of a generalised linear model, whose `state` is the one of its last step.
    fit: GLMEstimate | None = field(default=None, kw_only=True)

    @staticmethod
    def of_glm(fit: GLMEstimate, method: Method | None, rows: Runner | str) -> Statistics:
        return Statistics(fit.coding.design, fit.state, method or fit.default_method, rows, fit=fit)

    @property
    def features(self) -> dict[Feature, str]:
        return model_features(self.design.definition, self.design.formula) | self.method.features

    @property
    def is_by_group(self) -> bool:
        """Whether it is meant for a fit of each group, and not kept apart only for windows."""
        definition = self.design.definition
        has_one_fit = definition.window or definition.half_life or not definition.by
        return not (has_one_fit or conflict(self.features, Feature.GROUPS))

    @property
    def needs_second_pass(self) -> bool:
        """Whether the default errors do."""
        return self.method.is_robust and self.state.lacks_robust

    @property
    def why_second_pass(self) -> str:
        keeps = self.method.keeps
        return hindrance(self.design, keeps) or f"the {keeps} are too many or were never kept"

    def require(self, *uses: Feature) -> None:
        """Refuse uses that do not go with the model."""
        require_compatible(self.features, *uses)

    def recent(self, options: Mapping[str, Any]) -> Statistics:
        """Those of the window and decay that `options` ask for, or else of the model's own."""
        design, state = narrowed(self.design, self.state, options)
        return self if design is self.design else replace(self, design=design, state=state)

    def standardised(self) -> Statistics:
        """In the columns that center, scale and poly give on these rows, ready to be solved."""
        if not self.design.is_provisional:
            return self
        from streamreg.estimation.standardising import restated, standardised

        design = standardised(self.design, self.state)
        return replace(self, design=design, state=restated(self.state, self.design, design))

    def estimates(self, formula: str | None = None) -> Sequence[Estimate]:
        """The fit of each response of the model, or of its sub-model `formula`."""
        if self.fit:
            self.require(*[Feature.SUBMODEL] if formula is not None else [])
            return [self.fit]
        blocks = None if formula is None else submodel_blocks(self.design, formula)
        return solve(self.design, self.state, blocks)

    def estimate(self, formula: str | None = None) -> Estimate:
        estimates = self.estimates(formula)
        require_compatible(several([e.response_name for e in estimates]), Feature.ONE_RESULT)
        return estimates[0]

    def method_for(self, options: Mapping[str, Any]) -> Method:
        """The covariance that `options` ask for, or else the model's."""
        chosen = only(given(options), CovarianceOptions)
        return choose_method(**chosen) if chosen else self.method

    def reread(self, purpose: str) -> Runner:
        return _required(self.rows, purpose)

    def covariance(self, estimate: Estimate, method: Method) -> Covariance:
        if not method.is_robust:
            return estimate.plain_covariance()
        require_compatible(estimate.features | method.features)
        if self.state.robust:
            from streamreg.postfit.covariances.kept import kept_covariance

            if covariance := kept_covariance(estimate, method, self.state.robust):
                return covariance
        from streamreg.postfit.covariances.robust import robust_covariance

        return robust_covariance(estimate, method, self.reread(f"The covariance ({method})"))

    def __reduce__(self) -> tuple[Any, ...]:
        """Rows, clients and credentials are left behind."""
        return Statistics, (self.design, self.state, self.method, "this result was unpickled")

    def running(self, options: Mapping[str, Any]) -> Statistics:
        """The same, with any scheduler or progress that `options` give for further passes."""
        if options.get("storage_options") is not None:
            raise StreamregError("The rows are read again with the storage_options of the fit.")
        changes = {
            name: value
            for name, value in given(options).items()
            if name in ("scheduler", "progress")
        }
        if isinstance(self.rows, str) or not changes:
            return self
        return replace(self, rows=replace(self.rows, **changes))


def _required(rows: Runner | str, purpose: str) -> Runner:
    if isinstance(rows, str):
        raise StreamregError(
            f"{purpose} needs a second pass over the rows, but {rows}. "
            "Write the rows to Parquet files and fit those."
        )
    return rows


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


def learned(design: Design, runner: Runner, is_growing: bool = False) -> Design:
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
        _required(rows, f"The covariance ({method})")
    design = bind(definition, runner.source)
    empty = Statistics(design, State(), method, rows)
    empty.require(*uses)
    if drops_singletons(options) and design.formula.absorbed:
        from streamreg.estimation.absorption.singletons import find_singletons

        left_out = find_singletons(design, empty.reread(Feature.DROPPING))
        design = replace(design, left_out=left_out)
    design = learned(design, runner)
    # For one fit, two passes cost less than the sums that save the second.
    job = keeping_errors(design, method, rows) if isinstance(rows, str) else Summarise(design)
    return replace(empty, design=design, state=runner.run(job)).standardised()
