"""A saved model's statistics, with the way back to its files and the covariances it has kept."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from streamreg.api.options import open_runner
from streamreg.api.statistics import Statistics
from streamreg.errors import StreamregError, TemporaryError
from streamreg.estimation.covariance import Covariance, Method, UnorderedTimes
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.recency import rows_within
from streamreg.passes import Runner
from streamreg.sources import FileSource
from streamreg.sources.names import natural_key
from streamreg.sources.storage import LocalStorage, check_unchanged, is_url
from streamreg.store import covariances
from streamreg.store.codec import require
from streamreg.store.database import transaction
from streamreg.store.ledger import Ledger, read_state
from streamreg.store.records import Part


@dataclass(frozen=True, eq=False)
class SavedStatistics(Statistics):
    ledger: Ledger
    #: How to reach the files.
    options: Mapping[str, Any]

    @classmethod
    def load(cls, path: Path, options: Mapping[str, Any]) -> "SavedStatistics":
        with transaction(path) as database:
            ledger = Ledger.read(path, database)
            if ledger.design is None:
                raise StreamregError(
                    f"{path} has no result: its first run has not finished, or it has been given "
                    "no data. Run the fit again to resume it, or update the model with data."
                )
            state = read_state(database, ledger.head.total, ledger.design)
            require(state.nobs == sum(p.nobs for p in ledger.counted), "its counts do not add up")
        if ledger.head.unfinished:
            logging.getLogger("streamreg").warning(
                "An update of %a has not finished, so this is the model as it was before. "
                "If that update has stopped, run it again to resume it.",
                str(path),
            )
        rows = _rows_of(in_order(ledger), options)
        return cls(ledger.design, state, ledger.head.method, rows, ledger, options)

    def recent(self, options: Mapping[str, Any]) -> Statistics:
        """A second pass then needs only the parts that have rows in the window."""
        recent = super().recent(options)
        if recent.state.nobs == self.state.nobs:
            return recent
        try:
            return replace(recent, rows=_rows_of(self._parts_of(recent), self.options))
        except TemporaryError:
            if Ledger.load(self.ledger.path).head.revision == self.ledger.head.revision:
                raise
        return self.load(self.ledger.path, self.options).recent(options)  # A writer came between.

    def _parts_of(self, recent: Statistics) -> list[Part]:
        """The search starts with the parts read last, and ends once it has all the rows."""
        parts, needed, lacking = in_order(self.ledger), set(), recent.state.nobs
        latest_first = sorted(reversed(parts), key=lambda part: -part.step)
        with closing(self.ledger.states([part.id for part in latest_first], self.design)) as states:
            for part, state in zip(latest_first, states, strict=True):
                if count := rows_within(recent.design, state):
                    needed.add(part.id)
                if not (lacking := lacking - count):
                    break
        return [part for part in parts if part.id in needed]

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


def _rows_of(parts: Sequence[Part], options: Mapping[str, Any]) -> Runner | str:
    """The way back to the rows of some parts, or why there is none."""
    if obstacle := next(filter(None, map(_obstacle, parts)), None):
        return obstacle
    files = filter(None, (part.file for part in parts))
    return open_runner(FileSource(files, options.get("storage_options")), options)


def _obstacle(part: Part) -> str | None:
    """Why a part's rows cannot be read again, if they cannot."""
    if not part.file:
        return f"{part.name!r} came from memory"
    if part.status == "archived":
        return f"{part.name} was archived"
    if is_url(part.name) or is_unchanged(part):  # An object is checked as it is read.
        return None
    return f"{part.name} has changed or is gone"


def in_order(ledger: Ledger) -> list[Part]:
    """The parts that count, as a fresh fit of the model's sources would come to them."""
    places = {root: at for at, root in enumerate(ledger.head.sources)}
    rank = cache(natural_key)
    return sorted(
        ledger.counted,
        key=lambda p: (places.get(p.source, len(places)), *map(rank, p.name.split("/"))),
    )


def is_unchanged(part: Part) -> bool:
    """Whether a part is a local file that is still as it was read."""
    if not part.file or is_url(part.name):
        return False
    try:
        check_unchanged(part.file, LocalStorage())
    except StreamregError:
        return False
    return True
