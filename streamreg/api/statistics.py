"""A model's statistics, together with the way back to its rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from streamreg.api.options import drops_singletons, given, open_runner, specify
from streamreg.design.compatibility import Feature, model_features, require_compatible
from streamreg.design.design import Design, bind
from streamreg.design.scan import Summarise
from streamreg.design.singletons import dropping
from streamreg.errors import StreamregError
from streamreg.estimation.covariance import Covariance, Method
from streamreg.estimation.least_squares import LeastSquares
from streamreg.passes import Runner
from streamreg.statistics.state import State

ONE_SHOT = "the data is a stream that can be read only once"


@dataclass(frozen=True, eq=False)
class Statistics:
    design: Design
    state: State
    #: The covariance that results have unless another is asked for.
    method: Method
    #: The same rows for further passes, or the reason why they cannot be read again.
    rows: Runner | str

    def require(self, *uses: Feature) -> None:
        """Refuse uses that do not go with the model."""
        features = model_features(self.design.definition, self.design.formula)
        require_compatible(features | self.method.features, *uses)

    def reread(self, purpose: str) -> Runner:
        if isinstance(self.rows, str):
            raise StreamregError(
                f"{purpose} needs a second pass over the rows, but {self.rows}. "
                "Write the rows to Parquet files and fit those."
            )
        return self.rows

    def covariance(self, estimate: LeastSquares, method: Method) -> Covariance:
        if not method.is_robust:
            return estimate.plain_covariance()
        require_compatible(estimate.features | method.features)
        from streamreg.postfit.covariances.robust import robust_covariance

        return robust_covariance(estimate, method, self.reread(f"The covariance ({method})"))

    def __reduce__(self) -> tuple[Any, ...]:
        """Rows, clients and credentials are left behind."""
        return Statistics, (self.design, self.state, self.method, "this result was unpickled")

    def running(self, options: Mapping[str, Any]) -> "Statistics":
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


def first_pass(
    formula: str | None, data: Any, options: Mapping[str, Any], *uses: Feature
) -> Statistics:
    """Read the data, once nothing that can be known without it stands in the way of `uses`."""
    definition, method = specify(formula, options, *uses)
    runner = open_runner(data, options)
    design = bind(definition, runner.source)
    empty = Statistics(design, State(), method, runner if runner.source.repeatable else ONE_SHOT)
    empty.require(*uses)
    if method.is_robust:
        empty.reread(f"The covariance ({method})")
    if drops_singletons(options) and design.formula.absorbed:
        from streamreg.estimation.absorption.singletons import find_singletons

        singletons = find_singletons(design, empty.reread(Feature.DROPPING))
        design = dropping(design, singletons)
    return replace(empty, design=design, state=runner.run(Summarise(design)))
