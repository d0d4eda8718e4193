"""Sandwich covariances, each from one more pass over the rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import fsum
from typing import Any, Protocol

import numpy as np

from streamreg.design.design import Design
from streamreg.design.rows import select_rows
from streamreg.errors import StreamregError
from streamreg.estimation.covariance import Covariance, Method
from streamreg.estimation.estimate import Estimate
from streamreg.passes import Runner
from streamreg.postfit.covariances.clustered import Clustered
from streamreg.postfit.covariances.heteroskedastic import Heteroskedastic
from streamreg.postfit.covariances.scores import Scores
from streamreg.postfit.rereading import require_same_rows
from streamreg.sources.base import Batch, Request


class Sandwich(Protocol):
    """One way to sum an estimate's scores. A task starts a tally, adds to it, and closes it."""

    @property
    def estimate(self) -> Estimate: ...

    def start(self) -> Any: ...

    def add(self, tally: Any, scores: Scores, /) -> None: ...

    def close(self, tally: Any, /) -> Any: ...

    def merge(self, parts: Sequence[Any]) -> Any: ...

    def covariance(self, total: Any, /) -> Covariance: ...


def robust_covariance(estimate: Estimate, method: Method, runner: Runner) -> Covariance:
    """The covariance of an estimate and of its first stages."""
    fitted = estimate.coding.design
    design = fitted.also_reading(method.cluster, method.time, runner.source)
    if method.time and design.kinds[method.time].sort == "text":
        raise StreamregError(f"{method.time!r} is text. Store it as dates, timestamps or numbers.")
    sandwiches = [_sandwich(own, method) for own in (estimate, *estimate.first_stages)]
    found = runner.run(_SumScores(design, method, sandwiches))
    for name in sorted(found.lacking - set(fitted.required)) if found.nobs < estimate.nobs else ():
        raise StreamregError(
            f"Some rows of the fit have no {name!r}. Fit again with "
            f"{'cluster' if method.cluster else 'time'} given, which leaves them out."
        )
    require_same_rows(estimate, found.nobs, found.ssr)
    main, *stages = (s.covariance(t) for s, t in zip(sandwiches, found.totals, strict=True))
    return replace(main, first_stages=tuple(stages))


def _sandwich(estimate: Estimate, method: Method) -> Sandwich:
    if method.cluster:
        return Clustered(estimate, method)
    if method.time:
        from streamreg.postfit.covariances.autocorrelated import (
            Autocorrelated,  # It imports scipy.sparse.
        )

        return Autocorrelated(estimate, method)
    return Heteroskedastic(estimate, method)


@dataclass(frozen=True)
class _Found:
    totals: list[Any]
    nobs: int
    ssr: float
    #: The columns that some row lacked.
    lacking: frozenset[str]


@dataclass(frozen=True)
class _SumScores:
    design: Design
    method: Method
    sandwiches: Sequence[Sandwich]

    @property
    def request(self) -> Request:
        if self.method.time:
            return replace(self.design.request, mix_files=False)
        is_sparse = self.sandwiches[0].estimate.placement.is_sparse
        return self.design.request if is_sparse else self.design.long_request

    @property
    def bulky(self) -> bool:
        return bool(self.method.cluster)

    def scan(self, batches: Iterable[Batch]) -> _Found:
        tallies = [sandwich.start() for sandwich in self.sandwiches]
        estimate = self.sandwiches[0].estimate
        nobs, squares, lacking = 0, [], set[str]()
        for batch in batches:
            rows = select_rows(self.design, batch, expect_nan=estimate.incomplete > 0)
            lacking.update(rows.missing)
            if not rows.kept.size:
                continue
            matrix = estimate.matrix(rows)
            with np.errstate(all="ignore"):  # Rows that are left out hold anything.
                for sandwich, tally in zip(self.sandwiches, tallies, strict=True):
                    residuals = matrix @ sandwich.estimate.residual
                    scores = Scores(
                        rows,
                        matrix,
                        residuals if rows.weights is None else residuals * rows.weights,
                    )
                    sandwich.add(tally, scores)
                    if sandwich is self.sandwiches[0]:
                        squares.append(rows.kept.take(scores.totals * residuals).sum())
            nobs += rows.count
        totals = [s.close(tally) for s, tally in zip(self.sandwiches, tallies, strict=True)]
        return _Found(totals, nobs, fsum(squares), frozenset(lacking))

    def merge(self, parts: Sequence[_Found]) -> _Found:
        return _Found(
            [s.merge([part.totals[k] for part in parts]) for k, s in enumerate(self.sandwiches)],
            sum(part.nobs for part in parts),
            fsum(part.ssr for part in parts),
            frozenset[str]().union(*(part.lacking for part in parts)),
        )
