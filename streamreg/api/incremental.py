"""Everything that can be solved from kept statistics, for accumulators and saved models alike."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack

from streamreg.api.keywords import keywords
from streamreg.api.options import PenaltyOptions, ResultOptions, check_options
from streamreg.api.result import Result, result_of, results_of
from streamreg.api.statistics import Statistics
from streamreg.design.recency import RecencyOptions

if TYPE_CHECKING:
    from streamreg.api.grouped import GroupedResult
    from streamreg.api.penalised import PenalisedResult


class SolveOptions(RecencyOptions, ResultOptions, total=False):
    """Which of the kept groups count in a result, and how its errors are estimated."""


class IncrementalModel(ABC):
    @abstractmethod
    def _statistics(self, options: Mapping[str, Any]) -> Statistics:
        """The current statistics. `options` say how to reach the rows again."""

    @keywords(SolveOptions)
    def result(self, formula: str | None = None, **options: Unpack[SolveOptions]) -> Result:
        """The fit to all rows so far, or with `formula`, that of a sub-model.

        A model kept `by` a number, or by a date or timestamp counted in days, also takes these.
        Either replaces both of the model's defaults, and ``window=math.inf`` is all the rows.

        Args:
            window: Use the groups whose `by` is above the latest less this.
            half_life: Weigh each group by ``0.5 ** ((latest - by) / half_life)``.
        """
        check_options(options, SolveOptions)
        return result_of(self._statistics(options), formula, options)

    @keywords(SolveOptions)
    def results(
        self, formula: str | None = None, **options: Unpack[SolveOptions]
    ) -> dict[str, Result]:
        """The fit of each response of a formula such as ``y1 + y2 ~ x``."""
        check_options(options, SolveOptions)
        return results_of(self._statistics(options), formula, options)

    def groups(self) -> GroupedResult:
        """One fit for each group, if the model was defined with `by`."""
        from streamreg.api.grouped import grouped_result

        return grouped_result(self._statistics({}))

    @keywords(PenaltyOptions)
    def elastic_net(self, **options: Unpack[PenaltyOptions]) -> PenalisedResult:
        """A penalised fit: the lasso at ``l1_ratio=1``."""
        from streamreg.api.penalised import penalised_result

        return penalised_result("elastic_net", self._statistics({}), options)

    @keywords(PenaltyOptions, refused=["l1_ratio"])
    def lasso(self, **options: Unpack[PenaltyOptions]) -> PenalisedResult:
        from streamreg.api.penalised import penalised_result

        return penalised_result("lasso", self._statistics({}), options)

    @keywords(PenaltyOptions, refused=["l1_ratio"])
    def ridge(self, **options: Unpack[PenaltyOptions]) -> PenalisedResult:
        from streamreg.api.penalised import penalised_result

        return penalised_result("ridge", self._statistics({}), options)
