"""The result that a change leads to. It is found before anything is written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from math import isfinite
from typing import Any

import numpy as np

from streamreg.api.first_pass import second_pass_refusal
from streamreg.api.statistics import Statistics
from streamreg.design.design import Design
from streamreg.errors import StreamregError, TemporaryError
from streamreg.estimation.covariance import Covariance
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.inference import TTests
from streamreg.model.rereading import is_unchanged, lasting_obstacle, parts_within, rows_of
from streamreg.statistics.state import State
from streamreg.store.ledger import Ledger
from streamreg.store.records import Part, Step


@dataclass(frozen=True, eq=False)
class Outcome:
    #: Under the model's window and decay.
    statistics: Statistics
    #: That of the parts' states, with the same window.
    stored: Design
    #: One for each response, unless there is no single fit.
    fits: Sequence[Estimate] = ()
    #: The default errors of each, unless they are not at hand.
    covariances: Sequence[Covariance] = ()
    #: Why the fits or their errors are lacking, if that is worth a notice.
    fault: str | None = None

    @classmethod
    def of(cls, statistics: Statistics) -> Outcome:
        """All that needs no rows, unless a generalised linear model has just read them."""
        try:
            recent = statistics.recent({})
            statistics = recent.standardised()
            fits = [] if statistics.is_by_group else statistics.estimates()
        except StreamregError as refusal:  # such as too few rows so far
            return cls(statistics, statistics.design, fault=str(refusal))
        outcome = cls(statistics, recent.design, fits)
        return (
            outcome
            if statistics.needs_second_pass and not statistics.fit
            else outcome._with_errors()
        )

    def completed(
        self,
        ledger: Ledger,
        parts: Sequence[Part],
        fresh: Mapping[str, State],
        options: Mapping[str, Any] | None,
    ) -> Outcome:
        """With the errors that take a second pass over `parts`, which replace the ledger's.

        Without run `options`, only local files are read, and nothing is refused.
        """
        statistics = self.statistics
        parts = parts_within(self.stored, statistics.state.nobs, parts, ledger, fresh)
        if options is not None:
            require_errors(statistics, parts, [ledger])
        rows = rows_of(parts, options or {})
        if options is None and not isinstance(rows, str) and not all(map(is_unchanged, parts)):
            return self
        return replace(self, statistics=replace(statistics, rows=rows))._with_errors()

    def _with_errors(self) -> Outcome:
        method = self.statistics.method
        try:
            found = [self.statistics.covariance(fit, method) for fit in self.fits]
        except TemporaryError:
            raise
        except StreamregError as refusal:  # such as a single cluster so far
            return replace(self, fault=str(refusal))
        return replace(self, covariances=found)

    @property
    def params(self) -> dict[str, float]:
        return self._named([fit.params for fit in self.fits])

    @cached_property
    def _tests(self) -> list[TTests]:
        covariances = self.covariances or [fit.plain_covariance() for fit in self.fits]
        return [fit.t_tests(x) for fit, x in zip(self.fits, covariances, strict=True)]

    @property
    def errors(self) -> dict[str, float]:
        """The default standard errors, or else plain ones."""
        return self._named([tests.errors for tests in self._tests])

    def _named(self, values: Sequence[np.ndarray]) -> dict[str, float]:
        return {
            f"{fit.response_name} ~ {name}" if len(self.fits) > 1 else name: value
            for fit, numbers in zip(self.fits, values, strict=True)
            for name, value in zip(fit.names, numbers.tolist(), strict=True)
        }

    def step(self, nobs: int, action: str) -> Step:
        squares = {fit.response_name: fit.goodness_of_fit.get("ssr", np.nan) for fit in self.fits}
        reaches = self._named([tests.intervals()[:, 1] - tests.values for tests in self._tests])
        return Step(
            datetime.now(UTC).replace(microsecond=0),
            action,
            nobs,
            {name: value if isfinite(value) else None for name, value in self.params.items()},
            _finite(squares),
            self.fits[0].df_resid if self.fits else 0,
            *(map(_finite, (self.errors, reaches)) if self.covariances else ()),
        )

    def notices(self, last: Step | None) -> list[str]:
        if self.fault and self.fits:
            return [f"The model's errors ({self.statistics.method}) are lacking. {self.fault}"]
        recent = self.statistics.design.recent
        if recent and last and self.fits and 4 * self.fits[0].df_resid < last.df_resid:
            return [
                f"Only {self.fits[0].nobs:,} rows are now recent enough to count. Check that no "
                f"row has too late a {recent.name!r}."
            ]
        is_lost = self.fault and last and last.params
        return [f"The model no longer has a result. {self.fault}"] if is_lost else []


def _finite(values: Mapping[str, float]) -> dict[str, float]:
    return {name: value for name, value in values.items() if isfinite(value)}


def require_errors(statistics: Statistics, parts: Sequence[Part], before: Sequence[Ledger]) -> None:
    """Refuse parts that put the default errors out of reach, unless those were so before."""
    obstacle = statistics.needs_second_pass and lasting_obstacle(parts)
    if obstacle and any(map(_has_errors, before)):
        refusal = second_pass_refusal(statistics.method, statistics.why_second_pass, obstacle)
        raise StreamregError(
            f"{refusal} The result is as it was. Keep all rows in files that stay, or define a "
            "model with plain errors."
        )


def _has_errors(ledger: Ledger) -> bool:
    if ledger.head.has_robust_sums or not lasting_obstacle(ledger.counted):
        return True
    last = ledger.last_step()
    return bool(last and last.bse)
