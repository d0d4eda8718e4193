"""Sandwich covariances, each from one more pass over the rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import fsum

import numpy as np

from streamreg.design.design import Design
from streamreg.design.rows import select_rows
from streamreg.errors import StreamregError
from streamreg.estimation.covariance import Covariance, Method
from streamreg.estimation.estimate import Estimate
from streamreg.estimation.least_squares import LeastSquares
from streamreg.passes import Runner
from streamreg.postfit.covariances.clustered import ClusterSums
from streamreg.postfit.covariances.heteroskedastic import RowSums
from streamreg.postfit.covariances.scores import Scores, ScoreSums
from streamreg.postfit.quadratic import QuadraticForm
from streamreg.postfit.rereading import matrix_of, require_same_rows
from streamreg.sources.base import Batch, Request


def robust_covariance(estimate: LeastSquares, method: Method, runner: Runner) -> Covariance:
    """The covariance of an estimate and of its auxiliary regressions."""
    fitted, estimates = estimate.coding.design, (estimate, *estimate.auxiliary)
    design = fitted.also_reading(method.cluster, method.time, runner.source)
    if method.time and design.kinds[method.time].sort == "text":
        raise StreamregError(f"{method.time!r} is text. Store it as dates, timestamps or numbers.")
    found = runner.run(_SumScores(design, method, estimates))
    if found.nobs < estimate.nobs and (lacking := found.lacking - set(fitted.required)):
        raise StreamregError(
            f"Some rows of the fit have no {min(lacking)!r}. Fit again with "
            f"{'cluster' if method.cluster else 'time'} given, which leaves them out."
        )
    require_same_rows(estimate, found.nobs, found.ssr)
    main, *auxiliary = (s.covariance(e) for s, e in zip(found.sums, estimates, strict=True))
    return replace(main, auxiliary=tuple(auxiliary))


def _empty_sums(estimate: Estimate, method: Method) -> ScoreSums:
    if method.cluster:
        return ClusterSums.empty(estimate, method)
    if method.time:
        # This imports scipy.sparse, which is slow.
        from streamreg.postfit.covariances.autocorrelated import WindowSums

        return WindowSums.empty(estimate, method)
    return RowSums.empty(estimate, method)


@dataclass(frozen=True)
class _Found:
    #: Those of each estimate.
    sums: list[ScoreSums]
    nobs: int
    ssr: float
    #: The columns that some row lacked.
    lacking: frozenset[str]


@dataclass(frozen=True)
class _SumScores:
    """The job that sums the scores of some estimates, which share a matrix."""

    design: Design
    method: Method
    estimates: Sequence[Estimate]

    @property
    def request(self) -> Request:
        if self.method.time:
            return replace(self.design.request, mix_files=False)
        is_sparse = self.estimates[0].effects.placement.is_sparse
        return self.design.request if is_sparse else self.design.long_request

    @property
    def bulky(self) -> bool:
        return bool(self.method.cluster)

    @cached_property
    def _leverages(self) -> list[QuadraticForm]:
        return [QuadraticForm(estimate.whitener) for estimate in self.estimates]

    def scan(self, batches: Iterable[Batch]) -> _Found:
        main, sums = self.estimates[0], [_empty_sums(e, self.method) for e in self.estimates]
        nobs, squares, lacking = 0, [], set[str]()
        for batch in batches:
            rows = select_rows(self.design, batch, expect_nan=main.incomplete > 0)
            lacking.update(rows.missing)
            if not rows.kept.size:
                continue
            matrix = matrix_of(main, rows)
            with np.errstate(all="ignore"):  # Rows that are left out hold anything.
                for estimate, leverage, total in zip(
                    self.estimates, self._leverages, sums, strict=True
                ):
                    residuals = matrix @ estimate.residual
                    factors = residuals if rows.weights is None else residuals * rows.weights
                    total.add(scores := Scores(estimate, leverage, rows, matrix, factors))
                    if estimate is main:
                        squares.append(rows.kept.take(scores.totals * residuals).sum())
            nobs += rows.count
        return _Found(sums, nobs, fsum(squares), frozenset(lacking))

    def merge(self, parts: Sequence[_Found]) -> _Found:
        return _Found(
            [sums[0].merged(sums) for sums in zip(*(part.sums for part in parts), strict=True)],
            sum(part.nobs for part in parts),
            fsum(part.ssr for part in parts),
            frozenset[str]().union(*(part.lacking for part in parts)),
        )
