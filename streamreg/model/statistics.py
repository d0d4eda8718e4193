"""A saved model's statistics, with the way back to its files and the covariances it has kept."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from streamreg.api.statistics import Statistics
from streamreg.design.coding import require_rows
from streamreg.errors import StreamregError, TemporaryError
from streamreg.estimation.covariance import Covariance, Method, UnorderedTimes
from streamreg.estimation.estimate import Estimate
from streamreg.model.rereading import in_order, parts_within, rows_of
from streamreg.passes import Runner
from streamreg.store import covariances
from streamreg.store.codec import require
from streamreg.store.database import Database, transaction
from streamreg.store.ledger import Ledger, read_state


@dataclass(frozen=True, eq=False)
class SavedStatistics(Statistics):
    ledger: Ledger
    #: How to reach the files.
    options: Mapping[str, Any]

    @classmethod
    def load(cls, path: Path, options: Mapping[str, Any]) -> SavedStatistics:
        with transaction(path) as database:
            ledger = Ledger.read(path, database)
            if ledger.design is None:
                raise StreamregError(
                    f"{path} has no result: its first run has not finished, or it has been given "
                    "no data. Run the fit again to resume it, or update the model with data."
                )
            if ledger.head.fit:
                return cls._of_glm(ledger, database, options)
            state = read_state(database, ledger.head.total, ledger.design)
            require(state.nobs == sum(p.nobs for p in ledger.counted), "its counts do not add up")
        if ledger.design.definition.family:  # It has no rows.
            require_rows(state)
        return cls(
            ledger.design, state, ledger.head.method, _rows(ledger, options), ledger, options
        )

    @classmethod
    def _of_glm(
        cls, ledger: Ledger, database: Database, options: Mapping[str, Any]
    ) -> SavedStatistics:
        from streamreg.store.fits import read_fit

        fit, method, rows = read_fit(database, ledger), ledger.head.method, _rows(ledger, options)
        if fit.separation or fit.coding.design.left_out.separated:
            rows = "the model does not keep which rows it left out as predicted perfectly"
        method = method if method.is_robust else fit.default_method
        return cls(fit.coding.design, fit.state, method, rows, ledger, options, fit=fit)

    def recent(self, options: Mapping[str, Any]) -> Statistics:
        """A second pass then needs only the parts that have rows in the window."""
        recent = super().recent(options)
        if recent.state.nobs == self.state.nobs:
            return recent
        try:
            parts = in_order(self.ledger.head.sources, self.ledger.counted)
            parts = parts_within(recent.design, recent.state.nobs, parts, self.ledger, {})
            return replace(recent, rows=rows_of(parts, self.options))
        except TemporaryError:
            if Ledger.load(self.ledger.path).head.revision == self.ledger.head.revision:
                raise
        return self.load(self.ledger.path, self.options).recent(options)  # A writer came between.

    def reread(self, purpose: str) -> Runner:
        if isinstance(self.rows, str):
            raise StreamregError(
                f"{purpose} needs a second pass over the rows, but {self.rows}. Update the model "
                "from files that hold those rows, or remove them. The coefficients, with plain "
                "errors (cov_type nonrobust), are available without one."
            )
        return self.rows

    def covariance(self, estimate: Estimate, method: Method) -> Covariance:
        if not method.is_robust:
            return super().covariance(estimate, method)
        path, total = self.ledger.path, self.ledger.head.total
        if covariance := covariances.recall(path, total, estimate, method):
            return covariance
        try:
            covariance = super().covariance(estimate, method)
        except UnorderedTimes:
            raise
        except StreamregError:
            if outdated := covariances.recall(path, total, estimate, method, rules=1):
                return outdated
            raise
        covariances.keep(path, total, estimate, covariance)
        return covariance


def _rows(ledger: Ledger, options: Mapping[str, Any]) -> Runner | str:
    if ledger.head.unfinished:
        logging.getLogger("streamreg").warning(
            "An update of %a has not finished, so this is the model as it was before. "
            "If that update has stopped, run it again to resume it.",
            str(ledger.path),
        )
    return rows_of(in_order(ledger.head.sources, ledger.counted), options)
