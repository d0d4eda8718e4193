"""A model's statistics, together with the way back to its rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from streamreg.api.options import given, only
from streamreg.design.compatibility import (
    Feature,
    conflict,
    model_features,
    require_compatible,
    several,
)
from streamreg.design.design import Design
from streamreg.design.robust import hindrance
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

    def solvable(self, options: Mapping[str, Any]) -> Statistics:
        """The window comes first, since center, scale and poly follow its rows."""
        return self.recent(options).standardised()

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
        return require_runner(self.rows, purpose)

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


def require_runner(rows: Runner | str, purpose: str) -> Runner:
    if isinstance(rows, str):
        raise StreamregError(
            f"{purpose} needs a second pass over the rows, but {rows}. "
            "Write the rows to Parquet files and fit those."
        )
    return rows
